package rollout

import (
	"slices"
	"time"
)

// settleTime is how long to wait after taking a place from a node that had no pod there. The
// DaemonSet controller may have been about to create one.
const settleTime = 5 * time.Second

// depart takes the first step of a node's move to the goal.
func (s *subset) depart(n *node, surge, free bool) {
	move := Move{Stage: Moving, To: s.goal(), Since: s.now.Unix(), Free: free}
	var holds []string
	switch {
	case s.vacant(n):
		holds = []string{move.To}
	case !s.revision(move.To).fit(n).ok():
		move.Stage = Leaving
	case surge:
		holds = []string{min(n.place(), move.To), max(n.place(), move.To)}
	case n.pod(n.place()) == nil:
		move.Stage = Settling
	}
	n.next = State{Holds: holds, Move: move}
}

// continueMove takes the next step on a node, if one is due. No step needs budget or permission.
func (s *subset) continueMove(n *node) {
	state := &n.next
	if state.Move.Stage == Watched && (!s.watches() || state.Move.To != s.target) {
		state.Move = Move{}
	}
	if !state.Move.UnderWay() {
		s.dropUnusedHolds(n)
	}
	// Only someone else's edit of the labels leads here. Take it for a move to where the node is.
	if len(state.Holds) > 0 && !slices.Contains(state.Holds, state.Move.To) && (len(state.Holds) > 1 || state.Move.Stage != "") {
		state.Move = Move{Stage: Moving, To: state.Holds[0], Since: s.now.Unix()}
	}
	s.noteRestarts(n)
	switch {
	case len(state.Holds) > 1:
		s.endSurge(n)
	case !state.Move.UnderWay():
	case len(state.Holds) == 0:
		s.startNewPod(n)
	default:
		s.finishMove(n)
	}
	s.continueWatch(n)
}

// dropUnusedHolds frees a node that no longer suits its revision, so that it comes back as a newcomer.
func (s *subset) dropUnusedHolds(n *node) {
	unused := func(place string) bool { return place != Origin && !s.inUse(n, place) }
	if slices.ContainsFunc(n.next.Holds, unused) {
		n.next = State{Holds: slices.DeleteFunc(slices.Clone(n.next.Holds), unused)}
	}
}

// wanted reports whether a move that is under way should still end at a place.
func (s *subset) wanted(place string) bool {
	return place == s.stable || place == s.goal() || (s.problem != "" && s.revision(place) != nil && !slices.Contains(s.status.FailedRevisions, place))
}

// startNewPod waits for the old pod to be gone even if the node is to get the same revision again:
// a pod that looks healthy may already be doomed.
func (s *subset) startNewPod(n *node) {
	move := n.next.Move
	if len(n.Pods) > 0 || (move.Stage == Settling && !s.passed(time.Unix(move.Since, 0).Add(settleTime))) {
		return
	}
	if !s.wanted(move.To) {
		move.To = s.stable
	}
	if move.Stage == Leaving || s.revision(move.To).fit(n).unselected {
		n.next = State{}
		return
	}
	n.next = State{Holds: []string{move.To}, Move: Move{Stage: Moving, To: move.To, Since: s.now.Unix(), Free: move.Free}}
}

// endSurge takes one of its two places from a node.
func (s *subset) endSurge(n *node) {
	to := n.next.Move.To
	if n.Offline || (to == s.target && s.status.TargetFailed() && !s.rollBack) {
		return
	}
	from := n.next.Holds[slices.IndexFunc(n.next.Holds, func(place string) bool { return place != to })]
	newWorks, oldWorks := s.available(n, n.pod(to)), s.available(n, n.pod(from))
	abandoned := !s.wanted(to) || (!newWorks && to != s.goal()) || (!n.hasPodAt(to) && s.revision(to).fit(n).excluded)

	move := Move{Stage: Moving, To: to, Since: s.now.Unix(), Free: n.next.Move.Free}
	switch {
	case abandoned && (oldWorks || !newWorks):
		move.To, move.Free = from, move.Free || !oldWorks
	case !newWorks:
		return
	}
	if pod := n.pod(move.To); pod != nil {
		move.Restarts = pod.Restarts
	}
	n.next = State{Holds: []string{move.To}, Move: move}
}

func (s *subset) finishMove(n *node) {
	to := n.next.Move.To
	pod := n.pod(to)
	switch {
	case n.hasLeftovers():
	case s.available(n, pod) && to == s.target && s.watches():
		s.watch(n, pod)
	case s.available(n, pod):
		n.next.Move = Move{}
	case !n.hasPodAt(to) && s.revision(to).fit(n).unselected:
		n.next.Move = Move{}
		s.dropUnusedHolds(n)
	}
}
