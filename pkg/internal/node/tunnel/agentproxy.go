// Package tunnel carries konnectivity's streams from a host's agent to each control plane's server.
// The agent proxy spreads them over the control planes. The server proxy vouches for the node's name, which
// konnectivity itself would take on the agent's word.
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
	// lasting tells a tunnel from a connection that was refused, or that the agent closed because it
	// already had one to that server.
	lasting = 15 * time.Second
	// After freeMisses such connections in a row, a control plane gets rests that double up to longestRest.
	freeMisses  = 8
	longestRest = 5 * time.Minute
)

// AgentProxy is the end on every host. The agent dials it until it holds a stream to each server.
type AgentProxy struct {
	// Silent reports whether a control plane is known not to answer.
	Silent func(nodeconfig.Endpoint) bool
	Log    *slog.Logger

	mu     sync.Mutex
	routes []*route
}

// route is the way to one endpoint. AgentProxy.mu guards it.
type route struct {
	api       nodeconfig.Endpoint
	open      map[net.Conn]struct{} // the agent's connections
	misses    int
	restUntil time.Time
	retired   bool
}

// SetControlPlanes closes all tunnels if the list changed, since an agent learns the number of
// servers only from a new one.
func (p *AgentProxy) SetControlPlanes(endpoints []nodeconfig.Endpoint) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if slices.EqualFunc(p.routes, endpoints, func(r *route, api nodeconfig.Endpoint) bool { return r.api == api }) {
		return
	}
	for _, r := range p.routes {
		r.retired = true
		for conn := range r.open {
			_ = conn.Close()
		}
	}
	p.routes = nil
	for _, api := range endpoints {
		p.routes = append(p.routes, &route{api: api, open: map[net.Conn]struct{}{}})
	}
}

// Serve passes on the agent's connections until ctx ends. One that could only repeat a tunnel is
// closed, which costs the link nothing.
func (p *AgentProxy) Serve(ctx context.Context, listener net.Listener) {
	// Both ends ping, so TCP need not.
	dialer := net.Dialer{Timeout: dialTimeout, KeepAlive: -1}
	relay.Accept(ctx, listener, p.Log, func(agent net.Conn) {
		for _, r := range p.candidates(time.Now()) {
			if server, err := dialer.DialContext(ctx, "tcp", r.api.Store().String()); err == nil {
				p.carry(ctx, r, agent, server)
				return
			}
		}
	})
}

// candidates returns the routes that may lead to a server without a tunnel, the likeliest first.
func (p *AgentProxy) candidates(now time.Time) []*route {
	p.mu.Lock()
	defer p.mu.Unlock()
	var worthwhile []*route
	var inUse int
	for i, r := range p.routes {
		if len(r.open) > 0 {
			inUse++
		}
		// An outside endpoint comes last. If it is the only way in, it may hide several servers.
		mayHideMore := i == len(p.routes)-1 && inUse == 1
		if (len(r.open) == 0 || mayHideMore) && !now.Before(r.restUntil) && !p.Silent(r.api) {
			worthwhile = append(worthwhile, r)
		}
	}
	slices.SortStableFunc(worthwhile, func(x, y *route) int {
		return cmp.Or(cmp.Compare(x.misses, y.misses), cmp.Compare(len(x.open), len(y.open)))
	})
	return worthwhile
}

func (p *AgentProxy) carry(ctx context.Context, r *route, agent, server net.Conn) {
	p.mu.Lock()
	r.open[agent] = struct{}{}
	if r.retired {
		_ = agent.Close()
	}
	p.mu.Unlock()

	proven := time.AfterFunc(lasting, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		r.misses, r.restUntil = 0, time.Time{}
	})
	relay.Join(ctx, agent, server)

	p.mu.Lock()
	defer p.mu.Unlock()
	delete(r.open, agent)
	if proven.Stop() {
		r.miss(time.Now())
	}
}

func (r *route) miss(now time.Time) {
	if r.misses++; r.misses > freeMisses {
		r.restUntil = now.Add(min(time.Second<<min(r.misses-freeMisses, 16), longestRest))
	}
}
