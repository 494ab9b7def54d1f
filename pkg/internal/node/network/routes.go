package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
)

// fallbackMetric is the metric of the routes for the pod and service subnets, so that any other route wins.
const fallbackMetric = 4096

// ensurePeers adds a VXLAN FDB entry, a neighbour entry and a route for each peer, in that order.
// Peers are the other nodes of this node's site.
func (d Daemon) ensurePeers(link netlink.Link, self Node, peers []Node) error {
	index := link.Attrs().Index
	var forwarding, neighbours []netlink.Neigh
	routes := []netlink.Route{
		// Without a default route the host could not connect to a Service: the kernel looks for a route
		// before kube-proxy's rules see the packet.
		{LinkIndex: index, Dst: ipNet(d.ServiceSubnet), Src: self.Address.AsSlice(), Scope: netlink.SCOPE_LINK, Priority: fallbackMetric},
		// Packets for unreachable pods are dropped here, and do not leak to the site's router.
		{LinkIndex: index, Dst: ipNet(d.PodSubnet), Scope: netlink.SCOPE_LINK, Priority: fallbackMetric},
	}
	for _, peer := range peers {
		forwarding = append(forwarding, netlink.Neigh{
			LinkIndex: index, Family: syscall.AF_BRIDGE, Flags: netlink.NTF_SELF, State: netlink.NUD_PERMANENT,
			IP: peer.Address.AsSlice(), HardwareAddr: peer.mac(),
		})
		neighbours = append(neighbours, netlink.Neigh{
			LinkIndex: index, Family: netlink.FAMILY_V4, State: netlink.NUD_PERMANENT,
			IP: peer.gateway(), HardwareAddr: peer.mac(),
		})
		routes = append(routes, netlink.Route{LinkIndex: index, Dst: ipNet(peer.PodCIDR), Gw: peer.gateway(), Flags: int(netlink.FLAG_ONLINK), MTU: routeMTU(link.Attrs().MTU, peer)})
	}
	return errors.Join(
		ensureNeighbours(index, syscall.AF_BRIDGE, forwarding),
		ensureNeighbours(index, netlink.FAMILY_V4, neighbours),
		ensureRoutes(link, routes),
	)
}

func ensureNeighbours(index, family int, want []netlink.Neigh) error {
	have, err := retryInterrupted(func() ([]netlink.Neigh, error) { return netlink.NeighList(index, family) })
	if err != nil {
		return fmt.Errorf("list neighbours: %w", err)
	}
	have = slices.DeleteFunc(have, func(n netlink.Neigh) bool { return n.State&netlink.NUD_PERMANENT == 0 })
	key := func(n netlink.Neigh) string { return fmt.Sprintf("neighbour %s at %s", n.IP, n.HardwareAddr) }
	return reconcile(have, want, key, netlink.NeighSet, netlink.NeighDel)
}

func ensureRoutes(link netlink.Link, want []netlink.Route) error {
	have, err := retryInterrupted(func() ([]netlink.Route, error) { return netlink.RouteList(link, netlink.FAMILY_V4) })
	if err != nil {
		return fmt.Errorf("list routes: %w", err)
	}
	key := func(r netlink.Route) string {
		return fmt.Sprintf("route %s via %s from %s metric %d mtu %d", r.Dst, r.Gw, r.Src, r.Priority, r.MTU)
	}
	return reconcile(have, want, key, netlink.RouteReplace, netlink.RouteDel)
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Masked().Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), 32)}
}
