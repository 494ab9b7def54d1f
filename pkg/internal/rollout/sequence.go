package rollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

const (
	// turnPoll is how often to look again at a node that another daemon has claimed.
	turnPoll = time.Second
	// windowLead is how long before its window a move is due, so that daemons which share a window
	// keep their order when it opens.
	windowLead = time.Minute
)

// Claim is what a daemon asks of the others in its sequence on one node. A greater one asks more.
type Claim int8

const (
	// Unclaimed asks nothing.
	Unclaimed Claim = iota
	// Due means that a move will begin with nothing but time. It binds only later positions, so no
	// two daemons wait for each other.
	Due
	// Stuck means that a move is under way and will not end until someone mends the cause.
	Stuck
	// Busy means that a move is under way.
	Busy
)

// Turn is the greatest claim that binds a daemon on a node.
type Turn struct {
	Claim Claim
	// Daemon is the name of the one that makes the claim.
	Daemon string
}

// heldBy returns the claim that keeps a node from beginning a move.
func (s *subset) heldBy(n *node) Claim {
	claim := n.Turn.Claim
	switch {
	case claim == Unclaimed || s.vacant(n) || n.next.Move.UnderWay():
		return Unclaimed
	// The other daemon may be stuck for want of this very repair.
	case claim != Busy && (s.leavesFailedRevision(n) || s.broken(n)):
		return Unclaimed
	}
	s.passed(s.now.Add(turnPoll))
	return claim
}

func (t Turn) String() string {
	switch t.Claim {
	case Due:
		return t.Daemon + " moves first"
	case Stuck:
		return fmt.Sprintf("the daemon %s is stuck in mid-move here; mend it, or undo its rollout", t.Daemon)
	default:
		return t.Daemon + " is moving"
	}
}

// claim records the daemon's own claims, once the subset is planned.
func (s *subset) claim(c *subsetCounts) {
	if s.claims == nil {
		return
	}
	goesOn := []v1alpha1.Phase{v1alpha1.PhaseProgressing, v1alpha1.PhaseSoaking, v1alpha1.PhaseRollingBack, v1alpha1.PhaseWaitingForWindow}
	if slices.Contains(goesOn, s.status.Phase) {
		for _, n := range c.behind {
			if s.leavesFailedRevision(n) || (!s.awaitsRequest(n) && s.passed(s.opens.Add(-windowLead))) {
				s.claims[n.Name] = Due
			}
		}
	}
	for _, n := range s.nodes {
		switch {
		// A move that this plan begins stays due until the node shows it.
		case !n.State.Move.UnderWay():
		case n.next.Equal(n.State) && s.stuck(n):
			s.claims[n.Name] = Stuck
		default:
			s.claims[n.Name] = Busy
		}
	}
}

func (s *subset) stuck(n *node) bool {
	move := n.next.Move
	if s.status.TargetFailed() && !s.rollBack && move.To == s.target {
		return true
	}
	since := slices.MaxFunc([]time.Time{s.status.StartedAt.Time, n.Since, time.Unix(move.Since, 0)}, time.Time.Compare)
	return s.failure(n) != "" || s.passed(since.Add(s.deadline+s.minReady))
}
