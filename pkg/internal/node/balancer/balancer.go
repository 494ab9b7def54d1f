// Package balancer passes a host's connections to the Kubernetes API on to a healthy control plane.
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
	backends []*backend // in order of preference among equals
	// lastGood is when a backend was last seen ready, or the list last changed.
	lastGood time.Time
}

// New returns a balancer without backends. Their certificates are checked against caFile.
func New(caFile string, timing Timing, log *slog.Logger) *Balancer {
	return &Balancer{caFile: caFile, timing: timing, log: log}
}

// SetBackends replaces the API servers, and checks the health of new ones until ctx ends. One at
// the address self is preferred. Connections to one that is no longer listed are closed.
func (b *Balancer) SetBackends(ctx context.Context, addrs []nodeconfig.Endpoint, self netip.Addr) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lastGood = time.Now()
	b.backends = slices.DeleteFunc(b.backends, func(be *backend) bool {
		if slices.Contains(addrs, be.addr) {
			return false
		}
		be.stop()
		be.closeSessions()
		return true
	})
	for _, addr := range addrs {
		if slices.ContainsFunc(b.backends, func(be *backend) bool { return be.addr == addr }) {
			continue
		}
		ctx, stop := context.WithCancel(ctx)
		be := newBackend(addr, stop)
		// Each host has an order of its own, which spreads the hosts over the control planes.
		b.backends = slices.Insert(b.backends, rand.IntN(len(b.backends)+1), be)
		go b.monitor(ctx, be)
	}
	for _, be := range b.backends {
		be.local = be.addr.Host == self.String()
	}
}

// Ranked returns the control planes, the most promising first.
func (b *Balancer) Ranked() []nodeconfig.Endpoint {
	var addrs []nodeconfig.Endpoint
	for _, be := range b.ranked() {
		addrs = append(addrs, be.addr)
	}
	return addrs
}

// Silent reports whether the last probe of a control plane got no answer at all.
func (b *Balancer) Silent(addr nodeconfig.Endpoint) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(b.backends, func(be *backend) bool { return be.addr == addr && be.health == silent })
}

func (b *Balancer) usable() []*backend {
	all := b.ranked()
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(all, b.shuns)
}

// shuns reports whether this is a control plane, and be another that is not ready. One that has lost its
// quorum holds each request for a minute, and a kubelet that has just booted mounts nothing meanwhile:
// not even for the etcd that would bring the quorum back. The caller holds b.mu.
func (b *Balancer) shuns(be *backend) bool {
	return !be.local && be.health != ready && slices.ContainsFunc(b.backends, func(own *backend) bool { return own.local })
}

func (b *Balancer) ranked() []*backend {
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
