package rollout

import (
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// Pool is one pool of a PoolRollout.
type Pool struct {
	Name string
	// Daemons are the daemons and applications that name the PoolRollout for this pool. There is at least one.
	Daemons []PoolComponent
}

// PoolComponent is one daemon or application in one pool.
type PoolComponent struct {
	Name string
	// Status is nil until the subset has been planned as part of the PoolRollout.
	Status *v1alpha1.SubsetStatus
}

// poolCondition is the state of a daemon's rollout in a pool. The greatest of its daemons' conditions is the pool's.
type poolCondition int8

const (
	// poolEmpty: no node needs a pod.
	poolEmpty poolCondition = iota
	// poolUpdated: every online node has a working pod of the target.
	poolUpdated
	// poolWaiting: the rollout has not started, is paused, or waits for its window, an approval or a request.
	poolWaiting
	poolBlocked
	// poolOffline: every node that needs a pod is offline, and none is in a move.
	poolOffline
	poolMoving
	poolFailed
	poolWithoutStatus
)

// poolState summarizes the statuses of a pool's daemons.
type poolState struct {
	name      string
	condition poolCondition
	// reason is the status message of the daemon that determines the condition.
	reason string
	// daemons are those that need a pod in the pool.
	daemons []string
	// hasNewPods is whether any node has begun to move to a new revision, and finished whether all have become stable.
	hasNewPods, finished bool
}

// newPoolState summarizes a pool. isRemoving is set if the PoolRollout stops its daemons and applications
// (spec.removal), and has started this pool.
func newPoolState(pool Pool, isRemoving bool) *poolState {
	state := &poolState{name: pool.Name, finished: true}
	for _, daemon := range pool.Daemons {
		status := daemon.Status
		if status == nil {
			return &poolState{name: pool.Name, condition: poolWithoutStatus}
		}
		progress, condition := status.PoolRollout, conditionOf(status)
		// No online node needs a pod any more, but the pool has to stay in its wave for the soak.
		isRemoved := isRemoving && progress.Finished && !progress.RolledBack && status.TargetRevision != progress.PreviousRevision
		if isRemoved && (condition == poolEmpty || condition == poolOffline) {
			condition = poolUpdated
		}
		if condition > state.condition {
			state.condition, state.reason = condition, daemon.Name+": "+status.Message
		}
		if status.Desired > 0 || isRemoved {
			state.daemons = append(state.daemons, daemon.Name)
		}
		state.hasNewPods = state.hasNewPods || (status.Updated+status.Moving > 0 && status.TargetRevision != progress.PreviousRevision)
		state.finished = state.finished && (condition == poolEmpty || (progress.Finished && !progress.RolledBack))
	}
	return state
}

func conditionOf(status *v1alpha1.SubsetStatus) poolCondition {
	switch phase := status.Phase; {
	case phase == v1alpha1.PhaseInvalid: // It continues once the spec is fixed, and until then its nodes may be unknown.
		return poolBlocked
	case status.Desired == 0:
		return poolEmpty
	case phase == v1alpha1.PhaseRollingBack || (phase.Stalled() && phase != v1alpha1.PhaseBlocked):
		return poolFailed
	case phase == v1alpha1.PhaseProgressing || phase == v1alpha1.PhaseSoaking:
		return poolMoving
	case status.Offline == status.Desired:
		return poolOffline
	case phase == v1alpha1.PhaseBlocked:
		return poolBlocked
	case phase.Complete():
		return poolUpdated
	}
	return poolWaiting
}

// isSkipped reports whether the pool can show nothing about the new revisions, and has not been exposed to them.
func (p *poolState) isSkipped() bool {
	return p.condition == poolEmpty || (p.condition == poolOffline && !p.hasNewPods)
}

// describePools returns a text such as "2 pools failed, such as north (agent: …)". pools is not empty.
func describePools(pools []*poolState, what string) string {
	return fmt.Sprintf("%s %s, such as %s (%s)", formatPoolCount(len(pools)), what, pools[0].name, pools[0].reason)
}

func formatPoolCount(count int) string {
	if count == 1 {
		return "1 pool"
	}
	return fmt.Sprintf("%d pools", count)
}
