package balancer

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// health is what the last probe found, from worst to best.
type health int

const (
	silent  health = iota // no answer: the host or the link is down
	failing               // the host refuses the connection, or cannot be verified
	unready               // the API server runs and says that it cannot serve
	ready
)

func (h health) String() string {
	return [...]string{"silent", "failing", "unready", "ready"}[h]
}

// backend is one API server.
type backend struct {
	addr nodeconfig.Endpoint
	stop context.CancelFunc
	wake chan struct{}

	// heard counts reads from the server, on any connection.
	heard atomic.Uint64
	// awaited is set from a client's write until the server's next byte, or until overdue fires.
	awaited atomic.Bool
	overdue *time.Timer

	// Balancer.mu guards the rest.
	local    bool
	health   health
	probed   time.Time // when the last probe ended
	since    time.Time // when it was first seen not ready
	failures int       // probes in a row that did not find it ready
	sessions map[*session]struct{}
}

func newBackend(addr nodeconfig.Endpoint, stop context.CancelFunc) *backend {
	be := &backend{addr: addr, stop: stop, wake: make(chan struct{}, 1), health: failing, sessions: map[*session]struct{}{}}
	be.overdue = time.AfterFunc(0, func() {
		if be.awaited.Swap(false) {
			be.probeSoon()
		}
	})
	return be
}

// probeSoon cuts short the wait for the next probe.
func (be *backend) probeSoon() {
	select {
	case be.wake <- struct{}{}:
	default:
	}
}

// expectAnswer has the server probed if it sends nothing for a while. A power cut sends no reset,
// and this finds one quickly without frequent probes.
func (be *backend) expectAnswer(within time.Duration) {
	if be.awaited.CompareAndSwap(false, true) {
		be.overdue.Reset(within)
	}
}

func (be *backend) answered() {
	be.heard.Add(1)
	be.awaited.Store(false)
}

func (be *backend) closeSessions() {
	for s := range be.sessions {
		s.close()
	}
	clear(be.sessions)
}
