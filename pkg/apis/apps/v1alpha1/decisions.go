package v1alpha1

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Approve edits the spec to approve the wave that a subset is waiting for. The caller then updates the
// object. The approval applies only to the revision and attempt in status.
func (u *UnitedDaemonSet) Approve(subset string) error {
	status, err := u.currentStatus(subset)
	if err != nil {
		return err
	}
	if status.Phase != PhaseWaitingForApproval {
		return fmt.Errorf("subset %s of %s is not waiting for approval: its phase is %s", subset, u.Name, status.Phase)
	}
	others := slices.DeleteFunc(u.Spec.Approvals, func(a Approval) bool {
		return a.Subset == subset || u.isRemoved(a.Subset)
	})
	u.Spec.Approvals = slices.Concat(others, []Approval{{RolloutReference: status.Rollout(), Wave: status.Wave}})
	return nil
}

// Retry edits the spec so that a subset retries its failed target revision from the first wave. The
// caller then updates the object.
func (u *UnitedDaemonSet) Retry(subset string) error {
	status, err := u.currentStatus(subset)
	if err != nil {
		return err
	}
	if !status.TargetFailed() {
		return fmt.Errorf("subset %s of %s has no failed rollout to retry: its phase is %s", subset, u.Name, status.Phase)
	}
	others := slices.DeleteFunc(u.Spec.Retries, func(r RolloutReference) bool {
		return r.Subset == subset || u.isRemoved(r.Subset)
	})
	u.Spec.Retries = slices.Concat(others, []RolloutReference{status.Rollout()})
	return nil
}

// Request annotates a node so that, under the strategy OnRequest, it moves to its subset's current
// target revision, and not to a later one. The caller then patches the node. It returns that subset's
// status. pools is needed only for subsets with a poolSelector.
func (u *UnitedDaemonSet) Request(node metav1.Object, pools PoolLabels) (*SubsetStatus, error) {
	subset, err := u.Spec.SubsetOf(node, pools)
	if err != nil {
		return nil, err
	}
	status, err := u.currentStatus(subset)
	if err != nil {
		return nil, err
	}
	annotations := node.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[RequestAnnotationPrefix+u.ID()] = status.TargetRevision
	node.SetAnnotations(annotations)
	return status, nil
}

// isRemoved reports whether a subset no longer exists. It cannot tell for a listed pool, whose status may not be loaded.
func (u *UnitedDaemonSet) isRemoved(subset string) bool {
	_, listed := ListedPoolOf(subset)
	return !listed && u.Status.Subset(subset) == nil
}

func (u *UnitedDaemonSet) currentStatus(subset string) (*SubsetStatus, error) {
	if u.Status.ObservedGeneration != u.Generation {
		return nil, fmt.Errorf("the controller has not yet observed the latest spec of %s; try again", u.Name)
	}
	status := u.Status.Subset(subset)
	if status == nil {
		return nil, fmt.Errorf("%s has no subset %s", u.Name, subset)
	}
	return status, nil
}

// Rollout returns a reference to the subset's current attempt. Each new target revision and each retry is one attempt.
func (s *SubsetStatus) Rollout() RolloutReference {
	return RolloutReference{Subset: s.Name, Revision: s.TargetRevision, Attempt: s.Attempt}
}

// TargetFailed reports whether the target revision has failed, and needs [UnitedDaemonSet.Retry].
func (s *SubsetStatus) TargetFailed() bool {
	return slices.Contains(s.FailedRevisions, s.TargetRevision)
}
