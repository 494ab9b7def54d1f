package tunnel

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/podroute"
)

// podDialTimeout leaves time for a second pod within a webhook's default timeout of 10 s.
const podDialTimeout = 4 * time.Second

// PodRouter is a podroute.Router.
type PodRouter interface {
	Targets(ctx context.Context, address netip.AddrPort) ([]podroute.Target, error)
	CheckNodeName(ctx context.Context, name string) error
}

// HasTunnel reports whether a node has a tunnel to this control plane.
func (p *ServerProxy) HasTunnel(node string) bool { return p.tunnelTo(node) != nil }

// tunnelTo returns the node's oldest tunnel, as konnectivity does, or nil. A newer one may be a duplicate.
func (p *ServerProxy) tunnelTo(node string) *tunnel {
	p.mu.Lock()
	defer p.mu.Unlock()
	if streams := p.open[node]; len(streams) > 0 {
		return streams[0].tunnel
	}
	return nil
}

// copyFromAgent diverts the packets of spliced connections: those that p.splicer has joined to a connection in another
// tunnel, their origin.
func (p *ServerProxy) copyFromAgent(t *tunnel, agent io.Reader) {
	copyPackets(t.toServer, agent, func(received packet) (diverted bool) { return p.splicer.fromNode(t, received) })
	close(t.closed)
	p.splicer.closeAll(t)
}

// copyFromServer diverts the dials to pods in other sites. They arrive in the tunnel with the default route, because
// konnectivity-server selects a tunnel only by an exact name or address.
func (p *ServerProxy) copyFromServer(ctx context.Context, t *tunnel, server io.Reader, defaultRoute bool) {
	copyPackets(t.toAgent, server, func(received packet) (diverted bool) {
		if !defaultRoute {
			return false
		}
		if received.packetType != dialRequest {
			return p.splicer.fromOrigin(t, received)
		}
		address, err := netip.ParseAddrPort(received.address)
		if err != nil || received.protocol != "tcp" {
			return false
		}
		go p.dialAddress(ctx, t, received, address)
		return true
	})
}

// dialAddress tries each pod that serves an address. origin is the tunnel in which the request arrived. If there is no
// such pod, that tunnel's own agent gets the request.
func (p *ServerProxy) dialAddress(ctx context.Context, origin *tunnel, request packet, address netip.AddrPort) {
	targets, err := p.Pods.Targets(ctx, address)
	if err != nil {
		p.Log.Warn("cannot look up the pods at an address, so it is dialed from this host", "address", address, "cause", err)
	}
	if len(targets) > 0 && targets[0].Node == "" { // The pod is in this control plane's own site.
		request.address, targets = targets[0].Address.String(), nil
	}
	if len(targets) == 0 {
		_, _ = origin.toAgent.Write(request.frame())
		return
	}
	var failures []string
	for _, target := range targets {
		node := p.tunnelTo(target.Node)
		if node == nil {
			failures = append(failures, fmt.Sprintf("node %s has no tunnel to this control plane; check that it is online", target.Node))
			continue
		}
		err := p.splicer.dial(connectionHalf{origin, request.dialID}, node, target.Address.String(), podDialTimeout)
		if err == nil {
			return
		}
		failures = append(failures, fmt.Sprintf("node %s did not connect to %s: %v", target.Node, target.Address, err))
	}
	origin.sendToServer(packet{packetType: dialResponse, dialID: request.dialID, failure: strings.Join(failures, "; ")})
}
