package steps

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Due runs the checks alone, and returns the names of the steps that each host has yet to take.
// A check that cannot be made usually rests on an earlier step, and so counts as due.
func Due(ctx context.Context, list []*Step) map[*session.Host][]stepid.Name {
	lanes := map[*session.Host][]*Step{}
	for _, step := range list {
		for _, h := range step.On {
			lanes[h] = append(lanes[h], step)
		}
	}
	pending := map[*session.Host][]stepid.Name{}
	var group errgroup.Group
	group.SetLimit(4 * session.ParallelHosts)
	for h, lane := range lanes {
		names := make([]stepid.Name, len(lane))
		pending[h] = names
		for i, step := range lane {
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

// isDone is a step's check, with a time limit.
func isDone(ctx context.Context, check func(context.Context, *session.Host) (bool, error), h *session.Host) (done bool, err error) {
	err = session.ReadWithTimeout(ctx, func(ctx context.Context) (err error) {
		done, err = check(ctx, h)
		return err
	})
	return done, err
}
