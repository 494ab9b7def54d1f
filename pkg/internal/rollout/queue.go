package rollout

import (
	"cmp"
	"slices"
)

// maxFailedPulls is how many nodes may fail to pull a revision that no node has moved to, before no
// more pulls are started. A wrong tag must not make every node send requests to the registry.
const maxFailedPulls = 10

// startFirstPods assigns the stable revision to new nodes. Only maxStarting limits how many start at once, because
// a new node may need the daemon to become ready.
func (s *subset) startFirstPods(c *subsetCounts) {
	limit := resolveIntOrPercent(s.maxStarting, c.Desired)
	for _, n := range c.newNodes {
		if c.starting >= limit {
			return
		}
		if len(n.Pods) == 0 {
			n.nextState = State{DaemonSets: []string{s.stable}}
			c.starting++
		}
	}
}

// queueCounts counts what beginMoves did with the outdated nodes.
type queueCounts struct {
	justBegun, pulling int32
	// The other nodes, by what they wait for. They are not counted if the wave is full or the subset is stopped.
	// awaitingLease nodes may be unreachable, and must renew their Lease or be marked offline. awaitingStart nodes wait
	// for maxStarting, or for an old pod to be gone.
	awaitingWindow, awaitingRequest, awaitingLease, awaitingOtherDaemon, awaitingBudget, awaitingCanary, awaitingStart int32
	// firstAwaitingOtherDaemon is one of the nodes that wait for another daemon, to show in status.
	firstAwaitingOtherDaemon *node
}

// isStopped reports whether no move may begin, in any wave.
func (s *subset) isStopped(c *subsetCounts) bool {
	if s.status.TargetFailed() && !s.rollBackOnFailure {
		return true
	}
	return s.invalidReason != "" || s.paused || s.awaitsPoolWave() || s.tooManyMovesToStableFailed(c)
}

// tooManyMovesToStableFailed reports whether too many of the nodes that are moving to the stable revision have failed. There is
// nothing to roll back to, so the subset is stopped only as long as those nodes fail.
func (s *subset) tooManyMovesToStableFailed(c *subsetCounts) bool {
	return s.target == s.stable && !s.UndoAdoption && c.failedMoves > resolveIntOrPercent(s.maxFailed, c.Desired)
}

// beginMoves starts moves on as many outdated nodes as the wave and the budget allow, and starts image
// pulls on the next ones.
func (s *subset) beginMoves(c *subsetCounts) queueCounts {
	s.dropUnusedPulls(c)
	var q queueCounts
	if s.isStopped(c) || s.awaitsApproval() || s.status.SoakingSince != nil {
		return q
	}
	size, surge := s.currentBudget(c)
	// starts is how many more nodes may start their first pod under maxStarting.
	remaining, freeBudget, starts := s.remainingInWave(c), size-c.usedBudget, resolveIntOrPercent(s.maxStarting, c.Desired)-c.starting
	// Pre-pull on enough nodes to fill the budget once more.
	pulls := size + max(freeBudget, 0)
	mayPull := c.begunMoves > 0 || c.failedPulls < maxFailedPulls
	hasCanary := c.canaries > 0

	for _, n := range s.sortByPriority(s.filterEligible(c.outdated, &q)) {
		if remaining <= 0 {
			break
		}
		noPod := s.runsNoPod(n)
		skipsBudget := noPod || n.nextState.Move.SkipsBudget || (!n.usesBudget() && s.isBroken(n))
		needsBudget := !skipsBudget && !n.usesBudget()
		canBeCanary := s.awaitsCanary() && s.revision(s.target).checkNodeFit(n).ok()
		switch {
		case (noPod && starts <= 0) || ((noPod || surge) && n.hasOldPods()):
			q.awaitingStart++
			continue
		case s.mustPull(n):
			destination := s.revision(s.destination()).Name
			if n.nextState.Pull.Revision != destination {
				if !mayPull || (needsBudget && pulls <= 0) {
					continue
				}
				n.nextState.Pull = Pull{Revision: destination, Since: s.now.Unix()}
			}
			pulls -= countIf(needsBudget)
			q.pulling++
			// Make this node the canary, although it is still pulling. If a healthy node pulled sooner and moved first, two
			// bad versions would break two nodes.
			hasCanary = hasCanary || (canBeCanary && (skipsBudget || s.runsFailedRevision(n)))
		case canBeCanary && hasCanary && (noPod || needsBudget):
			pulls -= countIf(needsBudget)
			q.awaitingCanary++
		case needsBudget && freeBudget <= 0:
			pulls--
			q.awaitingBudget++
		default:
			s.beginMove(n, surge, skipsBudget)
			freeBudget -= countIf(needsBudget)
			pulls -= countIf(needsBudget)
			starts -= countIf(noPod)
			q.justBegun++
			hasCanary = hasCanary || canBeCanary
		}
		remaining--
	}
	return q
}

// filterEligible returns the nodes that may begin a move now, and counts the others in q.
func (s *subset) filterEligible(outdated []*node, q *queueCounts) []*node {
	var nodes []*node
	for _, n := range outdated {
		switch rollback := s.isRollingBack(n); {
		case !rollback && s.awaitsUpdateRequest(n):
			q.awaitingRequest++
		case !rollback && !s.hasPassed(s.windowOpens):
			q.awaitingWindow++
		case !s.runsNoPod(n) && s.mayBeUnreachable(n):
			q.awaitingLease++
		case s.blockingMove(n) != NoMove:
			q.awaitingOtherDaemon++
			q.firstAwaitingOtherDaemon = cmp.Or(q.firstAwaitingOtherDaemon, n)
		default:
			nodes = append(nodes, n)
		}
	}
	return nodes
}

func (s *subset) awaitsUpdateRequest(n *node) bool {
	return s.onRequest && n.RequestedRevision != s.destination()
}

// sortByPriority puts first the nodes that have no healthy pod, then those whose pull is furthest.
func (s *subset) sortByPriority(nodes []*node) []*node {
	var ranks [5][]*node
	for _, n := range nodes {
		rank := 4
		switch pod := n.pod(n.activeDaemonSet()); {
		case n.nextState.Move.InProgress() || s.isBroken(n):
			rank = 0
		case pod == nil || !pod.Ready || s.runsFailedRevision(n):
			rank = 1
		case !s.mustPull(n):
			rank = 2
		case n.nextState.Pull.Revision != "":
			rank = 3
		}
		ranks[rank] = append(ranks[rank], n)
	}
	// A node on a third revision, from another pool or an abandoned rollout, moves before those on the stable one.
	for _, rank := range ranks {
		slices.SortStableFunc(rank, func(a, b *node) int {
			return cmp.Compare(countIf(s.activeRevision(a) == s.stable), countIf(s.activeRevision(b) == s.stable))
		})
	}
	return slices.Concat(ranks[:]...)
}

func (s *subset) isRollingBack(n *node) bool {
	return s.destination() == s.stable && s.runsFailedRevision(n)
}

func (s *subset) runsFailedRevision(n *node) bool {
	return slices.Contains(s.status.FailedRevisions, s.activeRevision(n))
}

// mayRemovePod reports whether the pod is removed from a node that the destination revision excludes.
func (s *subset) mayRemovePod(n *node) bool {
	return s.removeFromExcludedNodes || s.isRollingBack(n)
}

// mustPull reports whether a node is not yet known to have the destination revision's images.
func (s *subset) mustPull(n *node) bool {
	if !s.prePull {
		return false
	}
	destination := s.revision(s.destination())
	if pod := n.pullPod(destination.Name); pod != nil && pod.Pulled {
		return false
	}
	if pod := n.pod(n.activeDaemonSet()); pod != nil && pod.Pulled && destination.canStartWithImagesOf(s.Revisions[pod.Revision]) {
		return false
	}
	return !s.runsNoPod(n) && destination.checkNodeFit(n).ok()
}

// dropUnusedPulls cancels the pulls that no move will follow. A pull that fails stays, so that the
// kubelet keeps retrying and status keeps the reason.
func (s *subset) dropUnusedPulls(c *subsetCounts) {
	for _, n := range s.nodes {
		if n.nextState.Pull.Revision == "" {
			continue
		}
		destination := s.revision(s.destination())
		if s.isStopped(c) || !s.prePull || n.Offline || s.runsNoPod(n) || s.activeRevision(n) == s.destination() || !destination.checkNodeFit(n).ok() || n.nextState.Pull.Revision != destination.Name {
			n.nextState.Pull = Pull{}
		}
	}
}
