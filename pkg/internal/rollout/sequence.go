package rollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

const (
	// otherDaemonPollInterval is how often to recheck a node that waits for another daemon's move.
	otherDaemonPollInterval = time.Second
	// windowLeadTime is how long before its window a move becomes pending, so that daemons which share a
	// window keep their order when it opens.
	windowLeadTime = time.Minute
)

// MoveStatus is the status of a daemon's move on one node, as the other daemons of its sequence see
// it. A sequence is a group of daemons that update each node one at a time, lowest position first.
// A greater value blocks the others in more cases.
type MoveStatus int8

const (
	// NoMove blocks no other daemon.
	NoMove MoveStatus = iota
	// MovePending means that a move will begin without user action. It blocks only the daemons with a higher position,
	// so two daemons never wait for each other.
	MovePending
	// MoveStuck means that a move has begun and will not finish until someone fixes the cause.
	MoveStuck
	// MoveActive means that a move has begun and is not stuck.
	MoveActive
)

// OtherDaemonMove is the move of another daemon of the sequence that blocks a node the most.
type OtherDaemonMove struct {
	Status MoveStatus
	// Daemon is the name of that other daemon.
	Daemon string
	// PoolRun is set instead if that run is active on the node, which blocks like an active move.
	PoolRun string
}

// blockingMove returns the status of the other daemon's move that prevents a move on a node, or NoMove.
func (s *subset) blockingMove(n *node) MoveStatus {
	otherStatus := n.OtherDaemonMove.Status
	switch {
	case otherStatus == NoMove || s.runsNoPod(n) || n.nextState.Move.InProgress():
		return NoMove
	// The other daemon may be stuck because it needs this repair.
	case otherStatus != MoveActive && (s.isRollingBack(n) || s.isBroken(n)):
		return NoMove
	}
	s.hasPassed(s.now.Add(otherDaemonPollInterval)) // Called only to schedule another plan for that time.
	return otherStatus
}

func (m OtherDaemonMove) String() string {
	if m.PoolRun != "" {
		return "the PoolRun " + m.PoolRun + " is active"
	}
	switch m.Status {
	case MovePending:
		return m.Daemon + " moves first"
	case MoveStuck:
		return fmt.Sprintf("the daemon %s is stuck in a move on this node; repair it, or undo its rollout", m.Daemon)
	default:
		return m.Daemon + " is moving"
	}
}

// recordMoveStatuses records this daemon's own moves, after the subset is planned.
func (s *subset) recordMoveStatuses(c *subsetCounts) {
	if s.moveStatuses == nil {
		return
	}
	activePhases := []v1alpha1.Phase{v1alpha1.PhaseProgressing, v1alpha1.PhaseSoaking, v1alpha1.PhaseRollingBack, v1alpha1.PhaseWaitingForWindow}
	// A PoolRollout starts all daemons of a pool at once, and a later daemon may see that first.
	if s.willStartInPoolWave() || slices.Contains(activePhases, s.status.Phase) {
		for _, n := range c.outdated {
			if s.isRollingBack(n) || (!s.awaitsUpdateRequest(n) && s.hasPassed(s.windowOpens.Add(-windowLeadTime))) {
				s.moveStatuses[n.Name] = MovePending
			}
		}
	}
	for _, n := range s.nodes {
		switch {
		// A move that this plan begins stays pending until the node's labels show it.
		case !n.State.Move.InProgress():
		case n.nextState.Equal(n.State) && s.isStuck(n):
			s.moveStatuses[n.Name] = MoveStuck
		default:
			s.moveStatuses[n.Name] = MoveActive
		}
	}
}

func (s *subset) isStuck(n *node) bool {
	move := n.nextState.Move
	if s.status.TargetFailed() && !s.rollBackOnFailure && move.To == s.target {
		return true
	}
	since := slices.MaxFunc([]time.Time{s.status.StartedAt.Time, n.ReadyChangedAt, time.Unix(move.Since, 0)}, time.Time.Compare)
	return s.failureReason(n) != "" || s.hasPassed(since.Add(s.progressDeadline+s.minReady))
}
