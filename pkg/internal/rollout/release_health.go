package rollout

import (
	"fmt"
	"time"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// ReleaseHealth is the state of a Helm release's workloads.
type ReleaseHealth struct {
	// Problem describes a workload that does not have all its pods updated and available, or is empty.
	Problem string
	// IsWorkloadMissing is whether that workload is missing.
	IsWorkloadMissing bool
	// Pods are those on Ready nodes, and those that are not scheduled.
	Pods []ReleasePod
}

// ReleasePod is one pod of an application.
type ReleasePod struct {
	Pod
	// NodeReadySince is zero for a pod that is not scheduled.
	NodeReadySince time.Time
}

// checkHealth returns the phase of the last Helm operation, which has ended. It records when that has failed, or has made
// its revision stable.
func (r *helmRelease) checkHealth() (v1alpha1.Phase, string) {
	installed, crash := r.installed, r.findCrashLoop()
	switch {
	case r.hasFailedUpgrade():
		return v1alpha1.PhaseFailed, r.status.Failure
	case installed.Error != "":
		return r.fail(installed.Error)
	case installed.Revision == v1alpha1.NoRevision:
		return r.markVerified()
	case r.ReadyNodes == 0 || (r.NotReadyNodeWithPod != "" && crash == ""):
		// The pods' statuses are out of date, so the soak and the deadline start again afterwards.
		if installed.SoakingSince, installed.UnhealthySince = nil, nil; installed.Verified {
			return v1alpha1.PhaseDone, ""
		}
		return r.describeOffline()
	}
	if crash != "" || r.Health.Problem != "" {
		return r.waitOrFail(crash)
	}
	if installed.Verified {
		return r.markVerified()
	}
	var restarts int32
	for _, pod := range r.Health.Pods {
		restarts += pod.Restarts
	}
	if installed.SoakingSince == nil || restarts != installed.Restarts {
		installed.SoakingSince, installed.Restarts = roundUpToSecond(r.Now), restarts
	}
	// The deadline continues while the workloads keep failing briefly, but not through a long soak.
	if installed.UnhealthySince != nil && r.hasPassed(installed.SoakingSince.Add(unreadyGracePeriod)) {
		installed.UnhealthySince = nil
	}
	if end := installed.SoakingSince.Add(r.strategy.Soak.Duration); r.strategy.Soak.Duration > 0 && !r.hasPassed(end) {
		return v1alpha1.PhaseSoaking, "the workloads must stay healthy until " + end.UTC().Format(time.RFC3339)
	}
	return r.markVerified()
}

func (r *helmRelease) waitOrFail(crash string) (v1alpha1.Phase, string) {
	installed, deadline := r.installed, r.strategy.ProgressDeadline.Duration
	if installed.SoakingSince = nil; installed.UnhealthySince == nil {
		installed.UnhealthySince = roundUpToSecond(r.Now)
	}
	problem := r.Health.Problem
	if pod := lists.Find(r.Health.Pods, func(pod *ReleasePod) bool { return pod.Problem != "" && !pod.Terminating }); pod != nil {
		problem += fmt.Sprintf("; pod %s: %s", pod.Name, pod.Problem)
	}
	switch {
	case crash != "":
		return r.fail(crash)
	case r.hasPassed(installed.UnhealthySince.Add(deadline)):
		return r.fail(fmt.Sprintf("after %s, %s", deadline, problem))
	}
	return v1alpha1.PhaseProgressing, problem
}

// findCrashLoop ignores the pods that an upgrade may be about to replace, and those whose node has just returned.
func (r *helmRelease) findCrashLoop() string {
	for _, pod := range r.Health.Pods {
		isOld := !r.installed.Verified && pod.Created.Before(r.installed.StartedAt.Time)
		if !pod.CrashLooping || pod.Restarts < crashLoopRestarts || pod.Terminating || isOld ||
			(pod.Created.Before(pod.NodeReadySince) && !r.hasPassed(pod.NodeReadySince.Add(unreadyGracePeriod))) {
			continue
		}
		return fmt.Sprintf("pod %s is in a crash loop: %s", pod.Name, pod.Problem)
	}
	return ""
}

// fail marks an upgrade as failed until it is retried. Any other failure lasts only as long as its cause, because there is
// no earlier revision to return to.
func (r *helmRelease) fail(reason string) (v1alpha1.Phase, string) {
	s := r.status
	if r.installed.Revision == s.TargetRevision && r.installed.Values == s.TargetValues &&
		s.TargetRevision != s.StableRevision && s.TargetRevision != v1alpha1.NoRevision && s.StableRevision != v1alpha1.NoRevision {
		s.Failure, r.historyEntry(s.TargetRevision).Failed = reason, true
	}
	return v1alpha1.PhaseFailed, reason
}

// hasFailedUpgrade reports whether a target that has failed is still installed.
func (r *helmRelease) hasFailedUpgrade() bool {
	return r.status.Failure != "" && r.installed.Revision == r.status.TargetRevision
}

func (r *helmRelease) markVerified() (v1alpha1.Phase, string) {
	if !r.installed.Verified {
		r.setStable(r.installed.Revision)
	}
	r.installed.Verified, r.installed.SoakingSince, r.installed.UnhealthySince, r.installed.Restarts = true, nil, nil, 0
	return v1alpha1.PhaseDone, ""
}
