package rollout

import (
	"cmp"
	"slices"
)

// maxBlindPulls is how many nodes may fail to pull a revision that no node has pulled, before no
// more are asked to. A wrong tag must not set a whole fleet on the registry.
const maxBlindPulls = 10

// giveFirstPods puts newcomers on the stable revision. Nothing but maxStarting holds them back:
// the daemon may be what they need to become ready.
func (s *subset) giveFirstPods(c *subsetCounts) {
	limit := scale(s.maxStarting, c.Desired)
	for _, n := range c.newcomers {
		if c.starting >= limit {
			return
		}
		if len(n.Pods) == 0 {
			n.next = State{Holds: []string{s.stable}}
			c.starting++
		}
	}
}

// queue says what became of the nodes that are behind.
type queue struct {
	departed, pulling int32
	// Why the others wait, unless the wave is full or the subset is stopped.
	forWindow, forRequest, forLease, forTurn, forBudget, forCanary, forNode int32
	// firstForTurn is one of those that wait for another daemon, to name in status.
	firstForTurn *node
}

// stopped reports whether no move may begin, whatever the wave.
func (s *subset) stopped(c *subsetCounts) bool {
	if s.status.TargetFailed() && !s.rollBack {
		return true
	}
	return s.problem != "" || s.paused || s.failsOnStable(c)
}

// failsOnStable reports whether too many of the nodes that are catching up with the stable
// revision have failed. There is nothing to go back to, so this lasts only while they do.
func (s *subset) failsOnStable(c *subsetCounts) bool {
	return s.target == s.stable && !s.HandBack && c.failedMoves > scale(s.maxFailed, c.Desired)
}

// beginMoves sends off as many of the nodes that are behind as wave and budget allow, and has the
// next ones pull their images.
func (s *subset) beginMoves(c *subsetCounts) queue {
	s.dropUnusedPulls(c)
	var q queue
	if s.stopped(c) || s.awaitsApproval() || s.status.SoakingSince != nil {
		return q
	}
	size, surge := s.currentBudget(c)
	room, slots, starts := s.room(c), size-c.busy, scale(s.maxStarting, c.Desired)-c.starting
	// Enough nodes pull ahead to fill the budget once more.
	pulls := size + max(slots, 0)
	mayPull := c.admitted > 0 || c.failedPulls < maxBlindPulls
	hasCanary := c.canaries > 0

	for _, n := range s.inOrder(s.permitted(c.behind, &q)) {
		if room <= 0 {
			break
		}
		vacant := s.vacant(n)
		free := vacant || n.next.Move.Free || (!n.holdsSlot() && s.broken(n))
		needsSlot := !free && !n.holdsSlot()
		tries := s.awaitsCanary() && s.revision(s.target).fit(n).ok()
		switch {
		case (vacant && starts <= 0) || ((vacant || surge) && n.hasLeftovers()):
			q.forNode++
			continue
		case s.mustPull(n):
			goal := s.revision(s.goal()).Name
			if n.next.Pull.Revision != goal {
				if !mayPull || (needsSlot && pulls <= 0) {
					continue
				}
				n.next.Pull = Pull{Revision: goal, Since: s.now.Unix()}
			}
			pulls -= one(needsSlot)
			q.pulling++
			// If a healthy node pulled sooner and went first, two bad versions would cost two nodes.
			hasCanary = hasCanary || (tries && (free || s.runsFailedRevision(n)))
		case tries && hasCanary && (vacant || needsSlot):
			pulls -= one(needsSlot)
			q.forCanary++
		case needsSlot && slots <= 0:
			pulls--
			q.forBudget++
		default:
			s.depart(n, surge, free)
			slots -= one(needsSlot)
			pulls -= one(needsSlot)
			starts -= one(vacant)
			q.departed++
			hasCanary = hasCanary || tries
		}
		room--
	}
	return q
}

// permitted returns the nodes that may begin a move now, and counts the others in q.
func (s *subset) permitted(behind []*node, q *queue) []*node {
	var nodes []*node
	for _, n := range behind {
		switch rollback := s.leavesFailedRevision(n); {
		case !rollback && s.awaitsRequest(n):
			q.forRequest++
		case !rollback && !s.passed(s.opens):
			q.forWindow++
		case !s.vacant(n) && s.silent(n):
			q.forLease++
		case s.heldBy(n) != Unclaimed:
			q.forTurn++
			q.firstForTurn = cmp.Or(q.firstForTurn, n)
		default:
			nodes = append(nodes, n)
		}
	}
	return nodes
}

func (s *subset) awaitsRequest(n *node) bool { return s.onRequest && n.Requested != s.goal() }

// inOrder puts first the nodes that have least to lose, then those that are furthest along.
func (s *subset) inOrder(nodes []*node) []*node {
	var ranks [5][]*node
	for _, n := range nodes {
		rank := 4
		switch pod := n.pod(n.place()); {
		case n.next.Move.UnderWay() || s.broken(n):
			rank = 0
		case pod == nil || !pod.Ready || s.runsFailedRevision(n):
			rank = 1
		case !s.mustPull(n):
			rank = 2
		case n.next.Pull.Revision != "":
			rank = 3
		}
		ranks[rank] = append(ranks[rank], n)
	}
	// A node on a third revision, from another pool or an abandoned rollout, is the odd one out.
	for _, rank := range ranks {
		slices.SortStableFunc(rank, func(a, b *node) int {
			return cmp.Compare(one(s.running(a) == s.stable), one(s.running(b) == s.stable))
		})
	}
	return slices.Concat(ranks[:]...)
}

func (s *subset) leavesFailedRevision(n *node) bool {
	return s.goal() == s.stable && s.runsFailedRevision(n)
}

func (s *subset) runsFailedRevision(n *node) bool {
	return slices.Contains(s.status.FailedRevisions, s.running(n))
}

// mayRemove reports whether a node that the goal excludes is to lose its pod.
func (s *subset) mayRemove(n *node) bool {
	return s.removeExcluded || s.leavesFailedRevision(n)
}

// mustPull reports whether a node has yet to show that it has the goal's images.
func (s *subset) mustPull(n *node) bool {
	if !s.prePull {
		return false
	}
	goal := s.revision(s.goal())
	if pod := n.pullPod(goal.Name); pod != nil && pod.Pulled {
		return false
	}
	if pod := n.pod(n.place()); pod != nil && pod.Pulled && goal.startsWithImagesOf(s.Revisions[pod.Revision]) {
		return false
	}
	return !s.vacant(n) && goal.fit(n).ok()
}

// dropUnusedPulls ends the pulls that no move will follow. A pull that fails stays, so that the
// kubelet keeps trying and status keeps the reason.
func (s *subset) dropUnusedPulls(c *subsetCounts) {
	for _, n := range s.nodes {
		if n.next.Pull.Revision == "" {
			continue
		}
		goal := s.revision(s.goal())
		if s.stopped(c) || !s.prePull || n.Offline || s.vacant(n) || s.running(n) == s.goal() || !goal.fit(n).ok() || n.next.Pull.Revision != goal.Name {
			n.next.Pull = Pull{}
		}
	}
}
