package rollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// subsetCounts sorts a subset's nodes by what the plan has to do about them.
type subsetCounts struct {
	v1alpha1.Counts
	offlineNodes              []string
	blockedNodes, failedNodes []v1alpha1.NodeProblem

	// newcomers are online and wait for their first pod.
	newcomers []*node
	// behind are online, not at the goal, and not blocked.
	behind []*node
	// watched have arrived during this wave, and have not failed.
	watched []*node

	// admitted have set out for the goal. Each has arrived, is arriving or has failed.
	admitted, arrived, arriving int32
	// firstArriving is one of the arriving nodes, to name in status.
	firstArriving *node
	// canaries are admitted, have not failed, and can show whether the target's pod stays up.
	canaries int32
	// unsteady are watched and have no available pod.
	unsteady int32
	// straying are online and have to finish a move to somewhere else first.
	straying int32
	// busy use up the budget.
	busy int32
	// starting use up maxStarting.
	starting int32
	// failedMoves are the failed nodes that never finished their move.
	failedMoves int32
	// failedPulls are the blocked nodes that lack an image.
	failedPulls int32
}

func (s *subset) count() *subsetCounts {
	c := &subsetCounts{}
	for _, n := range s.nodes {
		if s.vacant(n) {
			s.countVacant(c, n)
		} else {
			s.countOccupied(c, n)
		}
	}
	return c
}

func (s *subset) countVacant(c *subsetCounts, n *node) {
	fitsStable := s.revision(s.stable).fit(n).ok()
	switch {
	case fitsStable && s.rolling() && s.removeExcluded && s.revision(s.target).fit(n).excluded:
		c.Updated++
		c.admitted++
		c.arrived++
	case !fitsStable && (!s.rolling() || !s.revision(s.target).fit(n).ok()):
		return
	case n.Offline:
		c.addOfflineBehind(n)
	case fitsStable:
		c.newcomers = append(c.newcomers, n)
	default:
		c.behind = append(c.behind, n)
	}
	c.Desired++
	c.Offline += one(n.Offline)
}

func (s *subset) countOccupied(c *subsetCounts, n *node) {
	move := n.next.Move
	c.Desired++
	c.Offline += one(n.Offline)
	c.Moving += one(move.UnderWay())
	c.busy += one(n.holdsSlot())
	c.starting += one(s.startsFirstPod(n))
	c.Available += one(slices.ContainsFunc(n.Pods, func(pod Pod) bool { return s.available(n, &pod) }))
	c.Updated += one(slices.ContainsFunc(n.Pods, func(pod Pod) bool {
		return !pod.Terminating && (pod.Revision == s.target || pod.Place == s.target)
	}))

	switch {
	case s.running(n) == s.goal():
		s.countAdmitted(c, n)
	case n.Offline:
		c.addOfflineBehind(n)
	case len(n.next.Holds) != 1:
		c.straying++
	default:
		reason, pulling := s.obstacle(n)
		if reason == "" && n.Turn.Claim == Stuck && s.heldBy(n) == Stuck {
			reason = n.Turn.String()
		}
		if reason == "" {
			c.behind = append(c.behind, n)
			return
		}
		c.Blocked++
		c.failedPulls += one(pulling)
		c.blockedNodes = list(c.blockedNodes, v1alpha1.NodeProblem{Name: n.Name, Reason: reason})
	}
}

func (s *subset) countAdmitted(c *subsetCounts, n *node) {
	move := n.next.Move
	available := s.available(n, n.pod(n.place()))
	c.admitted++
	// While a revision is on trial, a pod of it that stops working is put down to the move.
	c.busy += one(s.rolling() && !move.UnderWay() && !n.Offline && !available)

	if reason := s.failure(n); reason != "" {
		c.Failed++
		c.failedMoves += one(move.UnderWay())
		c.failedNodes = list(c.failedNodes, v1alpha1.NodeProblem{Name: n.Name, Reason: reason})
		return
	}
	c.canaries += one(n.place() != Origin && move.Stage != Leaving && (move.Stage != "" || !n.Offline))
	if move.Stage == Watched {
		c.watched = append(c.watched, n)
		c.unsteady += one(!available)
	}
	if (available && !move.UnderWay()) || (n.Offline && move.Stage == "") {
		c.arrived++
		return
	}
	if c.arriving++; c.firstArriving == nil {
		c.firstArriving = n
	}
}

func (c *subsetCounts) addOfflineBehind(n *node) {
	c.OfflineBehind++
	c.offlineNodes = list(c.offlineNodes, n.Name)
}

// startsFirstPod reports whether a node uses up maxStarting. A pod that is recreated cannot be told
// from a first one, and counts too. One that never starts stops counting at the deadline.
func (s *subset) startsFirstPod(n *node) bool {
	if n.Offline || n.holdsSlot() {
		return false
	}
	pod := n.pod(n.place())
	return pod == nil || (!s.available(n, pod) && !s.passed(pod.Created.Add(s.deadline)))
}

// obstacle returns why the goal's pod could not start on a node, and whether an image is the cause.
func (s *subset) obstacle(n *node) (reason string, pulling bool) {
	if s.problem != "" {
		return "", false
	}
	goal := s.revision(s.goal())
	switch f := goal.fit(n); {
	case f.excluded && s.mayRemove(n):
		return "", false
	case f.excluded:
		return f.obstacle + "; to stop its old pod, set strategy.onExcluded to Remove", false
	case !f.ok():
		return f.obstacle, false
	}

	if n.next.Pull.Revision != goal.Name || !s.mustPull(n) {
		return "", false
	}
	pod := n.pullPod(goal.Name)
	switch {
	case pod != nil && pod.PullFailed:
		return pod.Problem, true
	case !s.passed(time.Unix(n.next.Pull.Since, 0).Add(s.deadline)):
		return "", false
	case pod == nil:
		return fmt.Sprintf("after %s, no pod was created to pull the images; see the events of the DaemonSet that pulls them", s.deadline), true
	default:
		return fmt.Sprintf("after %s, pod %s has not pulled the images", s.deadline, pod.Name), true
	}
}

func one(condition bool) int32 {
	if condition {
		return 1
	}
	return 0
}

// list appends to a list of nodes for status, unless it is full.
func list[T any](items []T, item T) []T {
	if len(items) >= v1alpha1.MaxListedNodes {
		return items
	}
	return append(items, item)
}
