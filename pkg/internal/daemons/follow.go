package daemons

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const (
	// blockedGrace lets a pull that failed once be tried again before we stop waiting.
	blockedGrace = 30 * time.Second
	quietFor     = 20 * time.Second
)

var errSuperseded = errors.New("superseded")

// Rollout names a rollout to follow.
type Rollout struct {
	daemon Daemon
	// pool has no name for the rollout of a whole subset.
	pool   Pool
	subset string
	// expected is nil if any template will do.
	expected *corev1.PodTemplateSpec
}

// InPool is the rollout of the template that d now has for a pool. Another template supersedes it.
func (d Daemon) InPool(pool Pool) Rollout { return Rollout{daemon: d, pool: pool}.expecting() }

// InSubset is InPool for all the nodes of a subset.
func (d Daemon) InSubset(name string) Rollout { return Rollout{daemon: d, subset: name}.expecting() }

// LatestInPool is the rollout of whichever template a pool was last given.
func (d Daemon) LatestInPool(pool Pool) Rollout { return Rollout{daemon: d, pool: pool} }

func (r Rollout) expecting() Rollout {
	r.expected, _ = r.daemon.templateOf(r.followed()) // The controller reports a patch that is invalid.
	return r
}

func (r Rollout) followed() apps.Subset {
	if r.pool.Name != "" {
		return r.daemon.Subset(r.pool)
	}
	if listed := r.daemon.Spec.Subset(r.subset); listed != nil {
		return *listed
	}
	return apps.Subset{Name: apps.DefaultSubset}
}

func (r Rollout) place() string {
	if r.pool.Name != "" {
		return "pool " + r.pool.Name
	}
	return "the subset " + r.subset
}

func (r Rollout) statusCommand() string {
	if r.pool.Name != "" {
		return "yurtadm rollout status --pool " + r.pool.Name
	}
	return fmt.Sprintf("kubectl -n %s describe uds %s", r.daemon.Namespace, r.daemon.Name)
}

// checkTarget fails if the spec no longer asks for the expected template.
func (r Rollout) checkTarget() error {
	now, err := r.daemon.templateOf(r.followed())
	if r.expected == nil || err != nil || SameTemplate(now, r.expected) {
		return nil //nolint:nilerr // The controller reports a patch that is invalid.
	}
	from, to := apps.Version(r.expected), apps.Version(now)
	if from == to {
		to += " with another template"
	}
	return fmt.Errorf("the rollout of %s %s in %s was %w: a later change asks for %s\nfollow that one: %s",
		r.daemon.Name, from, r.place(), errSuperseded, to, r.statusCommand())
}

// Follow prints the progress of rollouts until all have ended. It fails unless each has reached
// every node that is online, or as soon as one is superseded. It returns the last status of each.
func Follow(ctx context.Context, api client.Reader, rollouts []Rollout, out *ui.Progress) ([]apps.SubsetStatus, error) {
	if len(rollouts) == 0 {
		return nil, nil
	}
	watches := make([]watch, len(rollouts))
	for i, r := range rollouts {
		watches[i] = watch{rollout: r, task: out.Begin(r.daemon.Name+" in "+r.pool.Name+r.subset, stepid.WaitRollout.Named("wait for rollout"))}
		defer watches[i].task.End()
	}
	var unanswered time.Time
	err := await.Until(ctx, rollouts[0].place(), 0, func(ctx context.Context) error {
		var pending error
		for i := range watches {
			w := &watches[i]
			if err := w.refresh(ctx, api); err != nil {
				if unanswered.IsZero() {
					unanswered = time.Now()
				}
				if apierrors.IsNotFound(err) || errors.Is(err, errSuperseded) || time.Since(unanswered) > controllerLimit {
					return await.GiveUp(err)
				}
				return err
			}
			if !w.look(out) {
				pending = errors.New(w.shown)
			}
		}
		unanswered = time.Time{}
		return pending
	})
	if errors.Is(err, errSuperseded) || apierrors.IsNotFound(err) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w\nthe rollout goes on without us: %s", err, rollouts[0].statusCommand())
	}

	var ended []apps.SubsetStatus
	var failures []error
	for _, w := range watches {
		if ended = append(ended, *w.status); !w.status.Phase.Complete() {
			failures = append(failures, w.failure())
		}
	}
	return ended, errors.Join(failures...)
}

// watch is one rollout that is being followed.
type watch struct {
	rollout Rollout
	task    *ui.Task
	// status is nil until the controller has seen the spec. It is of the daemon at resourceVersion.
	status          *apps.SubsetStatus
	resourceVersion string
	// countsOf names the pool or subset whose nodes status counts.
	countsOf string

	shown        string
	shownAt      time.Time
	shownCounts  string
	shownPhase   apps.Phase
	blockedSince time.Time
}

func (w *watch) refresh(ctx context.Context, api client.Reader) error {
	r := &w.rollout
	if err := r.daemon.Refresh(ctx, api); err != nil {
		return err
	}
	if err := r.checkTarget(); err != nil || r.daemon.ResourceVersion == w.resourceVersion {
		return err
	}
	status := r.daemon.Status.Subset(r.followed().Name)
	w.countsOf = r.subset
	if !r.daemon.Observed() {
		status = nil
	} else if status != nil && r.pool.Name != "" {
		switch own, err := r.daemon.PoolProgress(ctx, api, r.pool); {
		case apierrors.IsForbidden(err):
			w.countsOf = "the whole subset " + status.Name
		case err != nil:
			return err
		default:
			status, w.countsOf = own, r.pool.Name
		}
	}
	w.status, w.resourceVersion = status, r.daemon.ResourceVersion
	return nil
}

// look prints what is new, and reports whether the rollout has ended.
func (w *watch) look(out *ui.Progress) bool {
	status := w.status
	if status == nil {
		return false
	}
	w.task.Reached(int64(status.Updated), int64(status.Desired))
	// What a moving node waits for changes every second, and matters only once it takes long.
	counts := fmt.Sprintf("%s in %s: %d of %s on %s", w.rollout.daemon.Name, w.countsOf, status.Updated, ui.Count(int(status.Desired), "node"), status.TargetVersion)
	line, news := counts+"; "+status.Message, counts != w.shownCounts || status.Phase != w.shownPhase
	switch status.Phase {
	case apps.PhaseDone:
		line = counts + "; done"
	case apps.PhaseProgressing:
		if news {
			line = counts
		}
	}
	if line != w.shown && (news || time.Since(w.shownAt) > quietFor) {
		out.Step(stepid.WaitRollout.Named(line))
		w.shown, w.shownAt, w.shownCounts, w.shownPhase = line, time.Now(), counts, status.Phase
	}

	if status.Phase != apps.PhaseBlocked {
		w.blockedSince = time.Time{}
		return status.Phase.Complete() || status.Phase.Stalled()
	}
	if w.blockedSince.IsZero() {
		w.blockedSince = time.Now()
	}
	return time.Since(w.blockedSince) > blockedGrace
}

func (w *watch) failure() error {
	r, status := w.rollout, w.status
	lines := []string{fmt.Sprintf("%s did not reach %s in %s (%s): %s", r.daemon.Name, status.TargetVersion, r.place(), status.Phase, status.Message)}
	for _, node := range slices.Concat(status.FailedNodes, status.BlockedNodes) {
		lines = append(lines, fmt.Sprintf("  %s: %s", node.Name, node.Reason))
	}
	next := "remove the cause, and run the same command again; to give it up, apply the earlier image or settings"
	if r.pool.Name != "" {
		if next = "it goes on by itself once the cause is gone"; status.TargetFailed() {
			next = "to try again: yurtadm rollout resume"
		}
		next += fmt.Sprintf("; to give it up: yurtadm rollout undo --pool %s --daemon %s", r.pool.Name, r.daemon.Name)
	}
	return errors.New(strings.Join(append(lines, next), "\n"))
}
