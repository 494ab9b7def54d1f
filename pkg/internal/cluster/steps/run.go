package steps

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/runbook"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func place(h *session.Host) string {
	if h == nil {
		return ui.InCluster
	}
	return h.Address
}

// Run runs steps, and reports whether any had something to do.
func Run(ctx context.Context, s *session.Session, list ...*Step) (changed bool, err error) {
	for _, step := range list {
		guard(s, step)
	}
	result := runbook.Run(ctx, list, session.ParallelHosts, func(step *Step, on int) {
		if slices.Contains(step.On, nil) {
			s.Out.Step(step.Name)
		} else {
			s.Out.Step(step.Name.ID.Named(step.Name.Text + " on " + ui.Count(on, "host")))
		}
	})
	if len(result.Failures) == 0 {
		return result.Changes > 0, nil
	}
	if ctx.Err() != nil {
		return true, context.Cause(ctx)
	}
	unfinished := &failure.UnfinishedError{List: failure.List{Headline: ui.Count(len(result.Failures), "step") + " failed. Run the same command again to go on from there."}}
	for _, failed := range result.Failures {
		unfinished.Problems = append(unfinished.Problems, failure.Problem{Where: place(failed.Target), Text: fmt.Sprintf("%s: %v", failed.Step, failed.Err)})
	}
	unfinished.Problems = append(unfinished.Problems, waiting(result.Blocked)...)
	return true, unfinished
}

// waiting says what was left undone because of the failures.
func waiting(blocked []runbook.Blocked[*session.Host]) (problems []failure.Problem) {
	places := map[stepid.Name][]string{}
	for _, b := range blocked {
		places[b.Step] = append(places[b.Step], place(b.Target))
	}
	for _, step := range slices.SortedFunc(maps.Keys(places), func(a, b stepid.Name) int { return strings.Compare(a.String(), b.String()) }) {
		slices.Sort(places[step])
		problems = append(problems, failure.Problem{Where: "waiting", Text: fmt.Sprintf("%s: %s", ui.Some(places[step]), step)})
	}
	return problems
}

// Do is Run for those who need not know what changed.
func Do(ctx context.Context, s *session.Session, list ...*Step) error {
	_, err := Run(ctx, s, list...)
	return err
}

// guard shows a step as it acts, has it look and act again when its host's connection drops, and has
// it not act once the lock is lost.
func guard(s *session.Session, step *Step) {
	const tries = 5
	done, do := step.Done, step.Do
	step.Done = func(ctx context.Context, h *session.Host) (is bool, err error) {
		for range tries {
			if is, err = isDone(ctx, done, h); !errors.Is(err, host.ErrLost) {
				break
			}
		}
		return is, err
	}
	step.Do = func(ctx context.Context, h *session.Host) error {
		task := s.Out.Begin(place(h), step.Name)
		defer task.End()
		for try := 1; ; try++ {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			err := do(task.In(ctx), h)
			if h == nil || try == tries || !errors.Is(err, host.ErrLost) {
				return err
			}
			if is, err := step.Done(ctx, h); is || err != nil {
				return err
			}
		}
	}
}
