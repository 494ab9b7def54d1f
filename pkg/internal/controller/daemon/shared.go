package daemon

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Liveness returns when a node's Ready condition last changed, and until when its Lease shows that it is online. Both are
// by the controller's clock, and zero for a node that has not been observed.
type Liveness func(node string) (readyChangedAt, leaseFreshUntil time.Time)

func (s *nodeStore) liveness(node string) (readyChangedAt, leaseFreshUntil time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cached := s.nodes[node]; cached != nil {
		return cached.readyChangedAt, s.leaseFreshUntil[node]
	}
	return time.Time{}, time.Time{}
}

// IsMoving reports whether any daemon is being updated on a node.
func IsMoving(node *corev1.Node) bool {
	for _, state := range decodeDaemonStates(node.Labels) {
		if state.Move.InProgress() {
			return true
		}
	}
	return false
}
