package services

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// startTimeout is how long after a peer's return its endpoints may take to answer. Then they are used again anyway,
	// because the check cannot tell a slow pod from one that this node may not connect to.
	startTimeout = 5 * time.Minute
	probePeriod  = time.Second
)

// returningPeers tracks the endpoints of peers that were lost and gossip again. A host does that long before its pods
// run, and in an offline site nothing else reports their readiness.
type returningPeers struct {
	// answers reports whether an address accepts a TCP connection.
	answers func(context.Context, netip.AddrPort) bool

	mu sync.Mutex
	// lostUntil has the last time at which each of those peers was lost.
	lostUntil map[string]time.Time
	// starting has the addresses of their endpoints that have not answered yet.
	starting map[netip.Addr]startingEndpoint
}

type startingEndpoint struct {
	node string
	port uint16
}

func acceptsConnection(ctx context.Context, address netip.AddrPort) bool {
	conn, err := (&net.Dialer{Timeout: probePeriod}).DialContext(ctx, "tcp", address.String())
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// markLost records that the TCP endpoints of these peers must answer before they are used again.
func (r *returningPeers) markLost(peers []string, all map[string]*endpointSlice, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lostUntil == nil {
		r.lostUntil, r.starting = map[string]time.Time{}, map[netip.Addr]startingEndpoint{}
	}
	for _, peer := range peers {
		r.lostUntil[peer] = now
	}
	for _, slice := range all {
		for _, e := range slice.Endpoints {
			if port := slice.tcpPort(); port != 0 && e.address().IsValid() && slices.Contains(peers, e.NodeName) {
				r.starting[e.address()] = startingEndpoint{e.NodeName, port}
			}
		}
	}
}

func (r *returningPeers) isStarting(e endpoint) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	starting, found := r.starting[e.address()]
	return found && starting.node == e.NodeName
}

// probe checks the endpoints of the peers that are no longer lost, and reports whether one can be used again.
func (r *returningPeers) probe(ctx context.Context, lost []string, now time.Time) (changed bool) {
	var probes sync.WaitGroup
	r.mu.Lock()
	for address, e := range r.starting {
		if slices.Contains(lost, e.node) {
			r.lostUntil[e.node] = now
			continue
		}
		isOverdue := now.Sub(r.lostUntil[e.node]) > startTimeout
		probes.Go(func() {
			if isOverdue || r.answers(ctx, netip.AddrPortFrom(address, e.port)) {
				r.mu.Lock()
				defer r.mu.Unlock()
				delete(r.starting, address)
				changed = true
			}
		})
	}
	r.mu.Unlock()
	probes.Wait()
	return changed
}
