package steps

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// FindPending runs only each step's Done check, and returns the names of the pending steps for each host. Cluster-wide
// steps are under the nil host. A check that fails with an error usually depends on an earlier step, so the step with
// that check is reported as pending.
func FindPending(ctx context.Context, list []*Step) map[*session.Host][]stepid.Name {
	stepsByHost := map[*session.Host][]*Step{}
	for _, step := range list {
		for _, h := range step.Targets {
			stepsByHost[h] = append(stepsByHost[h], step)
		}
	}
	pending := map[*session.Host][]stepid.Name{}
	var group errgroup.Group
	group.SetLimit(4 * session.ParallelHosts)
	for h, hostSteps := range stepsByHost {
		names := make([]stepid.Name, len(hostSteps))
		pending[h] = names
		for i, step := range hostSteps {
			group.Go(func() error {
				if done, err := isDone(ctx, step.Done, h); !done || err != nil {
					names[i] = step.Name
				}
				return nil
			})
		}
	}
	_ = group.Wait()
	for h, names := range pending {
		pending[h] = lists.Filter(names, func(name stepid.Name) bool { return name.ID != "" })
	}
	return pending
}

// isDone runs a step's check with a timeout.
func isDone(ctx context.Context, check func(context.Context, *session.Host) (bool, error), h *session.Host) (done bool, err error) {
	err = session.ReadWithTimeout(ctx, func(ctx context.Context) (err error) {
		done, err = check(ctx, h)
		return err
	})
	return done, err
}
