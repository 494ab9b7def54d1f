package rollout

import (
	"fmt"
	"time"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// This file has the effects of a PoolRollout on one subset. poolwaves.go plans the PoolRollout itself.

// poolRolloutCreationTime is how long after changing the daemons a client may take to create their PoolRollout.
const poolRolloutCreationTime = 5 * time.Minute

// hasPoolStarted reports whether the subset's PoolRollout exists and has started its pool.
func (s *subset) hasPoolStarted() bool {
	poolRollout := s.PoolRollouts[s.poolRollout]
	return poolRollout != nil && (poolRollout.Status.InLastWave() || s.startedPools[s.poolRollout].Has(s.pool))
}

func (s *subset) hasPoolRolloutFailed() bool {
	poolRollout := s.PoolRollouts[s.poolRollout]
	return poolRollout != nil && poolRollout.Status.FailedAt != nil
}

// awaitsPoolWave reports whether a PoolRollout stops nodes from moving to the target. Unlike a pause, it never stops a
// move to the stable revision.
func (s *subset) awaitsPoolWave() bool {
	progress := s.status.PoolRollout
	return s.poolRollout != "" && s.isRollingOut() && !progress.Finished && !progress.RolledBack && (!s.hasPoolStarted() || s.hasPoolRolloutFailed())
}

// willStartInPoolWave reports whether the subset waits for a PoolRollout that needs no user action to start it.
func (s *subset) willStartInPoolWave() bool {
	if s.status.Phase != v1alpha1.PhaseWaitingForPoolWave || s.hasPoolRolloutFailed() {
		return false
	}
	return s.PoolRollouts[s.poolRollout] != nil || !s.hasPassed(s.status.StartedAt.Add(poolRolloutCreationTime))
}

// revisionUntilPoolStarts returns the stable revision for a new subset without pods, if it must wait for a
// PoolRollout. Otherwise the first node to join an empty pool would get the untested target.
func (s *subset) revisionUntilPoolStarts() string {
	if s.poolRollout == "" {
		return ""
	}
	if status := s.findStatus(v1alpha1.DefaultSubset); status != nil && s.revision(status.StableRevision) != nil {
		return status.StableRevision
	}
	return s.TargetRevisions[v1alpha1.DefaultSubset].Revision
}

func (s *subset) recordPoolRolloutFinished() {
	if progress := &s.status.PoolRollout; s.poolRollout != "" && s.invalidReason == "" && !progress.RolledBack && s.stable == s.target {
		progress.Finished = true
	}
}

// isRolledBackByPoolRollout reports whether the revision from before the PoolRollout replaces the spec's as the target.
// That lasts until the subset no longer names the PoolRollout, so deleting a failed one does not repeat the update.
func (s *subset) isRolledBackByPoolRollout() bool {
	progress := s.status.PoolRollout
	if s.revision(progress.PreviousRevision) == nil || progress.PreviousRevision == s.specRevision {
		return false
	}
	// A pool that was skipped as offline may have returned, and moved a node, just before.
	isAffected := s.hasPoolStarted() || s.status.Updated > 0
	return progress.RolledBack || (isAffected && s.hasPoolRolloutFailed() && s.PoolRollouts[s.poolRollout].Spec.OnFailure == v1alpha1.FailureRollback)
}

// withPoolRollback returns the phase and message to report, given those that describe the move to the target.
func (s *subset) withPoolRollback(phase v1alpha1.Phase, message string) (v1alpha1.Phase, string) {
	if !s.status.PoolRollout.RolledBack {
		return phase, message
	}
	return rollbackPhase(phase), fmt.Sprintf("the PoolRollout %s failed, so the target is %s again: %s", s.poolRollout, s.status.TargetVersion, message)
}

// rollbackPhase returns the phase of a rollback, given that of the move to its revision.
func rollbackPhase(phase v1alpha1.Phase) v1alpha1.Phase {
	switch {
	case phase.Complete():
		return v1alpha1.PhaseRolledBack
	case phase == v1alpha1.PhaseProgressing || phase == v1alpha1.PhaseSoaking:
		return v1alpha1.PhaseRollingBack
	}
	return phase
}
