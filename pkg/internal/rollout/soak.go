package rollout

import (
	"fmt"
	"slices"
	"time"
)

// defaultSoak is how long a new pod is monitored in a wave that sets no soak. It is two renewal
// periods of a kubelet's Lease: the minimum time to detect that the new version has disconnected a
// node.
const defaultSoak = 20 * time.Second

// minUptime returns how long one new pod must stay up to count as healthy. Nodes that move to the
// stable revision use the last wave's setting.
func (s *subset) minUptime() time.Duration {
	wave := &s.waves[len(s.waves)-1]
	if s.isRollingOut() {
		wave = s.wave()
	}
	if wave.Soak == nil {
		return defaultSoak
	}
	return min(wave.Soak.Duration, defaultSoak)
}

// soaksNewPods reports whether a node that finishes its move to the target now enters a soak.
func (s *subset) soaksNewPods() bool { return s.isRollingOut() && s.minUptime() > 0 }

// awaitsCanary reports whether the target still has to pass its soak on the first node.
func (s *subset) awaitsCanary() bool { return s.soaksNewPods() && !s.status.CanaryPassed }

// recordRestarts timestamps a restart of a node's new pod with the controller's clock, as the node's
// clock may be wrong.
func (s *subset) recordRestarts(n *node) {
	move := &n.nextState.Move
	pod := n.pod(move.To)
	if move.Stage == "" || s.minUptime() == 0 || n.Offline || pod == nil || !pod.Ready || pod.Restarts == move.Restarts {
		return
	}
	move.RestartsInStage += max(pod.Restarts-move.Restarts, 0)
	move.Restarts, move.Since = pod.Restarts, s.now.Unix()
}

// recentlyRestarted reports whether a node's new pod has restarted, and has not stayed up for
// minUptime since. Without a probe it is ready whenever it runs, even briefly.
func (s *subset) recentlyRestarted(n *node, pod *Pod) bool {
	move := n.nextState.Move
	if move.Stage == "" || move.To != pod.DaemonSet || s.minUptime() == 0 {
		return false
	}
	return pod.Restarts > move.Restarts || (move.RestartsInStage > 0 && !s.hasPassed(time.Unix(move.Since, 0).Add(s.minUptime())))
}

// startSoak starts the soak of a node whose pod of the target is available.
func (s *subset) startSoak(n *node, pod *Pod) {
	n.nextState.Move = Move{Stage: Soaking, To: s.target, Since: s.now.Unix(), Restarts: pod.Restarts}
}

// continueSoak records that a node's new pod has stayed up. Unless the wave has its own soak, that
// ends the node's soak, so a node that goes offline later in a long wave does not fail the wave.
func (s *subset) continueSoak(n *node) {
	pod := n.pod(s.target)
	if !s.soaksNewPods() || n.activeDaemonSet() != s.target || !s.isAvailable(n, pod) {
		return
	}
	// After a retry the pod already exists, but has not passed a soak.
	if n.nextState.Move.Stage == "" && s.awaitsCanary() {
		s.startSoak(n, pod)
	}
	if n.nextState.Move.Stage != Soaking || s.failureReason(n) != "" || !s.hasPassed(s.soakEnd(n)) || s.mayBeUnreachable(n) {
		return
	}
	if s.status.CanaryPassed = true; s.waveSoak() == 0 {
		n.nextState.Move = Move{}
	}
}

// soakEnd returns when a soaking node's pod will have stayed up for minUptime.
func (s *subset) soakEnd(n *node) time.Time {
	since := time.Unix(n.nextState.Move.Since, 0)
	if pod := n.pod(s.target); pod != nil && pod.ReadyChangedAt.After(since) {
		since = pod.ReadyChangedAt
	}
	return since.Add(s.minUptime())
}

// describeSoak describes which node the subset is waiting for. At least one node must be soaking.
func (s *subset) describeSoak(c *subsetCounts) string {
	last := slices.MaxFunc(c.soaking, func(a, b *node) int { return s.soakEnd(a).Compare(s.soakEnd(b)) })
	return fmt.Sprintf("the new pod on %s must stay healthy until %s", last.Name, s.soakEnd(last).UTC().Format(time.RFC3339))
}

// crashesEverywhere reports whether a revision runs on at least one online node, and keeps restarting
// on all of those.
func (s *subset) crashesEverywhere(revision string) (crashes bool) {
	for _, n := range s.nodes {
		pod := n.pod(n.activeDaemonSet())
		if n.Offline || pod == nil || s.activeRevision(n) != revision {
			continue
		}
		if pod.Restarts < crashLoopRestarts || (!pod.CrashLooping && s.now.Sub(pod.ReadyChangedAt) >= defaultSoak) {
			return false
		}
		crashes = true
	}
	return crashes
}
