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

var errSuperseded = errors.New("superseded")

// Rollout identifies a rollout to follow.
type Rollout struct {
	daemon Daemon
	// pool has no name for the rollout of a whole subset.
	pool   Pool
	subset string
	// expected is nil if any template is accepted.
	expected *corev1.PodTemplateSpec
}

// RolloutIn returns the rollout of d's current template for a pool. The rollout is superseded if the pool later gets
// a different template.
func (d Daemon) RolloutIn(pool Pool) Rollout {
	return Rollout{daemon: d, pool: pool}.withExpectedTemplate()
}

// SubsetRollout is like RolloutIn, for all the nodes of a subset.
func (d Daemon) SubsetRollout(name string) Rollout {
	return Rollout{daemon: d, subset: name}.withExpectedTemplate()
}

// LatestRolloutIn returns the rollout of a pool's latest template, even if that changes later.
func (d Daemon) LatestRolloutIn(pool Pool) Rollout { return Rollout{daemon: d, pool: pool} }

func (r Rollout) withExpectedTemplate() Rollout {
	r.expected, _ = r.daemon.TemplateOf(r.currentSubset()) // The controller reports a patch that is invalid.
	return r
}

func (r Rollout) currentSubset() apps.Subset {
	if r.pool.Name != "" {
		return r.daemon.Subset(r.pool)
	}
	if listed := r.daemon.Spec.Subset(r.subset); listed != nil {
		return *listed
	}
	return apps.Subset{Name: apps.DefaultSubset}
}

func (r Rollout) describeScope() string {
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

// checkTarget fails if the spec no longer has the expected template.
func (r Rollout) checkTarget() error {
	current, err := r.daemon.TemplateOf(r.currentSubset())
	if r.expected == nil || err != nil || SameTemplate(current, r.expected) {
		return nil //nolint:nilerr // The controller reports a patch that is invalid.
	}
	from, to := apps.Version(r.expected), apps.Version(current)
	if from == to {
		to += " with a different template"
	}
	return fmt.Errorf("the rollout of %s %s in %s was %w: a later change set the target to %s\nto watch that rollout: %s",
		r.daemon.Name, from, r.describeScope(), errSuperseded, to, r.statusCommand())
}

// Follow prints the progress of rollouts until all have finished. It fails unless each has updated every
// online node, or as soon as one is superseded. It returns the last status of each.
func Follow(ctx context.Context, api client.Reader, rollouts []Rollout, out *ui.Progress) ([]apps.SubsetStatus, error) {
	if len(rollouts) == 0 {
		return nil, nil
	}
	trackers := make([]tracker, len(rollouts))
	for i, r := range rollouts {
		trackers[i] = tracker{rollout: r, task: out.StartTask(r.daemon.Name+" in "+r.pool.Name+r.subset, stepid.WaitRollout.Named("wait for rollout"))}
		defer trackers[i].task.End()
	}
	var failingSince time.Time
	err := await.Until(ctx, rollouts[0].describeScope(), 0, func(ctx context.Context) error {
		var pending error
		for i := range trackers {
			t := &trackers[i]
			if err := t.refresh(ctx, api); err != nil {
				if failingSince.IsZero() {
					failingSince = time.Now()
				}
				if apierrors.IsNotFound(err) || errors.Is(err, errSuperseded) || time.Since(failingSince) > ControllerTimeout {
					return await.Permanent(err)
				}
				return err
			}
			if !t.printProgress(out) {
				pending = errors.New(t.progress.line)
			}
		}
		failingSince = time.Time{}
		return pending
	})
	if errors.Is(err, errSuperseded) || apierrors.IsNotFound(err) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("%w\nthe rollout continues in the cluster; to check it: %s", err, rollouts[0].statusCommand())
	}

	var statuses []apps.SubsetStatus
	var failures []error
	for _, t := range trackers {
		if statuses = append(statuses, *t.status); !t.status.Phase.Complete() {
			failures = append(failures, t.newFailureError())
		}
	}
	return statuses, errors.Join(failures...)
}

// tracker holds the state of one rollout in Follow.
type tracker struct {
	rollout Rollout
	task    *ui.Task
	// status is nil until the controller has observed the spec. It was read from the daemon at resourceVersion.
	status          *apps.SubsetStatus
	resourceVersion string
	// countScope names the pool or subset whose nodes status counts.
	countScope string
	progress   ProgressPrinter
}

func (t *tracker) refresh(ctx context.Context, api client.Reader) error {
	r := &t.rollout
	if err := r.daemon.Refresh(ctx, api); err != nil {
		return err
	}
	if err := r.checkTarget(); err != nil {
		return err
	}
	// The status of a listed pool, and a PoolRollout, change without a change of the daemon.
	if r.pool.Name != "" && r.daemon.HasPoolSubset(r.pool) {
		if err := r.daemon.ReadPoolStatuses(ctx, api, r.pool); err != nil {
			return err
		}
	} else if r.daemon.ResourceVersion == t.resourceVersion {
		return nil
	}
	status := r.daemon.Status.Subset(r.currentSubset().Name)
	t.countScope = r.subset
	if !r.daemon.IsObserved() {
		status = nil
	} else if status != nil && r.pool.Name != "" {
		switch own, err := r.daemon.PoolStatus(ctx, api, r.pool); {
		case apierrors.IsForbidden(err):
			// Counting only the pool's nodes needs permission to list nodes and pods.
			t.countScope = "the whole subset " + status.Name
		case err != nil:
			return err
		default:
			status, t.countScope = own, r.pool.Name
		}
	}
	if status != nil && status.Phase == apps.PhaseWaitingForPoolWave {
		if err := ExplainStalledPoolRollout(ctx, api, status); err != nil {
			return err
		}
	}
	t.status, t.resourceVersion = status, r.daemon.ResourceVersion
	return nil
}

// printProgress prints what has changed, and reports whether the rollout has finished.
func (t *tracker) printProgress(out *ui.Progress) bool {
	status := t.status
	if status == nil {
		return false
	}
	t.task.SetProgress(int64(status.Updated), int64(status.Desired))
	// The message of an updating node changes every second, and is only useful if the update takes long.
	counts := fmt.Sprintf("%s in %s: %d of %s on %s", t.rollout.daemon.Name, t.countScope, status.Updated, ui.Count(int(status.Desired), "node"), status.TargetVersion)
	// stage changes only with real progress, which is printed at once.
	line, stage := counts+"; "+status.Message, counts+string(status.Phase)
	switch status.Phase {
	case apps.PhaseDone:
		line = counts + "; done"
	case apps.PhaseProgressing:
		if stage != t.progress.stage {
			line = counts
		}
	}
	return t.progress.Print(out, line, stage, status.Phase)
}

func (t *tracker) newFailureError() error {
	r, status := t.rollout, t.status
	lines := []string{fmt.Sprintf("%s did not reach %s in %s (%s): %s", r.daemon.Name, status.TargetVersion, r.describeScope(), status.Phase, status.Message)}
	for _, node := range slices.Concat(status.FailedNodes, status.BlockedNodes) {
		lines = append(lines, fmt.Sprintf("  %s: %s", node.Name, node.Reason))
	}
	next := "fix the cause, and run the same command again; to roll back, apply the previous image or settings"
	if r.pool.Name != "" {
		if next = "the rollout continues automatically when the cause is fixed"; status.TargetFailed() || (status.PoolRollout.Name != "" && status.Phase != apps.PhaseBlocked) {
			next = "to retry: yurtadm rollout resume"
		}
		next += fmt.Sprintf("; to roll back: yurtadm rollout undo --pool %s --daemon %s", r.pool.Name, r.daemon.Name)
	}
	return errors.New(strings.Join(append(lines, next), "\n"))
}
