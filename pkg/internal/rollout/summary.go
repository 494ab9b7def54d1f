package rollout

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// summarize returns a daemon's status, given those of all its subsets, and separates the statuses of listed pools.
func summarize(daemon *v1alpha1.UnitedDaemonSet, subsets []v1alpha1.SubsetStatus, now time.Time) (status v1alpha1.UnitedDaemonSetStatus, listedPools []v1alpha1.SubsetStatus) {
	bySeverity := []v1alpha1.Phase{
		v1alpha1.PhaseInvalid, v1alpha1.PhaseFailed, v1alpha1.PhaseRollingBack, v1alpha1.PhaseRolledBack, v1alpha1.PhaseBlocked,
		v1alpha1.PhaseWaitingForApproval, v1alpha1.PhaseProgressing, v1alpha1.PhaseSoaking, v1alpha1.PhasePaused,
		v1alpha1.PhaseWaitingForWindow, v1alpha1.PhaseWaitingForRequest, v1alpha1.PhaseWaitingForPoolWave, v1alpha1.PhaseOnlyOfflineLeft, v1alpha1.PhaseDone,
	}
	worst := slices.MinFunc(subsets, func(a, b v1alpha1.SubsetStatus) int {
		return slices.Index(bySeverity, a.Phase) - slices.Index(bySeverity, b.Phase)
	})
	status = v1alpha1.UnitedDaemonSetStatus{
		ObservedGeneration: daemon.Generation,
		Phase:              worst.Phase,
		Conditions:         slices.Clone(daemon.Status.Conditions),
	}
	for _, subset := range subsets {
		if _, listed := v1alpha1.ListedPoolOf(subset.Name); listed {
			listedPools = append(listedPools, subset)
		} else {
			status.Subsets = append(status.Subsets, subset)
		}
		status.Desired += subset.Desired
		status.Updated += subset.Updated
		status.Available += subset.Available
		status.Moving += subset.Moving
		status.Offline += subset.Offline
		status.OfflineBehind += subset.OfflineBehind
		status.Blocked += subset.Blocked
		status.Failed += subset.Failed
	}

	message := fmt.Sprintf("subset %s: %s", worst.Name, worst.Message)
	if worst.Phase == v1alpha1.PhaseDone {
		message = "every subset runs its target revision"
	}
	status.ListedPools = new(int32(len(listedPools)))
	setConditions(&status.Conditions, worst.Phase, message, daemon.Generation, now)
	return status, listedPools
}

// setConditions sets the conditions that kstatus defines.
func setConditions(conditions *[]metav1.Condition, phase v1alpha1.Phase, message string, generation int64, now time.Time) {
	set := func(kind string, isTrue bool) {
		condition := metav1.Condition{
			Type: kind, Status: metav1.ConditionFalse, Reason: string(phase), Message: message,
			ObservedGeneration: generation, LastTransitionTime: metav1.NewTime(now.Truncate(time.Second)),
		}
		if isTrue {
			condition.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(conditions, condition)
	}
	set(v1alpha1.ConditionReady, phase.Complete())
	set(v1alpha1.ConditionReconciling, !phase.Complete() && !phase.Stalled())
	set(v1alpha1.ConditionStalled, phase.Stalled())
}

// PlanInvalid returns the statuses of a daemon that cannot be planned. It keeps each subset's rollout state. Of the
// input, it reads only Daemon and ListedPools.
func PlanInvalid(in Input, reason string, now time.Time) (result Result) {
	subsets := slices.Clone(in.Daemon.Status.Subsets)
	if len(subsets) == 0 {
		subsets = []v1alpha1.SubsetStatus{{Name: v1alpha1.DefaultSubset}}
	}
	for _, status := range in.ListedPools {
		subsets = append(subsets, *status)
	}
	for i := range subsets {
		subsets[i].Phase, subsets[i].Message = v1alpha1.PhaseInvalid, reason
	}
	result.Status, result.ListedPools = summarize(in.Daemon, subsets, now)
	return result
}
