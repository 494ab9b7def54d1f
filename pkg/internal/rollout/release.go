package rollout

import (
	"cmp"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// The files release*.go plan the Helm release of one PoolApplication in one pool.

// A failed Helm operation is repeated after as long as the rollout has lasted so far, within these limits.
const (
	minRetryDelay = 15 * time.Second
	maxRetryDelay = 30 * time.Minute
)

// ReleaseInput is the observed state of an application in one pool.
type ReleaseInput struct {
	Now  time.Time
	Pool string
	Spec *v1alpha1.PoolApplicationSpec
	// Settings are the pool's effective settings. Revision is the one that they name, or NoRevision if that revision's
	// pool selector does not match the pool.
	Settings v1alpha1.ReleaseSettings
	Revision string
	// Values is a digest of the pool's values, site and labels.
	Values string
	// InvalidReason is why the release must not be changed, or empty.
	InvalidReason string
	Status        v1alpha1.PoolReleaseStatus
	// PoolRollout is the one that Settings name, or nil if it does not exist.
	PoolRollout *v1alpha1.PoolRollout

	Nodes, ReadyNodes int
	// NotReadyNodeWithPod is a node that is not Ready and has one of the application's pods, or empty.
	NotReadyNodeWithPod string
	// UnfinishedDaemon is a daemon whose rollout in the pool comes first, or nil.
	UnfinishedDaemon *PoolComponent
	Health           ReleaseHealth
	// Result is that of the operation in Status.Installed, once it has ended.
	Result *HelmResult
	// Preparation is the progress of what ReleasePlan.Prepare has requested, in an earlier plan for the same input.
	Preparation *Preparation
}

// HelmResult is the result of a Helm operation.
type HelmResult struct {
	Error     string
	Workloads []v1alpha1.WorkloadVersion
}

// Preparation is the progress of rendering a revision and pulling its images. It is zero once that is done.
type Preparation struct {
	// Phase is Progressing, Blocked or Invalid.
	Phase   v1alpha1.Phase
	Message string
}

// ReleasePlan is the next step for a release. While its status has an operation that has not ended, the caller must
// run that, but only after storing the status.
type ReleasePlan struct {
	Status v1alpha1.PoolReleaseStatus
	// Prepare is a revision that the caller must render, and with PrePull also pull, before it plans again.
	Prepare string
	PrePull bool
	// RequeueAfter is when to plan again even if nothing changes, or 0 for never.
	RequeueAfter time.Duration
}

// helmRelease is one release during one plan.
type helmRelease struct {
	ReleaseInput
	plan      ReleasePlan
	status    *v1alpha1.PoolReleaseStatus
	installed *v1alpha1.InstalledRelease
	strategy  v1alpha1.ReleaseStrategy
}

// PlanRelease returns the next step for a release.
func PlanRelease(in ReleaseInput) ReleasePlan {
	own, shared := in.Settings.Strategy, in.Spec.Strategy
	r := &helmRelease{ReleaseInput: in, plan: ReleasePlan{Status: *in.Status.DeepCopy()}, strategy: v1alpha1.ReleaseStrategy{
		Window: cmp.Or(own.Window, shared.Window), OnFailure: cmp.Or(own.OnFailure, shared.OnFailure),
		Soak:             cmp.Or(own.Soak, shared.Soak, &metav1.Duration{Duration: defaultSoak}),
		ProgressDeadline: cmp.Or(own.ProgressDeadline, shared.ProgressDeadline, &metav1.Duration{Duration: defaultDeadline}),
	}}
	r.status, r.installed = &r.plan.Status, &r.plan.Status.Installed
	r.recordResult()
	r.updateTarget()
	phase, message := r.withRollback(r.advance())

	s := r.status
	s.Phase, s.Message, s.ObservedSettings, s.HasNodes = phase, fmt.Sprintf("%.1000s", message), in.Settings, in.Nodes > 0
	s.Offline = s.HasNodes && (in.ReadyNodes == 0 || (in.NotReadyNodeWithPod != "" && phase != v1alpha1.PhaseDone) || phase == v1alpha1.PhaseOnlyOfflineLeft)
	s.StableVersion, s.TargetVersion = VersionOf(in.Spec, s.StableRevision), VersionOf(in.Spec, s.TargetRevision)
	if phase == v1alpha1.PhaseDone && s.StableRevision == s.TargetRevision && r.hasPoolStarted() {
		s.PoolRollout.Finished = true
	}
	return r.plan
}

// advance checks the health of what is installed, and then begins the operation that is needed, if any.
func (r *helmRelease) advance() (v1alpha1.Phase, string) {
	if r.installed.EndedAt == nil {
		return r.describeOperation()
	}
	phase, message := r.checkHealth()
	if r.Nodes == 0 && !r.awaitsPoolWave() && r.status.Failure == "" {
		r.setStable(r.status.TargetRevision)
	}
	wanted := r.operationFor(r.wantedRevision())
	isInstalled := r.installed.Revision == wanted.Revision && r.installed.Values == wanted.Values
	switch {
	case r.InvalidReason != "":
		return v1alpha1.PhaseInvalid, r.InvalidReason
	case r.Nodes == 0 && wanted.Revision != v1alpha1.NoRevision:
		return v1alpha1.PhaseDone, "the pool has no nodes"
	case !isInstalled:
		if waitPhase, waitMessage := r.checkMayBegin(wanted.Revision); waitPhase != "" {
			return waitPhase, waitMessage
		}
		return r.begin(wanted)
	case r.isRepairDue():
		wanted.Attempt = r.installed.Attempt + 1
		return r.begin(wanted)
	case wanted.Revision != r.status.TargetRevision && r.awaitsPoolWave(): // Even if it is broken: the new revision may repair it.
		return r.describePoolWave()
	}
	return phase, message
}

// wantedRevision is the target, unless that has failed, or the first node has joined a pool that waits for its wave.
func (r *helmRelease) wantedRevision() string {
	s := r.status
	if (s.Failure != "" && r.strategy.OnFailure == v1alpha1.FailureRollback) || (r.awaitsPoolWave() && r.installed.Revision != s.TargetRevision) {
		return s.StableRevision
	}
	return s.TargetRevision
}

func (r *helmRelease) operationFor(revision string) v1alpha1.HelmOperation {
	if revision == v1alpha1.NoRevision {
		return v1alpha1.HelmOperation{Revision: revision}
	}
	return v1alpha1.HelmOperation{Revision: revision, Values: r.Values}
}

// checkMayBegin returns what a change to a revision is waiting for, or no phase.
func (r *helmRelease) checkMayBegin(revision string) (v1alpha1.Phase, string) {
	// A restore returns to the revision that has worked, or is the first installation of that revision.
	restores := revision == r.status.StableRevision && revision != r.installed.Revision
	replacesPods, isRolledBack := !restores && r.installed.Revision != v1alpha1.NoRevision, r.status.PoolRollout.RolledBack
	switch {
	case r.Nodes == 0:
		return "", ""
	case r.awaitsPoolWave() && (!restores || r.installed.Revision != v1alpha1.NoRevision) && r.status.Failure == "":
		return r.describePoolWave()
	case r.Settings.Paused:
		return v1alpha1.PhasePaused, "the application is paused in this pool"
	case revision == v1alpha1.NoRevision: // An uninstall runs no pod.
	case r.ReadyNodes == 0 || (replacesPods && !isRolledBack && r.NotReadyNodeWithPod != ""):
		return r.describeOffline()
	case r.UnfinishedDaemon != nil && !restores && revision != r.installed.Revision && !r.Settings.Undo && !isRolledBack:
		return r.describeDaemon()
	}
	if window := r.strategy.Window; window != nil && replacesPods && (!isRolledBack || r.installed.UnhealthySince == nil) {
		if start, err := windowStart(window, r.Now); err != nil {
			return v1alpha1.PhaseInvalid, err.Error()
		} else if !r.hasPassed(start) {
			return v1alpha1.PhaseWaitingForWindow, "the window opens at " + start.Format(time.RFC3339)
		}
	}
	if revision == v1alpha1.NoRevision {
		return "", ""
	}
	r.plan.Prepare, r.plan.PrePull = revision, replacesPods
	preparation := cmp.Or(r.Preparation, &Preparation{v1alpha1.PhaseProgressing, "rendering the chart"})
	if preparation.Phase != "" {
		r.poll()
	}
	return preparation.Phase, preparation.Message
}

// isRepairDue reports whether to repeat an operation that has failed, or whose workloads were deleted.
func (r *helmRelease) isRepairDue() bool {
	isBroken := r.installed.Error != "" || r.Health.IsWorkloadMissing
	if !isBroken || r.hasFailedUpgrade() || r.Settings.Paused || (r.installed.Revision != v1alpha1.NoRevision && r.ReadyNodes == 0) {
		return false
	}
	ended := r.installed.EndedAt.Time
	return r.hasPassed(ended.Add(min(max(ended.Sub(r.status.StartedAt.Time), minRetryDelay), maxRetryDelay)))
}

func (r *helmRelease) begin(operation v1alpha1.HelmOperation) (v1alpha1.Phase, string) {
	*r.installed = v1alpha1.InstalledRelease{HelmOperation: operation, StartedAt: *r.timestamp()}
	r.plan.Prepare, r.plan.PrePull = "", false
	return r.describeOperation()
}

func (r *helmRelease) recordResult() {
	if r.Result != nil && r.installed.EndedAt == nil {
		r.installed.EndedAt, r.installed.Error, r.installed.Workloads = r.timestamp(), fmt.Sprintf("%.800s", r.Result.Error), r.Result.Workloads
		r.Health = ReleaseHealth{Problem: "checking the workloads"} // Health was observed before these were known.
		r.hasPassed(r.Now.Add(time.Second))
	}
}

// timestamp has whole seconds, as it has when it is read from a status.
func (r *helmRelease) timestamp() *metav1.Time {
	return new(metav1.NewTime(r.Now.Truncate(time.Second)))
}

// hasPassed also schedules a plan for a time that has not passed.
func (r *helmRelease) hasPassed(t time.Time) bool {
	wait := t.Sub(r.Now)
	if wait > 0 && (r.plan.RequeueAfter == 0 || wait < r.plan.RequeueAfter) {
		r.plan.RequeueAfter = wait
	}
	return wait <= 0
}

// poll schedules a plan for a wait that no event ends. Thousands of pools may wait for hours, so it slows down.
func (r *helmRelease) poll() {
	r.hasPassed(r.Now.Add(min(max(r.Now.Sub(r.status.StartedAt.Time)/30, time.Second), 30*time.Second)))
}

func (r *helmRelease) describeOperation() (v1alpha1.Phase, string) {
	if r.installed.Revision == v1alpha1.NoRevision {
		return v1alpha1.PhaseProgressing, "uninstalling"
	}
	return v1alpha1.PhaseProgressing, "installing " + VersionOf(r.Spec, r.installed.Revision) + ", and running its hooks"
}

func (r *helmRelease) describeOffline() (v1alpha1.Phase, string) {
	if r.ReadyNodes == 0 {
		return v1alpha1.PhaseOnlyOfflineLeft, "waiting for a node of the pool to be Ready"
	}
	return v1alpha1.PhaseOnlyOfflineLeft, fmt.Sprintf("waiting for the node %s, which has one of its pods and is not Ready", r.NotReadyNodeWithPod)
}

func (r *helmRelease) describeDaemon() (v1alpha1.Phase, string) {
	r.poll()
	daemon := r.UnfinishedDaemon
	if daemon.Status == nil {
		return v1alpha1.PhaseProgressing, "waiting for the daemon " + daemon.Name
	}
	message := fmt.Sprintf("waiting for the daemon %s, which is %s", daemon.Name, daemon.Status.Phase)
	switch phase := daemon.Status.Phase; {
	case phase.Stalled():
		return v1alpha1.PhaseBlocked, message
	case phase == v1alpha1.PhaseOnlyOfflineLeft:
		return phase, message
	}
	return v1alpha1.PhaseProgressing, message
}
