// Package tunnel proxies konnectivity's streams from a host's agent to the server on each control
// plane. The agent proxy spreads them over the control planes. The server proxy takes the node's name
// from its certificate, because konnectivity itself would trust any name that the agent sends. It also
// sends the API server's connections to a pod in another site through the tunnel of that pod's node.
package tunnel

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/relay"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	dialTimeout = 5 * time.Second
	// establishedAfter is how long a connection must last to count as a tunnel. A shorter one was
	// rejected, or closed by the agent because it already had a tunnel to that server.
	establishedAfter = 15 * time.Second
	// After failuresBeforeBackoff short connections in a row, a control plane is retried with
	// exponential backoff up to maxBackoff.
	failuresBeforeBackoff = 8
	maxBackoff            = 5 * time.Minute
)

// AgentProxy runs on every host. konnectivity-agent dials this proxy repeatedly, until the agent has a stream to
// each server.
type AgentProxy struct {
	// IsUnreachable reports whether a control plane is known to be unreachable.
	IsUnreachable func(nodeconfig.Endpoint) bool
	Log           *slog.Logger

	mu     sync.Mutex
	routes []*route
}

// route is the connection state of one endpoint. AgentProxy.mu guards it.
type route struct {
	api          nodeconfig.Endpoint   // the API server's endpoint; tunnels go to the image store's port on that host
	open         map[net.Conn]struct{} // the agent's connections
	failures     int
	backoffUntil time.Time
	removed      bool
}

// SetControlPlanes closes all tunnels if the list changed, since an agent receives the number of
// servers only on a new tunnel.
func (p *AgentProxy) SetControlPlanes(endpoints []nodeconfig.Endpoint) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if slices.EqualFunc(p.routes, endpoints, func(r *route, api nodeconfig.Endpoint) bool { return r.api == api }) {
		return
	}
	for _, r := range p.routes {
		r.removed = true
		for conn := range r.open {
			_ = conn.Close()
		}
	}
	p.routes = nil
	for _, api := range endpoints {
		p.routes = append(p.routes, &route{api: api, open: map[net.Conn]struct{}{}})
	}
}

// Serve proxies the agent's connections until ctx is done. A connection that could only duplicate a
// tunnel is closed locally, without network traffic.
func (p *AgentProxy) Serve(ctx context.Context, listener net.Listener) {
	// Both sides send pings, so TCP keepalive is not needed.
	dialer := net.Dialer{Timeout: dialTimeout, KeepAlive: -1}
	relay.Accept(ctx, listener, p.Log, func(agent net.Conn) {
		for _, r := range p.candidates(time.Now()) {
			if server, err := dialer.DialContext(ctx, "tcp", r.api.ImageStoreEndpoint().String()); err == nil {
				p.proxy(ctx, r, agent, server)
				return
			}
		}
	})
}

// candidates returns the routes that may lead to a server without a tunnel, the most likely first.
func (p *AgentProxy) candidates(now time.Time) []*route {
	p.mu.Lock()
	defer p.mu.Unlock()
	var eligible []*route
	var inUse int
	for i, r := range p.routes {
		if len(r.open) > 0 {
			inUse++
		}
		// An external endpoint, such as the user's own load balancer, is last in the list. If it is the only reachable
		// one, several servers may be behind it.
		mayHaveMoreServers := i == len(p.routes)-1 && inUse == 1
		if (len(r.open) == 0 || mayHaveMoreServers) && !now.Before(r.backoffUntil) && !p.IsUnreachable(r.api) {
			eligible = append(eligible, r)
		}
	}
	slices.SortStableFunc(eligible, func(x, y *route) int {
		return cmp.Or(cmp.Compare(x.failures, y.failures), cmp.Compare(len(x.open), len(y.open)))
	})
	return eligible
}

func (p *AgentProxy) proxy(ctx context.Context, r *route, agent, server net.Conn) {
	p.mu.Lock()
	r.open[agent] = struct{}{}
	if r.removed {
		_ = agent.Close()
	}
	p.mu.Unlock()

	established := time.AfterFunc(establishedAfter, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		r.failures, r.backoffUntil = 0, time.Time{}
	})
	relay.CopyBothWays(ctx, agent, server)

	p.mu.Lock()
	defer p.mu.Unlock()
	delete(r.open, agent)
	if established.Stop() { // The connection ended before establishedAfter.
		r.recordFailure(time.Now())
	}
}

func (r *route) recordFailure(now time.Time) {
	if r.failures++; r.failures > failuresBeforeBackoff {
		r.backoffUntil = now.Add(min(time.Second<<min(r.failures-failuresBeforeBackoff, 16), maxBackoff))
	}
}
