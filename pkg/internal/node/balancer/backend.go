package balancer

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// health is the result of the last probe, ordered from worst to best.
type health int

const (
	unreachable health = iota // no response: the host or the network is down
	failing                   // the host refuses the connection, or its certificate cannot be verified
	unready                   // the API server runs, but /readyz fails
	ready
)

func (h health) String() string {
	return [...]string{"unreachable", "failing", "unready", "ready"}[h]
}

// backend is one API server.
type backend struct {
	addr     nodeconfig.Endpoint
	stop     context.CancelFunc
	probeNow chan struct{}

	// reads counts reads from the server, on any connection.
	reads atomic.Uint64
	// awaitingResponse is set from a client's write until the server's next byte, or until responseTimer fires.
	awaitingResponse atomic.Bool
	responseTimer    *time.Timer

	// Balancer.mu guards the rest.
	// local is true for the API server on this host.
	local         bool
	health        health
	lastProbe     time.Time // when the last probe finished
	lastWrite     time.Time // when a periodic API write, such as a Lease's renewal, last succeeded
	notReadySince time.Time // when the first of the failed probes finished
	failures      int       // consecutive failed probes
	conns         map[*proxiedConn]struct{}
}

func newBackend(addr nodeconfig.Endpoint, stop context.CancelFunc) *backend {
	be := &backend{addr: addr, stop: stop, probeNow: make(chan struct{}, 1), health: failing, conns: map[*proxiedConn]struct{}{}}
	be.responseTimer = time.AfterFunc(0, func() {
		if be.awaitingResponse.Swap(false) {
			be.triggerProbe()
		}
	})
	return be
}

// triggerProbe starts the next probe without waiting for its interval.
func (be *backend) triggerProbe() {
	select {
	case be.probeNow <- struct{}{}:
	default:
	}
}

// expectResponse triggers a probe if the server sends nothing within the given time. A host that loses
// power sends no TCP reset, and this detects it quickly without frequent probes.
func (be *backend) expectResponse(within time.Duration) {
	if be.awaitingResponse.CompareAndSwap(false, true) {
		be.responseTimer.Reset(within)
	}
}

func (be *backend) recordResponse() {
	be.reads.Add(1)
	be.awaitingResponse.Store(false)
}

func (be *backend) closeConns() {
	for s := range be.conns {
		s.close()
	}
	clear(be.conns)
}
