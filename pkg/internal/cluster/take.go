package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/runbook"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// inCluster is where work happens that belongs to no one host.
const inCluster = "cluster"

func (m *machine) place() string {
	if m == nil {
		return inCluster
	}
	return m.Address
}

// UnfinishedError says that steps failed on some hosts, and that the others went as far as they could.
type UnfinishedError struct{ hostProblems }

// take takes steps, and reports whether any had something to do.
func (c *Cluster) take(ctx context.Context, steps ...*step) (changed bool, err error) {
	for _, s := range steps {
		c.guard(s)
	}
	result := runbook.Run(ctx, steps, parallelHosts, func(s *step, on int) {
		if slices.Contains(s.On, nil) {
			c.out.Step(s.Name)
		} else {
			c.out.Step(fmt.Sprintf("%s on %s", s.Name, ui.Count(on, "host")))
		}
	})
	if len(result.Failures) == 0 {
		return result.Changes > 0, nil
	}
	if ctx.Err() != nil {
		return true, ctx.Err()
	}
	failed := &UnfinishedError{hostProblems{headline: ui.Count(len(result.Failures), "step") + " failed. Run the same command again to go on from there."}}
	for _, failure := range result.Failures {
		failed.problems = append(failed.problems, problem{failure.Target.place(), fmt.Sprintf("%s: %v", failure.Step, failure.Err)})
	}
	return true, failed.noting(result.Blocked)
}

// noting adds what was left undone because of the failures.
func (e *UnfinishedError) noting(blocked []runbook.Blocked[*machine]) *UnfinishedError {
	places := map[string][]string{}
	for _, b := range blocked {
		places[b.Step] = append(places[b.Step], b.Target.place())
	}
	for _, step := range slices.Sorted(maps.Keys(places)) {
		slices.Sort(places[step])
		e.problems = append(e.problems, problem{"waiting", fmt.Sprintf("%s: %s", ui.Some(places[step]), step)})
	}
	return e
}

// must is take for those who need not know what changed.
func (c *Cluster) must(ctx context.Context, steps ...*step) error {
	_, err := c.take(ctx, steps...)
	return err
}

// guard shows a step as it acts, has it look and act again when its host's connection drops, and has
// it not act once another run has had the lock.
func (c *Cluster) guard(s *step) {
	const tries = 5
	done, do := s.Done, s.Do
	s.Done = func(ctx context.Context, m *machine) (is bool, err error) {
		for range tries {
			if is, err = isDone(ctx, done, m); !errors.Is(err, host.ErrLost) {
				break
			}
		}
		return is, err
	}
	s.Do = func(ctx context.Context, m *machine) error {
		task := c.out.Begin(m.place(), s.Name)
		defer task.End()
		for try := 1; ; try++ {
			if other := c.ousted.Load(); other != nil {
				return fmt.Errorf("while the link was down, the cluster was %w", other)
			}
			err := do(task.In(ctx), m)
			if m == nil || try == tries || !errors.Is(err, host.ErrLost) {
				return err
			}
			if is, err := s.Done(ctx, m); is || err != nil {
				return err
			}
		}
	}
}
