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

// Timing holds the balancer's probe intervals and timeouts.
type Timing struct {
	// ActiveInterval and StandbyInterval are the probe intervals of a ready server with and without connections.
	ActiveInterval, StandbyInterval time.Duration
	// MinRetryDelay is the first delay after a failed probe. It doubles up to MaxRetryDelay, except
	// during the first FastRetryPeriod of an outage of all servers.
	MinRetryDelay, FastRetryPeriod, MaxRetryDelay time.Duration
	// ResponseTimeout is how long a client may wait for a byte before its server is probed.
	ResponseTimeout time.Duration
	// ProbeTimeout limits one probe. After two probes without a response, the server's connections are closed.
	ProbeTimeout time.Duration
	// UnreadyTimeout is how long a server whose /readyz fails keeps its connections.
	UnreadyTimeout time.Duration
	// FallbackDelay is how long one server has to accept a connection before the next is dialed in parallel.
	FallbackDelay time.Duration
}

// DefaultTiming fails over from a dead control plane within the kubelet's request timeout of 10 s.
func DefaultTiming() Timing {
	return Timing{
		ActiveInterval: 10 * time.Second, StandbyInterval: time.Minute,
		MinRetryDelay: 200 * time.Millisecond, FastRetryPeriod: 2 * time.Minute, MaxRetryDelay: 15 * time.Second,
		ResponseTimeout: time.Second, ProbeTimeout: 2500 * time.Millisecond, UnreadyTimeout: 10 * time.Second,
		FallbackDelay: 500 * time.Millisecond,
	}
}

func (b *Balancer) monitor(ctx context.Context, be *backend) {
	// On a reused connection, a probe takes only a few hundred bytes.
	transport := &trust.Transport{CAFile: b.caFile}
	defer transport.CloseIdleConnections()
	for {
		reads := be.reads.Load()
		result, err := probe(ctx, transport, be, b.timing.ProbeTimeout)
		if ctx.Err() != nil {
			return
		}
		delay := b.recordProbe(be, result, err, be.reads.Load() != reads)
		if !b.awaitNextProbe(ctx, be, delay) {
			return
		}
	}
}

// awaitNextProbe returns false if ctx has ended.
func (b *Balancer) awaitNextProbe(ctx context.Context, be *backend, delay time.Duration) bool {
	for {
		select {
		case <-ctx.Done():
			return false
		case <-be.probeNow:
			return true
		case <-time.After(delay):
			if !b.canSkipProbe(be) {
				return true
			}
		}
	}
}

func probe(ctx context.Context, transport http.RoundTripper, be *backend, timeout time.Duration) (health, error) {
	// A dial continues after its request times out, so on a slow link the next probe can use the connection.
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
			return unreachable, err
		}
		return failing, err
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 64<<10)
	switch resp.StatusCode {
	// With anonymous access disabled, Unauthorized is the only sign that the server is up. Forbidden is not treated as
	// ready: a starting server returns it to everyone until it has loaded the RBAC roles.
	case http.StatusOK, http.StatusUnauthorized:
		return ready, nil
	default:
		return unready, fmt.Errorf("/readyz returned %s", resp.Status)
	}
}

// recordProbe handles the result of a probe, and returns the delay before the next. hadTraffic is true
// if the server sent data to a client during the probe.
func (b *Balancer) recordProbe(be *backend, result health, cause error, hadTraffic bool) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if result != be.health || be.lastProbe.IsZero() {
		if cause == nil {
			b.log.Info("API server is ready", "server", be.addr)
		} else {
			b.log.Warn("API server is "+result.String(), "server", be.addr, "cause", cause)
		}
	}
	be.health, be.lastProbe = result, now
	if result == ready {
		be.failures, b.lastReady = 0, now
		if len(be.conns) > 0 {
			return b.timing.ActiveInterval
		}
		return b.timing.StandbyInterval
	}

	if be.failures++; be.failures == 1 {
		be.notReadySince = now
		for _, other := range b.backends {
			if other.health == ready {
				other.triggerProbe()
			}
		}
	}
	// A server that still sends data to clients is only slow.
	failed := be.failures >= 2 && !hadTraffic
	if result == unready {
		failed = now.Sub(be.notReadySince) >= b.timing.UnreadyTimeout
	}
	// If all servers are unreachable, the network is down, and connections may survive the outage.
	hasAlternative := slices.ContainsFunc(b.backends, func(other *backend) bool {
		return other.health == ready && other.lastProbe.After(be.notReadySince)
	})
	if failed && (hasAlternative || b.isUnreadyPeerControlPlane(be)) && len(be.conns) > 0 {
		b.log.Warn("closing connections so that clients fail over to another API server", "server", be.addr, "connections", len(be.conns))
		be.closeConns()
	}

	anyReady := slices.ContainsFunc(b.backends, func(other *backend) bool { return other.health == ready })
	if !anyReady && now.Sub(b.lastReady) < b.timing.FastRetryPeriod {
		return b.timing.MinRetryDelay
	}
	limit := b.timing.MaxRetryDelay
	if be.local || hasAlternative && len(be.conns) > 0 {
		limit = b.timing.ResponseTimeout
	}
	return min(b.timing.MinRetryDelay<<min(be.failures-1, 16), limit)
}
