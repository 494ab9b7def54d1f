package cluster

import (
	"context"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// planePorts are the TCP ports of a control plane that another host needs.
func planePorts(forControlPlane bool) []uint16 {
	ports := []uint16{nodeconfig.APIServerPort, nodeconfig.StorePort}
	if forControlPlane {
		ports = append(ports, constants.EtcdListenClientPort, constants.EtcdListenPeerPort)
	}
	return ports
}

// findBlocked returns the ports of control planes that each machine cannot reach. It tries only the
// ways to and from new hosts. A node can do with one control plane, or with the endpoint.
func findBlocked(ctx context.Context, machines, planes []*machine, hasEndpoint bool) map[*machine][]netip.AddrPort {
	planes = filter(reached(planes), func(m *machine) bool { return m.ip.IsValid() })
	var (
		group   errgroup.Group
		mu      sync.Mutex
		blocked = map[*machine][]netip.AddrPort{}
	)
	group.SetLimit(8 * parallelHosts)
	for _, from := range reached(machines) {
		for _, to := range planes {
			// This run opens the firewall of each of its hosts.
			yetToOpen := to.facts.Firewall != "" && slices.Contains(machines, to)
			isNew := !from.claimed || from.ControlPlane && !to.claimed
			if from == to || yetToOpen || !isNew || hasEndpoint && !from.ControlPlane {
				continue
			}
			for _, port := range planePorts(from.ControlPlane) {
				group.Go(func() error {
					if address := netip.AddrPortFrom(to.ip, port); host.Blocked(ctx, from.conn, address) {
						mu.Lock()
						defer mu.Unlock()
						blocked[from] = append(blocked[from], address)
					}
					return nil
				})
			}
		}
	}
	_ = group.Wait()
	for from, addresses := range blocked {
		isOpen := func(to *machine) bool {
			return !slices.ContainsFunc(addresses, func(address netip.AddrPort) bool { return address.Addr() == to.ip })
		}
		if slices.SortFunc(addresses, netip.AddrPort.Compare); !from.ControlPlane && slices.ContainsFunc(planes, isOpen) {
			delete(blocked, from)
		}
	}
	return blocked
}

func (p *preflight) checkPorts(m *machine, found *findings) {
	if blocked := p.blocked[m]; len(blocked) > 0 {
		found.doubt("Blocked", "cannot reach "+ui.Some(namesOf(blocked, netip.AddrPort.String)),
			"open those TCP ports in the firewall between the hosts, or add the route")
	}
}
