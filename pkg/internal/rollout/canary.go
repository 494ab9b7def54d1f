package rollout

import (
	"fmt"
	"slices"
	"time"
)

// defaultSoak is for how long a new pod is watched in a wave that sets no soak. It is two periods of
// a kubelet's Lease, the least in which a node that the new version has cut off shows as silent.
const defaultSoak = 20 * time.Second

// minUptime returns for how long one new pod must stay up to be trusted. Nodes that catch up with
// the stable revision go by the last wave.
func (s *subset) minUptime() time.Duration {
	wave := &s.waves[len(s.waves)-1]
	if s.rolling() {
		wave = s.wave()
	}
	if wave.Soak == nil {
		return defaultSoak
	}
	return min(wave.Soak.Duration, defaultSoak)
}

// watches reports whether a node that arrives at the target now is watched.
func (s *subset) watches() bool { return s.rolling() && s.minUptime() > 0 }

// awaitsCanary reports whether the target has yet to stay up on its first node.
func (s *subset) awaitsCanary() bool { return s.watches() && !s.status.CanaryPassed }

// noteRestarts dates a restart of a node's new pod by the controller's clock, as the node's may be wrong.
func (s *subset) noteRestarts(n *node) {
	move := &n.next.Move
	pod := n.pod(move.To)
	if move.Stage == "" || s.minUptime() == 0 || n.Offline || pod == nil || !pod.Ready || pod.Restarts == move.Restarts {
		return
	}
	move.NewRestarts += max(pod.Restarts-move.Restarts, 0)
	move.Restarts, move.Since = pod.Restarts, s.now.Unix()
}

// justRestarted reports whether a node's new pod has restarted, and has not stayed up since. Without a
// probe it is ready whenever it runs, however briefly.
func (s *subset) justRestarted(n *node, pod *Pod) bool {
	move := n.next.Move
	if move.Stage == "" || move.To != pod.Place || s.minUptime() == 0 {
		return false
	}
	return pod.Restarts > move.Restarts || (move.NewRestarts > 0 && !s.passed(time.Unix(move.Since, 0).Add(s.minUptime())))
}

// watch marks a node whose pod of the target is available.
func (s *subset) watch(n *node, pod *Pod) {
	n.next.Move = Move{Stage: Watched, To: s.target, Since: s.now.Unix(), Restarts: pod.Restarts}
}

// continueWatch notes that a node's new pod has stayed up. Unless the wave has a soak of its own, that ends
// the node's watch, so a node that goes offline later in a long wave does not fail it.
func (s *subset) continueWatch(n *node) {
	pod := n.pod(s.target)
	if !s.watches() || n.place() != s.target || !s.available(n, pod) {
		return
	}
	// After a retry the pod is already there, and has proved nothing.
	if n.next.Move.Stage == "" && s.awaitsCanary() {
		s.watch(n, pod)
	}
	if n.next.Move.Stage != Watched || s.failure(n) != "" || !s.passed(s.watchEnds(n)) || s.silent(n) {
		return
	}
	if s.status.CanaryPassed = true; s.soak() == 0 {
		n.next.Move = Move{}
	}
}

// watchEnds returns when a watched node's pod will have stayed up for long enough.
func (s *subset) watchEnds(n *node) time.Time {
	since := time.Unix(n.next.Move.Since, 0)
	if pod := n.pod(s.target); pod != nil && pod.Since.After(since) {
		since = pod.Since
	}
	return since.Add(s.minUptime())
}

// describeWatch says which node the subset waits for. Some node must be watched.
func (s *subset) describeWatch(c *subsetCounts) string {
	last := slices.MaxFunc(c.watched, func(a, b *node) int { return s.watchEnds(a).Compare(s.watchEnds(b)) })
	return fmt.Sprintf("the new pod on %s must stay up until %s", last.Name, s.watchEnds(last).UTC().Format(time.RFC3339))
}

// crashesEverywhere reports whether a revision runs on some online node, and keeps restarting on each.
func (s *subset) crashesEverywhere(revision string) (crashes bool) {
	for _, n := range s.nodes {
		pod := n.pod(n.place())
		if n.Offline || pod == nil || s.running(n) != revision {
			continue
		}
		if pod.Restarts < crashLoopRestarts || (!pod.CrashLooping && s.now.Sub(pod.Since) >= defaultSoak) {
			return false
		}
		crashes = true
	}
	return crashes
}
