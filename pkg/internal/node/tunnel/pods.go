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
func (p *ServerProxy) HasTunnel(node string) bool { return p.linkTo(node) != nil }

// linkTo returns the node's oldest tunnel, as konnectivity does, or nil. A newer one may be a duplicate.
func (p *ServerProxy) linkTo(node string) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if streams := p.open[node]; len(streams) > 0 {
		return streams[0].link
	}
	return nil
}

func (p *ServerProxy) copyFromAgent(l *link, agent io.Reader) {
	copyPackets(l.toServer, agent, func(received packet) bool { return p.splicer.fromNode(l, received) })
	close(l.closed)
	p.splicer.closeAll(l)
}

// copyFromServer diverts the dials to pods in other sites. They arrive in the tunnel with the default route, because
// konnectivity-server selects a tunnel only by an exact name or address.
func (p *ServerProxy) copyFromServer(ctx context.Context, l *link, server io.Reader, defaultRoute bool) {
	copyPackets(l.toAgent, server, func(received packet) bool {
		if !defaultRoute {
			return false
		}
		if received.packetType != dialRequest {
			return p.splicer.fromOrigin(l, received)
		}
		address, err := netip.ParseAddrPort(received.address)
		if err != nil || received.protocol != "tcp" {
			return false
		}
		go p.dialAddress(ctx, l, received, address)
		return true
	})
}

// dialAddress tries each pod that serves an address. If there is none, the origin's own agent gets the request.
func (p *ServerProxy) dialAddress(ctx context.Context, origin *link, request packet, address netip.AddrPort) {
	targets, err := p.Pods.Targets(ctx, address)
	if err != nil {
		p.Log.Warn("cannot look up the pods at an address, so it is dialed from this host", "address", address, "cause", err)
	}
	if len(targets) > 0 && targets[0].Node == "" {
		request.address, targets = targets[0].Address.String(), nil
	}
	if len(targets) == 0 {
		_, _ = origin.toAgent.Write(request.frame())
		return
	}
	var failures []string
	for _, target := range targets {
		node := p.linkTo(target.Node)
		if node == nil {
			failures = append(failures, fmt.Sprintf("node %s has no tunnel to this control plane; check that it is online", target.Node))
			continue
		}
		err := p.splicer.dial(half{origin, request.dialID}, node, target.Address.String(), podDialTimeout)
		if err == nil {
			return
		}
		failures = append(failures, fmt.Sprintf("node %s did not connect to %s: %v", target.Node, target.Address, err))
	}
	origin.sendToServer(packet{packetType: dialResponse, dialID: request.dialID, failure: strings.Join(failures, "; ")})
}
