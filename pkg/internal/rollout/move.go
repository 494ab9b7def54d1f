package rollout

import (
	"slices"
	"time"
)

// settleTime is how long to wait after removing a DaemonSet from a node on which it had no pod. The
// DaemonSet controller may have been about to create one.
const settleTime = 5 * time.Second

// beginMove takes the first step of a node's move to the destination revision.
func (s *subset) beginMove(n *node, surge, skipsBudget bool) {
	move := Move{Stage: Moving, To: s.destination(), Since: s.now.Unix(), SkipsBudget: skipsBudget}
	var daemonSets []string
	switch {
	case s.runsNoPod(n):
		daemonSets = []string{move.To}
	case !s.revision(move.To).checkNodeFit(n).ok():
		move.Stage = Removing
	case surge: // Both DaemonSets, sorted.
		daemonSets = []string{min(n.activeDaemonSet(), move.To), max(n.activeDaemonSet(), move.To)}
	case n.pod(n.activeDaemonSet()) == nil:
		move.Stage = Settling // The move first waits for settleTime.
	}
	n.nextState = State{DaemonSets: daemonSets, Move: move}
}

// continueMove takes the next step on a node, if there is one. These steps need no budget or approval.
func (s *subset) continueMove(n *node) {
	state := &n.nextState
	if state.Move.Stage == Soaking && (!s.soaksNewPods() || state.Move.To != s.target) {
		state.Move = Move{}
	}
	if !state.Move.InProgress() {
		s.dropUnusedDaemonSets(n)
	}
	// This happens only if someone else has edited the node's labels, which store its State. Treat it as a move to the
	// node's current DaemonSet.
	if len(state.DaemonSets) > 0 && !slices.Contains(state.DaemonSets, state.Move.To) && (len(state.DaemonSets) > 1 || state.Move.Stage != "") {
		state.Move = Move{Stage: Moving, To: state.DaemonSets[0], Since: s.now.Unix()}
	}
	s.recordRestarts(n)
	switch {
	case len(state.DaemonSets) > 1:
		s.endSurge(n)
	case !state.Move.InProgress(): // There is no move to continue.
	case len(state.DaemonSets) == 0:
		s.startNewPod(n)
	default:
		s.finishMove(n)
	}
	s.continueSoak(n)
}

// dropUnusedDaemonSets removes the DaemonSets from a node's state that have no pod there and would start none. If
// the node matches their selectors again later, it is treated as a new node.
func (s *subset) dropUnusedDaemonSets(n *node) {
	unused := func(daemonSet string) bool { return daemonSet != AdoptedDaemonSet && !s.isInUse(n, daemonSet) }
	if slices.ContainsFunc(n.nextState.DaemonSets, unused) {
		n.nextState = State{DaemonSets: slices.DeleteFunc(slices.Clone(n.nextState.DaemonSets), unused)}
	}
}

// isStillWanted reports whether a move in progress should still end at a DaemonSet.
func (s *subset) isStillWanted(daemonSet string) bool {
	return daemonSet == s.stable || daemonSet == s.destination() || (s.invalidReason != "" && s.revision(daemonSet) != nil && !slices.Contains(s.status.FailedRevisions, daemonSet))
}

// startNewPod waits for the old pod to be gone even if the node gets the same revision again: a pod
// that looks healthy may be about to be deleted.
func (s *subset) startNewPod(n *node) {
	move := n.nextState.Move
	if len(n.Pods) > 0 || (move.Stage == Settling && !s.hasPassed(time.Unix(move.Since, 0).Add(settleTime))) {
		return
	}
	if !s.isStillWanted(move.To) {
		move.To = s.stable
	}
	if move.Stage == Removing || s.revision(move.To).checkNodeFit(n).selectorMismatch {
		n.nextState = State{}
		return
	}
	n.nextState = State{DaemonSets: []string{move.To}, Move: Move{Stage: Moving, To: move.To, Since: s.now.Unix(), SkipsBudget: move.SkipsBudget}}
}

// endSurge removes one of the two DaemonSets from a node that runs the old and the new pod together (maxSurge).
func (s *subset) endSurge(n *node) {
	to := n.nextState.Move.To
	if n.Offline || (to == s.target && s.status.TargetFailed() && !s.rollBackOnFailure) {
		return
	}
	from := n.nextState.DaemonSets[slices.IndexFunc(n.nextState.DaemonSets, func(daemonSet string) bool { return daemonSet != to })]
	newWorks, oldWorks := s.isAvailable(n, n.pod(to)), s.isAvailable(n, n.pod(from))
	// A node is excluded if the pod cannot start there for a permanent reason, and not because of the node's health.
	abandoned := !s.isStillWanted(to) || (!newWorks && to != s.destination()) || (!n.hasPodOf(to) && s.revision(to).checkNodeFit(n).excluded)

	move := Move{Stage: Moving, To: to, Since: s.now.Unix(), SkipsBudget: n.nextState.Move.SkipsBudget}
	switch {
	case abandoned && (oldWorks || !newWorks):
		move.To, move.SkipsBudget = from, move.SkipsBudget || !oldWorks
	case !newWorks:
		return
	}
	if pod := n.pod(move.To); pod != nil {
		move.Restarts = pod.Restarts
	}
	n.nextState = State{DaemonSets: []string{move.To}, Move: move}
}

// finishMove ends a move once the new pod is available, or once the new revision no longer selects the node.
func (s *subset) finishMove(n *node) {
	to := n.nextState.Move.To
	pod := n.pod(to)
	switch {
	case n.hasOldPods(): // Wait until the old pod is gone.
	case s.isAvailable(n, pod) && to == s.target && s.soaksNewPods():
		s.startSoak(n, pod)
	case s.isAvailable(n, pod):
		n.nextState.Move = Move{}
	case !n.hasPodOf(to) && s.revision(to).checkNodeFit(n).selectorMismatch:
		n.nextState.Move = Move{}
		s.dropUnusedDaemonSets(n)
	}
}
