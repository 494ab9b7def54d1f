package lanaddress

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/yurtadm/yurtadm/pkg/internal/node/address"
	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// LANs are the networks that a host is attached to.
type LANs struct {
	// Assigned are the host's own addresses.
	Assigned []address.AssignedAddress
	// Reserved are those of its gateways and of its site's nodes, which stay theirs while they are down.
	Reserved []netip.Addr
	// InUse are those for which another device answers at the moment.
	InUse []netip.Addr
}

// ReadLANs returns the networks of this host.
func ReadLANs(site network.Nodes) (LANs, error) {
	assigned, err := address.ListAssigned()
	if err != nil {
		return LANs{}, err
	}
	lans := LANs{Assigned: slices.DeleteFunc(assigned, func(a address.AssignedAddress) bool {
		return !a.Broadcast || a.Interface == nodeconfig.PodBridge || a.Interface == nodeconfig.VXLANInterface
	})}
	routes, err := netlink.RouteList(nil, netlink.FAMILY_V4)
	for _, route := range routes {
		if gateway, ok := netip.AddrFromSlice(route.Gw); ok {
			lans.Reserved = append(lans.Reserved, gateway.Unmap())
		}
	}
	for _, node := range site {
		lans.Reserved = append(lans.Reserved, node.Address)
	}
	slices.SortFunc(lans.Reserved, netip.Addr.Compare)
	return lans, err
}

// Find returns the host's own address on the LAN of a Service's address, or why the host cannot answer at it.
func (l LANs) Find(wanted netip.Addr) (address.AssignedAddress, error) {
	if slices.Contains(l.Reserved, wanted) || slices.ContainsFunc(l.Assigned, func(a address.AssignedAddress) bool { return a.Prefix.Addr() == wanted }) {
		return address.AssignedAddress{}, errors.New("it is the address of a node or of a gateway")
	}
	i := slices.IndexFunc(l.Assigned, func(a address.AssignedAddress) bool { return a.Prefix.Contains(wanted) })
	if i < 0 {
		return address.AssignedAddress{}, errors.New("it is in none of the host's subnets")
	}
	subnet := l.Assigned[i].Prefix.Masked()
	hostMask := ^uint32(0) >> subnet.Bits()
	if host := binary.BigEndian.Uint32(wanted.AsSlice()) & hostMask; host == 0 || host == hostMask {
		return address.AssignedAddress{}, fmt.Errorf("it is the first or last address of %s", subnet)
	}
	return l.Assigned[i], nil
}

// CanAnswerAt reports whether the host can answer at a Service's address.
func (l LANs) CanAnswerAt(wanted netip.Addr) bool {
	_, err := l.Find(wanted)
	return err == nil && !slices.Contains(l.InUse, wanted)
}
