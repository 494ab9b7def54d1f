package rollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// subsetCounts groups a subset's nodes by the action that they need.
type subsetCounts struct {
	v1alpha1.Counts
	offlineNodes              []string
	blockedNodes, failedNodes []v1alpha1.NodeProblem

	// newNodes are online and wait for their first pod.
	newNodes []*node
	// outdated nodes are online, not on the destination revision, and not blocked.
	outdated []*node
	// soaking nodes have finished their move during this wave, and have not failed.
	soaking []*node

	// begunMoves counts the nodes that have begun their move to the destination revision. Each is finished, in progress or failed.
	begunMoves, finished, inProgress int32
	// firstInProgress is one of the nodes in progress, to show in status.
	firstInProgress *node
	// canaries have begun their move, have not failed, and can show whether the target's pod stays healthy.
	canaries int32
	// soakingUnavailable nodes are soaking and have no available pod.
	soakingUnavailable int32
	// movingToOtherRevision nodes are online and must first finish a move to another revision.
	movingToOtherRevision int32
	// usedBudget is how many nodes count against the budget.
	usedBudget int32
	// inPoolRun is how many of them do so because a PoolRun is active on them.
	inPoolRun int32
	// starting is how many nodes count against maxStarting.
	starting int32
	// failedMoves are the failed nodes that never finished their move.
	failedMoves int32
	// failedPulls are the nodes that are blocked by a missing image.
	failedPulls int32
}

func (s *subset) count() *subsetCounts {
	c := &subsetCounts{}
	for _, n := range s.nodes {
		if s.runsNoPod(n) {
			s.countNodeWithoutPod(c, n)
		} else {
			s.countNodeWithPod(c, n)
		}
	}
	return c
}

func (s *subset) countNodeWithoutPod(c *subsetCounts, n *node) {
	fitsStable := s.revision(s.stable).checkNodeFit(n).ok()
	switch {
	case fitsStable && s.isRollingOut() && s.removeFromExcludedNodes && s.revision(s.target).checkNodeFit(n).excluded:
		// The target does not select this node (onExcluded: Remove), so without a pod it is already updated.
		c.Updated++
		c.begunMoves++
		c.finished++
	case !fitsStable && (!s.isRollingOut() || !s.revision(s.target).checkNodeFit(n).ok()):
		return // No revision of this subset should run on the node.
	case n.Offline:
		c.addOfflineBehind(n)
	case fitsStable:
		c.newNodes = append(c.newNodes, n)
	default:
		c.outdated = append(c.outdated, n)
	}
	c.Desired++
	c.Offline += countIf(n.Offline)
}

func (s *subset) countNodeWithPod(c *subsetCounts, n *node) {
	move := n.nextState.Move
	c.Desired++
	c.Offline += countIf(n.Offline)
	c.Moving += countIf(move.InProgress())
	c.usedBudget += countIf(n.usesBudget() || n.OtherDaemonMove.PoolRun != "")
	c.inPoolRun += countIf(n.OtherDaemonMove.PoolRun != "")
	c.starting += countIf(s.startsFirstPod(n))
	c.Available += countIf(slices.ContainsFunc(n.Pods, func(pod Pod) bool { return s.isAvailable(n, &pod) }))
	c.Updated += countIf(slices.ContainsFunc(n.Pods, func(pod Pod) bool {
		return !pod.Terminating && (pod.Revision == s.target || pod.DaemonSet == s.target)
	}))

	switch {
	case s.activeRevision(n) == s.destination():
		s.countBegunMove(c, n)
	case n.Offline:
		c.addOfflineBehind(n)
	case len(n.nextState.DaemonSets) != 1:
		c.movingToOtherRevision++
	default:
		reason, pulling := s.blockedReason(n)
		if reason == "" && n.OtherDaemonMove.Status == MoveStuck && s.blockingMove(n) == MoveStuck {
			reason = n.OtherDaemonMove.String()
		}
		if reason == "" {
			c.outdated = append(c.outdated, n)
			return
		}
		c.Blocked++
		c.failedPulls += countIf(pulling)
		c.blockedNodes = appendLimited(c.blockedNodes, v1alpha1.NodeProblem{Name: n.Name, Reason: reason})
	}
}

func (s *subset) countBegunMove(c *subsetCounts, n *node) {
	move := n.nextState.Move
	available := s.isAvailable(n, n.pod(n.activeDaemonSet()))
	c.begunMoves++
	// While a revision is not yet stable, a pod of that revision that stops working counts against the budget.
	c.usedBudget += countIf(s.isRollingOut() && !move.InProgress() && !n.Offline && !available)

	if reason := s.failureReason(n); reason != "" {
		c.Failed++
		c.failedMoves += countIf(move.InProgress())
		c.failedNodes = appendLimited(c.failedNodes, v1alpha1.NodeProblem{Name: n.Name, Reason: reason})
		return
	}
	// An empty stage means that the node is neither moving nor soaking.
	c.canaries += countIf(n.activeDaemonSet() != AdoptedDaemonSet && move.Stage != Removing && (move.Stage != "" || !n.Offline))
	if move.Stage == Soaking {
		c.soaking = append(c.soaking, n)
		c.soakingUnavailable += countIf(!available)
	}
	if (available && !move.InProgress()) || (n.Offline && move.Stage == "") {
		c.finished++
		return
	}
	if c.inProgress++; c.firstInProgress == nil {
		c.firstInProgress = n
	}
}

// addOfflineBehind counts a node that is offline and still has to move to the destination revision.
func (c *subsetCounts) addOfflineBehind(n *node) {
	c.OfflineBehind++
	c.offlineNodes = appendLimited(c.offlineNodes, n.Name)
}

// startsFirstPod reports whether a node counts against maxStarting, the limit on nodes that start their first pod
// at the same time. A recreated pod cannot be distinguished from a first one, so it also counts. A pod that never
// starts stops counting at the deadline.
func (s *subset) startsFirstPod(n *node) bool {
	if n.Offline || n.usesBudget() {
		return false
	}
	pod := n.pod(n.activeDaemonSet())
	return pod == nil || (!s.isAvailable(n, pod) && !s.hasPassed(pod.Created.Add(s.progressDeadline)))
}

// blockedReason returns why the destination's pod could not start on a node, and whether an image pull
// is the cause.
func (s *subset) blockedReason(n *node) (reason string, pulling bool) {
	if s.invalidReason != "" {
		return "", false
	}
	destination := s.revision(s.destination())
	switch f := destination.checkNodeFit(n); {
	case f.excluded && s.mayRemovePod(n):
		return "", false
	case f.excluded:
		return f.reason + "; to stop its old pod, set strategy.onExcluded to Remove", false
	case !f.ok():
		return f.reason, false
	}

	if n.nextState.Pull.Revision != destination.Name || !s.mustPull(n) {
		return "", false
	}
	pod := n.pullPod(destination.Name)
	switch {
	case pod != nil && pod.PullFailed:
		return pod.Problem, true
	case !s.hasPassed(time.Unix(n.nextState.Pull.Since, 0).Add(s.progressDeadline)):
		return "", false
	case pod == nil:
		return fmt.Sprintf("after %s, no pod was created to pull the images; see the events of the DaemonSet that pulls them", s.progressDeadline), true
	default:
		return fmt.Sprintf("after %s, pod %s has not pulled the images", s.progressDeadline, pod.Name), true
	}
}

func countIf(condition bool) int32 {
	if condition {
		return 1
	}
	return 0
}

// appendLimited appends to a list of nodes for status, unless it is full.
func appendLimited[T any](items []T, item T) []T {
	if len(items) >= v1alpha1.MaxListedNodes {
		return items
	}
	return append(items, item)
}
