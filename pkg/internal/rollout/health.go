package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// unreadyGracePeriod is how long a pod that is new, or whose node has just reconnected, may be unready
	// without counting as broken.
	unreadyGracePeriod = 2 * time.Minute
	// crashLoopRestarts is how many restarts count as a crash loop. Many daemons exit once or twice while
	// a dependency is still starting.
	crashLoopRestarts = 3
	// leasePollInterval is how often to recheck a node whose Lease is overdue. Renewals are too frequent
	// to trigger a plan each.
	leasePollInterval = time.Second
)

func (s *subset) isAvailable(n *node, pod *Pod) bool {
	return !n.Offline && pod != nil && pod.Ready && !pod.Terminating && !s.recentlyRestarted(n, pod) &&
		(s.minReady == 0 || s.hasPassed(pod.ReadyChangedAt.Add(s.minReady)))
}

// runsNoPod reports whether a node runs no pod of the daemon and is not about to start one.
func (s *subset) runsNoPod(n *node) bool {
	return !n.nextState.Move.InProgress() && !slices.ContainsFunc(n.nextState.DaemonSets, func(daemonSet string) bool { return s.isInUse(n, daemonSet) })
}

// isInUse reports whether a DaemonSet has a pod on a node, or would start one there.
func (s *subset) isInUse(n *node, daemonSet string) bool {
	return n.hasPodOf(daemonSet) || s.revision(daemonSet).checkNodeFit(n).ok()
}

// mayBeUnreachable reports whether a node that is not offline has an overdue Lease or still has the
// unreachable taint.
func (s *subset) mayBeUnreachable(n *node) bool {
	unreachable := slices.ContainsFunc(n.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeUnreachable })
	if s.now.Before(n.LeaseFreshUntil) && !unreachable {
		return false
	}
	s.hasPassed(s.now.Add(leasePollInterval)) // Called only to schedule another plan for that time.
	return true
}

// recentlyReconnected reports whether a pod's state may be explained by its node having just reconnected.
func (s *subset) recentlyReconnected(n *node, pod *Pod) bool {
	return (pod == nil || pod.Created.Before(n.ReadyChangedAt)) && !s.hasPassed(n.ReadyChangedAt.Add(unreadyGracePeriod))
}

// isBroken reports whether a node has no working pod, and is not about to have one.
func (s *subset) isBroken(n *node) bool {
	pod := n.pod(n.activeDaemonSet())
	if (pod != nil && pod.Ready) || s.recentlyReconnected(n, pod) {
		return false
	}
	return pod == nil || pod.CrashLooping || pod.PullFailed || s.hasPassed(pod.Created.Add(unreadyGracePeriod))
}

// failureReason returns why a node that has begun its move to the destination revision has failed, or "".
func (s *subset) failureReason(n *node) string {
	move, pod := n.nextState.Move, n.pod(n.activeDaemonSet())
	if n.Offline && move.Stage == "" {
		return ""
	}
	if !n.Offline && pod != nil && s.isCrashLooping(n, pod) {
		reason := fmt.Sprintf("pod %s is in a crash loop (restarts: %d)", pod.Name, pod.Restarts)
		if pod.Problem != "" {
			reason += ": " + pod.Problem
		}
		return reason
	}

	since := []time.Time{s.status.StartedAt.Time, n.ReadyChangedAt, time.Unix(move.Since, 0)}
	var reason string
	switch {
	case n.Offline:
		reason = "the node went offline during its move or soak, and is still offline"
	case move.InProgress() && n.hasOldPods():
		reason = "the old pod did not stop"
	case pod == nil && move.InProgress() && len(n.nextState.DaemonSets) > 0:
		reason = cmp.Or(s.revision(move.To).checkNodeFit(n).reason, "no pod was created; see the events of the revision's DaemonSet")
	case pod == nil || pod.Ready:
		return ""
	default:
		reason = fmt.Sprintf("pod %s is not ready: %s", pod.Name, cmp.Or(pod.Problem, "it has not started"))
		if !move.InProgress() {
			since = append(since, pod.ReadyChangedAt)
		}
	}
	if !s.hasPassed(slices.MaxFunc(since, time.Time.Compare).Add(s.progressDeadline)) {
		return ""
	}
	return fmt.Sprintf("after %s, %s", s.progressDeadline, reason)
}

func (s *subset) isCrashLooping(n *node, pod *Pod) bool {
	// After a retry, the pods that failed before get the whole deadline to recover.
	began := s.status.StartedAt.Time
	if (s.isRollingOut() && pod.Created.Before(began) && !s.hasPassed(began.Add(s.progressDeadline))) || s.recentlyReconnected(n, pod) {
		return false
	}
	// A pod that has been available may restart only once, as in a reboot. move.Restarts is the pod's restart count
	// when the move was last updated, and RestartsInStage is the part of that count from the move's current stage.
	if move := n.nextState.Move; move.Stage == Soaking {
		restarts := move.RestartsInStage + pod.Restarts - move.Restarts
		return restarts > 1 || (pod.CrashLooping && restarts > 0)
	}
	// The kubelet may always report a pod as running if it restarts immediately.
	return pod.Restarts >= crashLoopRestarts && (pod.CrashLooping || (n.nextState.Move.RestartsInStage > crashLoopRestarts && pod.Restarts > n.nextState.Move.Restarts))
}
