package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// grace is how long a pod that is new, or whose node has just returned, may look broken.
	grace = 2 * time.Minute
	// crashLoopRestarts is how many restarts make a crash loop. Many daemons exit once or twice
	// while something that they need is still starting.
	crashLoopRestarts = 3
	// leasePoll is how often to look again at a node whose Lease is late. Renewals are far too
	// many to trigger a plan each.
	leasePoll = time.Second
)

func (s *subset) available(n *node, pod *Pod) bool {
	return !n.Offline && pod != nil && pod.Ready && !pod.Terminating && !s.justRestarted(n, pod) &&
		(s.minReady == 0 || s.passed(pod.Since.Add(s.minReady)))
}

// vacant reports whether a node runs no pod of the daemon and is not about to.
func (s *subset) vacant(n *node) bool {
	return !n.next.Move.UnderWay() && !slices.ContainsFunc(n.next.Holds, func(place string) bool { return s.inUse(n, place) })
}

// inUse reports whether a place has a pod on a node, or would start one there.
func (s *subset) inUse(n *node, place string) bool {
	return n.hasPodAt(place) || s.revision(place).fit(n).ok()
}

// silent reports whether a node that is not offline may be about to turn so, or is not quite back.
func (s *subset) silent(n *node) bool {
	unreachable := slices.ContainsFunc(n.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeUnreachable })
	if s.now.Before(n.AliveUntil) && !unreachable {
		return false
	}
	s.passed(s.now.Add(leasePoll))
	return true
}

// returning reports whether a pod's state may only be that of a node that has just come back.
func (s *subset) returning(n *node, pod *Pod) bool {
	return (pod == nil || pod.Created.Before(n.Since)) && !s.passed(n.Since.Add(grace))
}

// broken reports whether a node has no working pod to lose, and is not about to have one.
func (s *subset) broken(n *node) bool {
	pod := n.pod(n.place())
	if (pod != nil && pod.Ready) || s.returning(n, pod) {
		return false
	}
	return pod == nil || pod.CrashLooping || pod.PullFailed || s.passed(pod.Created.Add(grace))
}

// failure returns why a node that has set out for the goal has failed, or nothing.
func (s *subset) failure(n *node) string {
	move, pod := n.next.Move, n.pod(n.place())
	if n.Offline && move.Stage == "" {
		return ""
	}
	if !n.Offline && pod != nil && s.crashing(n, pod) {
		reason := fmt.Sprintf("pod %s is in a crash loop (restarts: %d)", pod.Name, pod.Restarts)
		if pod.Problem != "" {
			reason += ": " + pod.Problem
		}
		return reason
	}

	since := []time.Time{s.status.StartedAt.Time, n.Since, time.Unix(move.Since, 0)}
	var reason string
	switch {
	case n.Offline:
		reason = "the node went offline during its move or the soak after it, and stayed so"
	case move.UnderWay() && n.hasLeftovers():
		reason = "the old pod did not stop"
	case pod == nil && move.UnderWay() && len(n.next.Holds) > 0:
		reason = cmp.Or(s.revision(move.To).fit(n).obstacle, "no pod was created; see the events of the revision's DaemonSet")
	case pod == nil || pod.Ready:
		return ""
	default:
		reason = fmt.Sprintf("pod %s is not ready: %s", pod.Name, cmp.Or(pod.Problem, "it has not started"))
		if !move.UnderWay() {
			since = append(since, pod.Since)
		}
	}
	if !s.passed(slices.MaxFunc(since, time.Time.Compare).Add(s.deadline)) {
		return ""
	}
	return fmt.Sprintf("after %s, %s", s.deadline, reason)
}

func (s *subset) crashing(n *node, pod *Pod) bool {
	// After a retry, the pods that failed before get the whole deadline to recover.
	began := s.status.StartedAt.Time
	if (s.rolling() && pod.Created.Before(began) && !s.passed(began.Add(s.deadline))) || s.returning(n, pod) {
		return false
	}
	// A pod that has been available has no excuse but one reboot.
	if move := n.next.Move; move.Stage == Watched {
		restarts := move.NewRestarts + pod.Restarts - move.Restarts
		return restarts > 1 || (pod.CrashLooping && restarts > 0)
	}
	// The kubelet may report a pod that restarts at once as running every time.
	return pod.Restarts >= crashLoopRestarts && (pod.CrashLooping || (n.next.Move.NewRestarts > crashLoopRestarts && pod.Restarts > n.next.Move.Restarts))
}
