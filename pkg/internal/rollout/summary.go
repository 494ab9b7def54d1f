package rollout

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// summarize returns a daemon's status, given those of its subsets.
func summarize(daemon *v1alpha1.UnitedDaemonSet, subsets []v1alpha1.SubsetStatus, now time.Time) v1alpha1.UnitedDaemonSetStatus {
	bySeverity := []v1alpha1.Phase{
		v1alpha1.PhaseInvalid, v1alpha1.PhaseFailed, v1alpha1.PhaseRollingBack, v1alpha1.PhaseRolledBack, v1alpha1.PhaseBlocked,
		v1alpha1.PhaseWaitingForApproval, v1alpha1.PhaseProgressing, v1alpha1.PhaseSoaking, v1alpha1.PhasePaused,
		v1alpha1.PhaseWaitingForWindow, v1alpha1.PhaseWaitingForRequest, v1alpha1.PhaseOnlyOfflineLeft, v1alpha1.PhaseDone,
	}
	worst := slices.MinFunc(subsets, func(a, b v1alpha1.SubsetStatus) int {
		return slices.Index(bySeverity, a.Phase) - slices.Index(bySeverity, b.Phase)
	})
	status := v1alpha1.UnitedDaemonSetStatus{
		ObservedGeneration: daemon.Generation,
		Phase:              worst.Phase,
		Subsets:            subsets,
		Conditions:         slices.Clone(daemon.Status.Conditions),
	}
	for _, subset := range subsets {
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
	set := func(kind string, isTrue bool) {
		condition := metav1.Condition{
			Type: kind, Status: metav1.ConditionFalse, Reason: string(worst.Phase), Message: message,
			ObservedGeneration: daemon.Generation, LastTransitionTime: metav1.NewTime(now.Truncate(time.Second)),
		}
		if isTrue {
			condition.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	set(v1alpha1.ConditionReady, worst.Phase.Complete())
	set(v1alpha1.ConditionReconciling, !worst.Phase.Complete() && !worst.Phase.Stalled())
	set(v1alpha1.ConditionStalled, worst.Phase.Stalled())
	return status
}

// InvalidStatus returns the status of a daemon that cannot be planned. It keeps each subset's rollout state.
func InvalidStatus(daemon *v1alpha1.UnitedDaemonSet, reason string, now time.Time) v1alpha1.UnitedDaemonSetStatus {
	subsets := slices.Clone(daemon.Status.Subsets)
	if len(subsets) == 0 {
		subsets = []v1alpha1.SubsetStatus{{Name: v1alpha1.DefaultSubset}}
	}
	for i := range subsets {
		subsets[i].Phase, subsets[i].Message = v1alpha1.PhaseInvalid, reason
	}
	return summarize(daemon, subsets, now)
}
