package daemons

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// NewPoolRolloutName returns a unique name that sorts by time.
func NewPoolRolloutName(now time.Time) string {
	return now.UTC().Format("pools-20060102-150405-") + rand.String(4)
}

// SetPoolRollout makes the pool's rollout wait for a PoolRollout, or for none if name is empty.
func (d Daemon) SetPoolRollout(pool Pool, name string) {
	if d.PoolRolloutOf(pool) != name {
		d.EnsurePoolSubset(pool).PoolRollout = name
	}
}

// ReplacePoolRollout makes the subsets that name one PoolRollout name another, and returns all pools of that one.
func (d Daemon) ReplacePoolRollout(from, to string) (pools []Pool) {
	for i := range d.Spec.Subsets {
		if entry := &d.Spec.Subsets[i]; entry.PoolRollout == from || entry.PoolRollout == to {
			entry.PoolRollout = to
			pools = append(pools, lists.Map(entry.NamedPools(), func(name string) Pool { return Pool{Name: name} })...)
		}
	}
	return pools
}

// PoolRolloutOf returns the name of the PoolRollout that the pool is part of, or "".
func (d Daemon) PoolRolloutOf(pool Pool) string { return d.subsetEntry(pool).PoolRollout }

// PoolRolloutNames returns the PoolRollouts that the subsets of these daemons name.
func PoolRolloutNames(all []Daemon) sets.Set[string] {
	names := sets.New[string]()
	for _, d := range all {
		for _, entry := range d.Spec.Subsets {
			names.Insert(entry.PoolRollout)
		}
	}
	return names.Delete("")
}

// AwaitedPoolRollouts returns the PoolRollouts that a subset is waiting for, according to the statuses that were read.
func AwaitedPoolRollouts(all []Daemon) sets.Set[string] {
	names := sets.New[string]()
	for _, d := range all {
		for i := range d.Status.Subsets {
			if status := &d.Status.Subsets[i]; status.Phase == apps.PhaseWaitingForPoolWave {
				names.Insert(status.PoolRollout.Name)
			}
		}
	}
	return names
}

// ReadPoolRollouts returns those of the named PoolRollouts that exist, ordered by name.
func ReadPoolRollouts(ctx context.Context, api client.Reader, names sets.Set[string]) (found []apps.PoolRollout, err error) {
	for _, name := range sets.List(names) {
		var poolRollout apps.PoolRollout
		if err := api.Get(ctx, client.ObjectKey{Name: name}, &poolRollout); err == nil {
			found = append(found, poolRollout)
		} else if !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("read the PoolRollout %s: %w", name, err)
		}
	}
	return found, nil
}

// DescribeMissingPoolRollout returns the cause and the next step for pools that wait for a PoolRollout which does not exist.
func DescribeMissingPoolRollout(name string) (cause, nextStep string) {
	return "the PoolRollout " + name + " was deleted, or its command was interrupted", "run the same upgrade again, or yurtadm rollout undo"
}

// ExplainStalledPoolRollout changes the status of a subset that waits for its PoolRollout, if that will never start it.
func ExplainStalledPoolRollout(ctx context.Context, api client.Reader, status *apps.SubsetStatus) error {
	name := status.PoolRollout.Name
	switch found, err := ReadPoolRollouts(ctx, api, sets.New(name)); {
	case err != nil:
		return err
	case len(found) == 0:
		cause, nextStep := DescribeMissingPoolRollout(name)
		status.Phase, status.Message = apps.PhaseBlocked, cause+"; "+nextStep
	case found[0].Status.FailedAt != nil:
		status.Phase, status.Message = apps.PhaseFailed, fmt.Sprintf("the PoolRollout %s has stopped: %s", name, found[0].Status.Message)
	}
	return nil
}

// FollowPoolRollout prints the progress of a PoolRollout until it has finished. It fails unless every wave has passed,
// or only offline pools remain.
func FollowPoolRollout(ctx context.Context, api client.Reader, name string, out *ui.Progress) error {
	t := &poolTracker{name: name, task: out.StartTask("pools", stepid.WaitRollout.Named("wait for rollout"))}
	defer t.task.End()
	lastRead := time.Now()
	err := await.Until(ctx, "the PoolRollout "+name, 0, func(ctx context.Context) error {
		var poolRollout apps.PoolRollout
		switch err := api.Get(ctx, client.ObjectKey{Name: name}, &poolRollout); {
		case apierrors.IsNotFound(err):
			return await.Permanent(fmt.Errorf("the PoolRollout %s was %w by a later change, or deleted", name, errSuperseded))
		case err != nil && time.Since(lastRead) > ControllerTimeout:
			return await.Permanent(err)
		case err != nil:
			return err
		}
		t.status, lastRead = poolRollout.Status, time.Now()
		if poolRollout.Status.ObservedGeneration < poolRollout.Generation {
			return errors.New("the daemon controller has not observed it")
		}
		if !t.printProgress(out) {
			return errors.New(t.progress.line)
		}
		return nil
	})
	switch {
	case errors.Is(err, errSuperseded):
		return fmt.Errorf("%w\nsee yurtadm rollout status", err)
	case err != nil:
		return fmt.Errorf("%w\nthe rollout continues in the cluster; to check it: yurtadm rollout status", err)
	case t.status.Phase == apps.PhaseDone && t.status.PassedAt == nil:
		return fmt.Errorf("the PoolRollout %s was %w by a later change\nsee yurtadm rollout status", name, errSuperseded)
	case !t.status.Phase.Complete():
		return t.newFailureError()
	}
	out.Print(fmt.Sprintf("The rollout has updated %d of %s.", t.status.Updated, ui.Count(int(t.status.Desired), "pool")))
	if t.status.Updated < t.status.Desired {
		out.Warn(t.status.Message)
	}
	return nil
}

// poolTracker holds the state of FollowPoolRollout.
type poolTracker struct {
	name     string
	task     *ui.Task
	status   apps.PoolRolloutStatus
	progress ProgressPrinter
}

// printProgress prints what has changed, and reports whether the rollout has finished.
func (t *poolTracker) printProgress(out *ui.Progress) bool {
	status := &t.status
	t.task.SetProgress(int64(status.Updated), int64(status.Desired))
	line := fmt.Sprintf("%d of %s updated; %s", status.Updated, ui.Count(int(status.Desired), "pool"), status.Message)
	waveAndPhase := fmt.Sprint(status.Wave, status.Phase)
	return t.progress.Print(out, line, waveAndPhase, status.Phase)
}

func (t *poolTracker) newFailureError() error {
	lines := []string{fmt.Sprintf("the PoolRollout %s has stopped (%s): %s", t.name, t.status.Phase, t.status.Message)}
	for _, pool := range t.status.FailedPools {
		lines = append(lines, fmt.Sprintf("  %s: %s", pool.Name, pool.Reason))
	}
	next := "it continues automatically when the cause is fixed"
	if t.status.FailedAt != nil {
		next = "to retry: yurtadm rollout resume"
	}
	return errors.New(strings.Join(append(lines, next,
		"to cancel an upgrade of pools, run yurtadm rollout undo for the same pools; after apply or upgrade --all, apply the previous file or image"), "\n"))
}
