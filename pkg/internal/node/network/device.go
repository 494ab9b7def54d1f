package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	// VXLANDevice is the name of the VXLAN link.
	VXLANDevice = nodeconfig.VXLANInterface
	// vni differs from flannel's 1, so that it does not conflict with an interface that flannel left behind.
	vni = 7445
	// vxlanOverhead is the inner Ethernet header and the VXLAN, UDP and IPv4 headers.
	vxlanOverhead = 14 + 8 + 8 + 20
)

// gateway is the address of the node's VXLAN link: the first of its podCIDR, which no pod gets.
func (n Node) gateway() net.IP { return n.PodCIDR.Addr().AsSlice() }

// mac is derived from the podCIDR. So it is the same after a reboot, and peers can compute it without
// any node publishing it.
func (n Node) mac() net.HardwareAddr { return append(net.HardwareAddr{0x02, 0x79}, n.gateway()...) }

// ensureDevice repairs the VXLAN link in place if it can, because recreating it deletes its routes.
func ensureDevice(self Node, maxMTU int) (netlink.Link, error) {
	underlay, err := underlayMTU(self.Address)
	if err != nil {
		return nil, err
	}
	// The link is not bound to a NIC, so it reaches each peer through the host's routes.
	want := &netlink.Vxlan{LinkAttrs: netlink.NewLinkAttrs(), VxlanId: vni, Port: nodeconfig.VXLANPort, SrcAddr: self.Address.AsSlice()}
	want.Name, want.MTU, want.HardwareAddr = VXLANDevice, min(underlay-vxlanOverhead, maxMTU), self.mac()

	link, err := netlink.LinkByName(VXLANDevice)
	if _, notFound := errors.AsType[netlink.LinkNotFoundError](err); err != nil && !notFound {
		return nil, err
	}
	if have, ok := link.(*netlink.Vxlan); !ok || have.VxlanId != vni || have.Port != nodeconfig.VXLANPort || !have.SrcAddr.Equal(want.SrcAddr) {
		if link != nil {
			if err := netlink.LinkDel(link); err != nil {
				return nil, err
			}
		}
		if err := netlink.LinkAdd(want); err != nil {
			return nil, fmt.Errorf("create it (requires the kernel module vxlan): %w", err)
		}
		link = want
	}
	if link.Attrs().MTU != want.MTU {
		if err := netlink.LinkSetMTU(link, want.MTU); err != nil {
			return nil, fmt.Errorf("set its MTU to %d: %w", want.MTU, err)
		}
		link.Attrs().MTU = want.MTU
	}
	if !slices.Equal(link.Attrs().HardwareAddr, want.HardwareAddr) {
		if err := netlink.LinkSetHardwareAddr(link, want.HardwareAddr); err != nil {
			return nil, fmt.Errorf("set its MAC: %w", err)
		}
	}
	if err := ensureAddress(link, self.gateway()); err != nil {
		return nil, fmt.Errorf("set its address: %w", err)
	}
	if link.Attrs().Flags&net.FlagUp == 0 {
		if err := netlink.LinkSetUp(link); err != nil {
			return nil, fmt.Errorf("bring it up (UDP port %d must be free): %w", nodeconfig.VXLANPort, err)
		}
	}
	return link, nil
}

func ensureAddress(link netlink.Link, ip net.IP) error {
	have, err := retryInterrupted(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_V4) })
	if err != nil {
		return err
	}
	return reconcile(have, []netlink.Addr{{IPNet: &net.IPNet{IP: ip, Mask: net.CIDRMask(32, 32)}}},
		func(a netlink.Addr) string { return a.IPNet.String() },
		func(a *netlink.Addr) error { return netlink.AddrReplace(link, a) },
		func(a *netlink.Addr) error { return netlink.AddrDel(link, a) })
}

var errNoAddress = errors.New("no network interface of this host has the node's InternalIP")

// underlayMTU returns the MTU of the interface that has the node's address, as a host may have no default route.
func underlayMTU(address netip.Addr) (int, error) {
	addrs, err := retryInterrupted(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_V4) })
	if err != nil {
		return 0, err
	}
	i := slices.IndexFunc(addrs, func(a netlink.Addr) bool { return a.IP.Equal(address.AsSlice()) })
	if i < 0 {
		return 0, fmt.Errorf("%w, %s: check the kubelet's --node-ip", errNoAddress, address)
	}
	link, err := netlink.LinkByIndex(addrs[i].LinkIndex)
	if err != nil {
		return 0, err
	}
	if link.Attrs().Flags&net.FlagLoopback != 0 {
		// For an address on loopback the physical interface is unknown, so Ethernet is assumed.
		return 1500, nil
	}
	return link.Attrs().MTU, nil
}

// retryInterrupted retries a netlink dump that the kernel interrupted because a pod was added or removed.
func retryInterrupted[T any](list func() ([]T, error)) (items []T, err error) {
	for range 10 {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

// reconcile removes what is not wanted and adds what is missing. It leaves the rest unchanged, so that
// traffic is not disrupted.
func reconcile[T any](have, want []T, key func(T) string, add, remove func(*T) error) error {
	missing := map[string]T{}
	for _, item := range want {
		missing[key(item)] = item
	}
	var errs []error
	collectError := func(verb, key string, err error) {
		if err != nil {
			errs = append(errs, fmt.Errorf("%s %s: %w", verb, key, err))
		}
	}
	for _, item := range have {
		if _, wanted := missing[key(item)]; wanted {
			delete(missing, key(item))
		} else {
			collectError("remove", key(item), remove(&item))
		}
	}
	for key, item := range missing {
		collectError("add", key, add(&item))
	}
	return errors.Join(errs...)
}
