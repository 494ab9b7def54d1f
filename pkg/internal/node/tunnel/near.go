// Package tunnel carries konnectivity's streams from a host's agent to each control plane's server.
// The near end spreads them over the control planes. The far end vouches for the node's name, which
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

// Near is the end on every host. The agent dials it until it holds a stream to each server.
type Near struct {
	// Silent reports whether a control plane is known not to answer.
	Silent func(nodeconfig.Endpoint) bool
	Log    *slog.Logger

	mu     sync.Mutex
	routes []*route
}

// route is the way to one endpoint. Near.mu guards it.
type route struct {
	api       nodeconfig.Endpoint
	open      map[net.Conn]struct{} // the agent's connections
	misses    int
	restUntil time.Time
	retired   bool
}

// SetControlPlanes closes all tunnels if the list changed, since an agent learns the number of
// servers only from a new one.
func (n *Near) SetControlPlanes(endpoints []nodeconfig.Endpoint) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if slices.EqualFunc(n.routes, endpoints, func(r *route, api nodeconfig.Endpoint) bool { return r.api == api }) {
		return
	}
	for _, r := range n.routes {
		r.retired = true
		for conn := range r.open {
			_ = conn.Close()
		}
	}
	n.routes = nil
	for _, api := range endpoints {
		n.routes = append(n.routes, &route{api: api, open: map[net.Conn]struct{}{}})
	}
}

// Serve passes on the agent's connections until ctx ends. One that could only repeat a tunnel is
// closed, which costs the link nothing.
func (n *Near) Serve(ctx context.Context, listener net.Listener) {
	// Both ends ping, so TCP need not.
	dialer := net.Dialer{Timeout: dialTimeout, KeepAlive: -1}
	relay.Accept(ctx, listener, n.Log, func(agent net.Conn) {
		for _, r := range n.candidates(time.Now()) {
			if server, err := dialer.DialContext(ctx, "tcp", r.api.Store().String()); err == nil {
				n.carry(ctx, r, agent, server)
				return
			}
		}
	})
}

// candidates returns the routes that may lead to a server without a tunnel, the likeliest first.
func (n *Near) candidates(now time.Time) []*route {
	n.mu.Lock()
	defer n.mu.Unlock()
	var worthwhile []*route
	var inUse int
	for i, r := range n.routes {
		if len(r.open) > 0 {
			inUse++
		}
		// An outside endpoint comes last. If it is the only way in, it may hide several servers.
		mayHideMore := i == len(n.routes)-1 && inUse == 1
		if (len(r.open) == 0 || mayHideMore) && !now.Before(r.restUntil) && !n.Silent(r.api) {
			worthwhile = append(worthwhile, r)
		}
	}
	slices.SortStableFunc(worthwhile, func(x, y *route) int {
		return cmp.Or(cmp.Compare(x.misses, y.misses), cmp.Compare(len(x.open), len(y.open)))
	})
	return worthwhile
}

func (n *Near) carry(ctx context.Context, r *route, agent, server net.Conn) {
	n.mu.Lock()
	r.open[agent] = struct{}{}
	if r.retired {
		_ = agent.Close()
	}
	n.mu.Unlock()

	proven := time.AfterFunc(lasting, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		r.misses, r.restUntil = 0, time.Time{}
	})
	relay.Join(ctx, agent, server)

	n.mu.Lock()
	defer n.mu.Unlock()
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
