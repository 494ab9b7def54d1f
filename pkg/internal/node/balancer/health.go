package balancer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"syscall"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
)

// Timing says how often the balancer looks and how long it waits.
type Timing struct {
	// InUse and Standby are the pauses between probes of a ready server with and without connections.
	InUse, Standby time.Duration
	// Eager is the first pause after a failed probe. It doubles up to Backoff, but not during the
	// first EagerFor of a time in which no server is ready.
	Eager, EagerFor, Backoff time.Duration
	// Answer is how long a client may wait for a byte before its server is probed.
	Answer time.Duration
	// Probe limits one probe. Two that get no answer close the server's connections.
	Probe time.Duration
	// Unready is how long a server that says it cannot serve keeps its connections.
	Unready time.Duration
	// Stagger is how long one server has to accept a connection before the next is tried as well.
	Stagger time.Duration
}

// DefaultTiming moves a kubelet off a dead control plane within the 10 s that it gives a request.
func DefaultTiming() Timing {
	return Timing{
		InUse: 10 * time.Second, Standby: time.Minute,
		Eager: 200 * time.Millisecond, EagerFor: 2 * time.Minute, Backoff: 15 * time.Second,
		Answer: time.Second, Probe: 2500 * time.Millisecond, Unready: 10 * time.Second,
		Stagger: 500 * time.Millisecond,
	}
}

func (b *Balancer) monitor(ctx context.Context, be *backend) {
	// One kept connection makes a probe a few hundred bytes.
	transport := &trust.Transport{CAFile: b.caFile}
	defer transport.CloseIdleConnections()
	for {
		heard := be.heard.Load()
		found, err := probe(ctx, transport, be, b.timing.Probe)
		if ctx.Err() != nil {
			return
		}
		pause := b.record(be, found, err, be.heard.Load() != heard)
		select {
		case <-ctx.Done():
			return
		case <-be.wake:
		case <-time.After(pause):
		}
	}
}

func probe(ctx context.Context, transport http.RoundTripper, be *backend, timeout time.Duration) (health, error) {
	// A dial outlives its request, so on a slow link the next probe finds the connection made.
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+be.addr.String()+"/readyz", nil)
	if err != nil {
		return failing, err
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		netErr, ok := errors.AsType[net.Error](err)
		if ok && netErr.Timeout() || errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH) {
			return silent, err
		}
		return failing, err
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 64<<10)
	switch resp.StatusCode {
	// A server that turns anonymous callers away tells no more than that it is up. Forbidden is
	// another matter: a server that is starting says so to everyone until it has read the roles.
	case http.StatusOK, http.StatusUnauthorized:
		return ready, nil
	default:
		return unready, fmt.Errorf("/readyz answered %s", resp.Status)
	}
}

// record acts on a probe, and returns the pause before the next. talking says that the server sent
// something to a client meanwhile.
func (b *Balancer) record(be *backend, found health, cause error, talking bool) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if found != be.health || be.probed.IsZero() {
		if cause == nil {
			b.log.Info("API server is ready", "server", be.addr)
		} else {
			b.log.Warn("API server is "+found.String(), "server", be.addr, "cause", cause)
		}
	}
	be.health, be.probed = found, now
	if found == ready {
		be.failures, b.lastGood = 0, now
		if len(be.sessions) > 0 {
			return b.timing.InUse
		}
		return b.timing.Standby
	}

	if be.failures++; be.failures == 1 {
		be.since = now
		for _, other := range b.backends {
			if other.health == ready {
				other.probeSoon()
			}
		}
	}
	lost := be.failures >= 2 && !talking
	if found == unready {
		lost = now.Sub(be.since) >= b.timing.Unready
	}
	// When every server is out of reach the link is at fault, and connections may outlast that.
	better := slices.ContainsFunc(b.backends, func(other *backend) bool {
		return other.health == ready && other.probed.After(be.since)
	})
	if lost && (better || b.shuns(be)) && len(be.sessions) > 0 {
		b.log.Warn("closing connections, so that their clients move to another API server", "server", be.addr, "connections", len(be.sessions))
		be.closeSessions()
	}

	anyReady := slices.ContainsFunc(b.backends, func(other *backend) bool { return other.health == ready })
	if !anyReady && now.Sub(b.lastGood) < b.timing.EagerFor {
		return b.timing.Eager
	}
	limit := b.timing.Backoff
	if be.local || better && len(be.sessions) > 0 {
		limit = b.timing.Answer
	}
	return min(b.timing.Eager<<min(be.failures-1, 16), limit)
}
