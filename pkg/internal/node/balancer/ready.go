package balancer

import "slices"

// HasReady reports whether any control plane was ready at its last probe.
func (b *Balancer) HasReady() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(b.backends, func(be *backend) bool { return be.health == ready })
}
