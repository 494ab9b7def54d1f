package provision

import (
	"context"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// controlPlanePorts are the TCP ports of a control plane that another host needs. With forControlPlane,
// that host is a control plane too, and also needs etcd's ports.
func controlPlanePorts(forControlPlane bool) []uint16 {
	ports := []uint16{nodeconfig.APIServerPort, nodeconfig.StorePort}
	if forControlPlane {
		ports = append(ports, constants.EtcdListenClientPort, constants.EtcdListenPeerPort)
	}
	return ports
}

// FindBlockedPorts returns the control plane ports that each host cannot reach, by host address. It tests only
// connections to and from new hosts. A node needs only one reachable control plane, or the control plane
// endpoint. hasEndpoint is true if the spec sets controlPlaneEndpoint.
func FindBlockedPorts(ctx context.Context, hosts, controlPlanes []*session.Host, hasEndpoint bool) map[string][]netip.AddrPort {
	controlPlanes = lists.Filter(session.Reachable(controlPlanes), func(h *session.Host) bool { return h.Observed.IP.IsValid() })
	var (
		group   errgroup.Group
		mu      sync.Mutex
		blocked = map[string][]netip.AddrPort{}
	)
	group.SetLimit(8 * session.ParallelHosts)
	for _, from := range session.Reachable(hosts) {
		for _, to := range controlPlanes {
			// Skip a control plane whose firewall this run will open later.
			firewallPending := to.Observed.Facts.Firewall != "" && slices.Contains(hosts, to)
			isNew := !from.Observed.Managed || from.ControlPlane && !to.Observed.Managed
			if from == to || firewallPending || !isNew || hasEndpoint && !from.ControlPlane {
				continue
			}
			for _, port := range controlPlanePorts(from.ControlPlane) {
				group.Go(func() error {
					if address := netip.AddrPortFrom(to.Observed.IP, port); host.IsPortBlocked(ctx, from.Conn, address) {
						mu.Lock()
						defer mu.Unlock()
						blocked[from.Address] = append(blocked[from.Address], address)
					}
					return nil
				})
			}
		}
	}
	_ = group.Wait()
	for _, from := range hosts {
		addresses := blocked[from.Address]
		isOpen := func(to *session.Host) bool {
			return !slices.ContainsFunc(addresses, func(address netip.AddrPort) bool { return address.Addr() == to.Observed.IP })
		}
		if slices.SortFunc(addresses, netip.AddrPort.Compare); !from.ControlPlane && slices.ContainsFunc(controlPlanes, isOpen) {
			delete(blocked, from.Address)
		}
	}
	return blocked
}
