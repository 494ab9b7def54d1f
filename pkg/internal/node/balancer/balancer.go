// Package balancer proxies a host's Kubernetes API connections to a healthy control plane.
package balancer

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Balancer is a TCP proxy in front of the API servers.
type Balancer struct {
	caFile string
	timing Timing
	log    *slog.Logger

	mu       sync.Mutex
	backends []*backend // in order of preference when equally healthy
	// lastReady is when a backend was last seen ready, or the list last changed.
	lastReady time.Time
}

// New returns a balancer without backends. Backend certificates are verified against caFile.
func New(caFile string, timing Timing, log *slog.Logger) *Balancer {
	return &Balancer{caFile: caFile, timing: timing, log: log}
}

// SetBackends replaces the API servers, and probes new ones until ctx is done. The one at the address
// self is preferred. Connections to a server that is no longer listed are closed.
func (b *Balancer) SetBackends(ctx context.Context, addrs []nodeconfig.Endpoint, self netip.Addr) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lastReady = time.Now()
	b.backends = slices.DeleteFunc(b.backends, func(be *backend) bool {
		if slices.Contains(addrs, be.addr) {
			return false
		}
		be.stop()
		be.closeConns()
		return true
	})
	for _, addr := range addrs {
		if slices.ContainsFunc(b.backends, func(be *backend) bool { return be.addr == addr }) {
			continue
		}
		ctx, stop := context.WithCancel(ctx)
		be := newBackend(addr, stop)
		// Each host uses its own random order, which spreads the hosts over the control planes.
		b.backends = slices.Insert(b.backends, rand.IntN(len(b.backends)+1), be)
		go b.monitor(ctx, be)
	}
	for _, be := range b.backends {
		be.local = be.addr.Host == self.String()
	}
}

// CloseConnections makes all clients connect again. A connection from an address that the host has lost gets no
// error for many minutes.
func (b *Balancer) CloseConnections() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, be := range b.backends {
		be.closeConns()
		be.triggerProbe()
	}
}

// RankedEndpoints returns the control planes, the healthiest first.
func (b *Balancer) RankedEndpoints() []nodeconfig.Endpoint {
	var addrs []nodeconfig.Endpoint
	for _, be := range b.rankedBackends() {
		addrs = append(addrs, be.addr)
	}
	return addrs
}

// IsUnreachable reports whether the last probe of a control plane got no response at all.
func (b *Balancer) IsUnreachable(addr nodeconfig.Endpoint) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(b.backends, func(be *backend) bool { return be.addr == addr && be.health == unreachable })
}

func (b *Balancer) usableBackends() []*backend {
	all := b.rankedBackends()
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(all, b.isUnreadyPeerControlPlane)
}

// isUnreadyPeerControlPlane reports whether this host is a control plane, and be is another one that is not ready. An
// API server without etcd quorum blocks each request for a minute. Meanwhile a kubelet that has just
// booted mounts no volumes, not even for the etcd pod that would restore the quorum. The caller holds
// b.mu.
func (b *Balancer) isUnreadyPeerControlPlane(be *backend) bool {
	return !be.local && be.health != ready && slices.ContainsFunc(b.backends, func(other *backend) bool { return other.local })
}

func (b *Balancer) rankedBackends() []*backend {
	b.mu.Lock()
	defer b.mu.Unlock()
	remote := func(be *backend) int {
		if be.local {
			return 0
		}
		return 1
	}
	return slices.SortedStableFunc(slices.Values(b.backends), func(x, y *backend) int {
		return cmp.Or(cmp.Compare(y.health, x.health), cmp.Compare(remote(x), remote(y)))
	})
}
