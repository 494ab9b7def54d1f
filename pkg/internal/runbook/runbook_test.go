package runbook

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Limits for Run's parallel actions.
const oneAtATime, twoAtATime = 1, 2

// recorder records which step acted on which target.
type recorder struct {
	mu    sync.Mutex
	acted []string
}

func stepName(id string) stepid.Name { return stepid.ID(id).Named("some text") }

func (l *recorder) step(name string, failOn string, on ...string) *Step[string] {
	return &Step[string]{
		Name: stepName(name), Targets: on,
		Done: func(_ context.Context, target string) (bool, error) { return target == "finished", nil },
		Do: func(_ context.Context, target string) error {
			l.mu.Lock()
			defer l.mu.Unlock()
			if l.acted = append(l.acted, name+" "+target); target == failOn {
				return errors.New("no")
			}
			return nil
		},
	}
}

func ignore(*Step[string], int) {}

func TestFailureStopsOnlyItsTargetAndDependents(t *testing.T) {
	var l recorder
	first := l.step("first", "a", "a", "b")
	waits := l.step("waits", "", "c")
	waits.After = []*Step[string]{first}
	var reported []string
	result := Run(t.Context(), []*Step[string]{first, l.step("second", "", "a", "b"), waits, l.step("last", "", "c"), l.step("own", "", "b")},
		oneAtATime, func(step *Step[string], _ int) { reported = append(reported, string(step.Name.ID)) })

	require.ElementsMatch(t, []string{"first a", "first b", "second b", "own b"}, l.acted)
	require.Equal(t, []Failure[string]{{stepName("first"), "a", errors.New("no")}}, result.Failures)
	require.Equal(t, []Blocked[string]{{stepName("waits"), "c"}}, result.Blocked)
	require.Equal(t, []string{"own"}, reported)
}

func TestDoneStepIsNeitherRunNorReported(t *testing.T) {
	var l recorder
	result := Run(t.Context(), []*Step[string]{l.step("only", "", "finished")},
		oneAtATime, func(*Step[string], int) { t.Error("reported") })
	require.Empty(t, l.acted)
	require.Zero(t, result)
}

func TestTargetsDoNotWaitForEachOtherByDefault(t *testing.T) {
	var l recorder
	secondDone := make(chan struct{})
	slow, second := l.step("slow", "", "a", "b"), l.step("second", "", "b")
	slow.Do = func(_ context.Context, target string) error {
		if target == "a" {
			<-secondDone
		}
		return nil
	}
	second.Do = func(context.Context, string) error {
		close(secondDone)
		return nil
	}
	require.Equal(t, 3, Run(t.Context(), []*Step[string]{slow, second}, twoAtATime, ignore).Changes)
}

func TestWaitingTakesNoSlotAndStepWithoutTargetsBlocksNothing(t *testing.T) {
	var l recorder
	early, noTargets, late := l.step("early", "", "z"), l.step("nobody", ""), l.step("late", "", "a", "b")
	late.After = []*Step[string]{early, noTargets}
	Run(t.Context(), []*Step[string]{l.step("done", "", "finished"), early, noTargets, late}, oneAtATime, ignore)
	require.Equal(t, "early z", l.acted[0])
	require.Len(t, l.acted, 3)
}

func TestNothingStartsAfterCancellation(t *testing.T) {
	var l recorder
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	result := Run(ctx, []*Step[string]{l.step("only", "", "a")}, oneAtATime, ignore)
	require.Empty(t, l.acted)
	require.ErrorIs(t, result.Failures[0].Err, context.Canceled)
}
