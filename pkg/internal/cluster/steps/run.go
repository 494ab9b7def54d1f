package steps

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/runbook"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func targetName(h *session.Host) string {
	if h == nil {
		return ui.ClusterTarget
	}
	return h.Address
}

// Run runs steps, and reports whether any of them changed something.
func Run(ctx context.Context, s *session.Session, list ...*Step) (changed bool, err error) {
	for _, step := range list {
		wrapStep(s, step)
	}
	result := runbook.Run(ctx, list, session.ParallelHosts, func(step *Step, hostCount int) {
		if slices.Contains(step.Targets, nil) { // A nil host means the whole cluster.
			s.Out.Step(step.Name)
		} else {
			s.Out.Step(step.Name.ID.Named(step.Name.Text + " on " + ui.Count(hostCount, "host")))
		}
	})
	if len(result.Failures) == 0 {
		return result.Changes > 0, nil
	}
	if ctx.Err() != nil {
		return true, context.Cause(ctx)
	}
	unfinished := &failure.UnfinishedError{List: failure.List{Headline: ui.Count(len(result.Failures), "step") + " failed. Run the same command again to resume."}}
	for _, failed := range result.Failures {
		unfinished.Problems = append(unfinished.Problems, failure.Problem{Where: targetName(failed.Target), Text: fmt.Sprintf("%s: %v", failed.Step, failed.Err)})
	}
	unfinished.Problems = append(unfinished.Problems, blockedProblems(result.Blocked)...)
	return true, unfinished
}

// blockedProblems lists the steps that did not run because of the failures.
func blockedProblems(blocked []runbook.Blocked[*session.Host]) (problems []failure.Problem) {
	targets := map[stepid.Name][]string{}
	for _, b := range blocked {
		targets[b.Step] = append(targets[b.Step], targetName(b.Target))
	}
	for _, step := range slices.SortedFunc(maps.Keys(targets), func(a, b stepid.Name) int { return strings.Compare(a.String(), b.String()) }) {
		slices.Sort(targets[step])
		problems = append(problems, failure.Problem{Where: "waiting", Text: fmt.Sprintf("%s: %s", ui.JoinTruncated(targets[step]), step)})
	}
	return problems
}

// Do is Run for callers that only need the error.
func Do(ctx context.Context, s *session.Session, list ...*Step) error {
	_, err := Run(ctx, s, list...)
	return err
}

// wrapStep makes a step show its progress, check and retry after a lost connection, and stop once the lock is lost.
func wrapStep(s *session.Session, step *Step) {
	const maxAttempts = 5
	done, do := step.Done, step.Do
	step.Done = func(ctx context.Context, h *session.Host) (isComplete bool, err error) {
		for range maxAttempts {
			if isComplete, err = isDone(ctx, done, h); !errors.Is(err, host.ErrConnectionLost) {
				break
			}
		}
		return isComplete, err
	}
	step.Do = func(ctx context.Context, h *session.Host) error {
		history.Begin(ctx) // Record the command in the cluster's history before its first change.
		task := s.Out.StartTask(targetName(h), step.Name)
		defer task.End()
		for attempt := 1; ; attempt++ {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			err := do(task.AddToContext(ctx), h)
			if h == nil || attempt == maxAttempts || !errors.Is(err, host.ErrConnectionLost) {
				return err
			}
			if isComplete, err := step.Done(ctx, h); isComplete || err != nil {
				return err
			}
		}
	}
}
