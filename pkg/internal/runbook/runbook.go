// Package runbook runs a list of steps on many hosts in parallel.
package runbook

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Step is one piece of work. Each target runs its steps in the order of the list, and waits for
// other targets only as specified by After.
type Step[T comparable] struct {
	Name stepid.Name
	// Targets lists the targets, usually hosts, that run the step.
	Targets []T
	// After holds earlier steps that must have succeeded on all their targets.
	After []*Step[T]
	// Done reports whether there is nothing to do. It changes nothing.
	Done func(context.Context, T) (bool, error)
	// Do must be safe to run again after an interruption.
	Do func(context.Context, T) error
}

// Failure is the step at which a target stopped.
type Failure[T comparable] struct {
	Step   stepid.Name
	Target T
	Err    error
}

// Blocked is a step that a target could not begin.
type Blocked[T comparable] struct {
	Step   stepid.Name
	Target T
}

// Result is what a run did.
type Result[T comparable] struct {
	// Changes counts the times that a step had something to do.
	Changes  int
	Failures []Failure[T]
	// Blocked has the step at which each target stopped because another had failed.
	Blocked []Blocked[T]
}

// progress is the state of one step in one run.
type progress struct {
	pending, changed atomic.Int32
	failed           atomic.Bool
	finished         chan struct{}
}

type run[T comparable] struct {
	steps    []*Step[T]
	progress map[*Step[T]]*progress
	slots    chan struct{}
	report   func(step *Step[T], changed int)

	mu     sync.Mutex
	result Result[T]
}

// Run runs steps, with at most parallel actions at a time. A failure stops its target and every step that
// depends on it. The rest continues. Each step that changed something is reported when it has succeeded on all
// targets.
func Run[T comparable](ctx context.Context, steps []*Step[T], parallel int, report func(step *Step[T], changed int)) Result[T] {
	r := &run[T]{steps: steps, progress: map[*Step[T]]*progress{}, slots: make(chan struct{}, parallel), report: report}
	var targets []T
	stepsByTarget := map[T][]*Step[T]{}
	for _, step := range steps {
		for _, earlier := range step.After {
			if r.progress[earlier] == nil {
				panic(fmt.Sprintf("step %q waits for %q, which does not come before it", step.Name, earlier.Name))
			}
		}
		p := &progress{finished: make(chan struct{})}
		p.pending.Store(int32(len(step.Targets)))
		if len(step.Targets) == 0 {
			close(p.finished)
		}
		r.progress[step] = p
		for _, target := range step.Targets {
			if stepsByTarget[target] == nil {
				targets = append(targets, target)
			}
			stepsByTarget[target] = append(stepsByTarget[target], step)
		}
	}

	var wg sync.WaitGroup
	for _, target := range targets {
		wg.Go(func() { r.runTarget(ctx, target, stepsByTarget[target]) })
	}
	wg.Wait()
	slices.SortFunc(r.result.Failures, func(a, b Failure[T]) int {
		return slices.Index(targets, a.Target) - slices.Index(targets, b.Target)
	})
	return r.result
}

// runTarget runs the steps of one target. After a failure it marks the remaining steps as failed, so that no
// other target waits for them.
func (r *run[T]) runTarget(ctx context.Context, target T, steps []*Step[T]) {
	ok := true
	for _, step := range steps {
		ok = ok && r.waitForDependencies(step, target) && r.runStep(ctx, step, target)
		p := r.progress[step]
		if !ok {
			p.failed.Store(true)
		}
		if p.pending.Add(-1) == 0 {
			if changed := int(p.changed.Load()); changed > 0 && !p.failed.Load() {
				r.mu.Lock()
				r.report(step, changed)
				r.mu.Unlock()
			}
			close(p.finished)
		}
	}
}

func (r *run[T]) waitForDependencies(step *Step[T], target T) bool {
	for _, earlier := range step.After {
		p := r.progress[earlier]
		if <-p.finished; p.failed.Load() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.result.Blocked = append(r.result.Blocked, Blocked[T]{Step: step.Name, Target: target})
			return false
		}
	}
	return true
}

func (r *run[T]) runStep(ctx context.Context, step *Step[T], target T) bool {
	r.slots <- struct{}{}
	defer func() { <-r.slots }()

	done, err := false, ctx.Err()
	if err == nil {
		done, err = step.Done(ctx, target)
	}
	acted := err == nil && !done
	if acted {
		err = step.Do(ctx, target)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if acted {
		r.progress[step].changed.Add(1)
		r.result.Changes++
	}
	if err != nil {
		r.result.Failures = append(r.result.Failures, Failure[T]{Step: step.Name, Target: target, Err: err})
	}
	return err == nil
}
