package address

import (
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// AssignedAddress is an IPv4 address on one of the host's network interfaces.
type AssignedAddress struct {
	// Prefix is the address with the length of its subnet.
	Prefix         netip.Prefix
	Interface, MAC string
	// Leased is true for an address with a lifetime, as most DHCP clients set it.
	Leased bool
	// Up is true if the interface is up and has a carrier. Broadcast is false for a point-to-point link.
	Up, Broadcast bool
}

// ListAssigned returns the host's addresses. An interface's primary address comes before its others.
func ListAssigned() ([]AssignedAddress, error) {
	addrs, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	if err != nil {
		return nil, err
	}
	var all []AssignedAddress
	for _, addr := range addrs {
		link, err := netlink.LinkByIndex(addr.LinkIndex)
		if err != nil {
			return nil, err
		}
		ip, _ := netip.AddrFromSlice(addr.IP)
		bits, _ := addr.Mask.Size()
		attrs := link.Attrs()
		all = append(all, AssignedAddress{
			Prefix: netip.PrefixFrom(ip.Unmap(), bits), Interface: attrs.Name, MAC: attrs.HardwareAddr.String(),
			Leased: addr.Flags&unix.IFA_F_PERMANENT == 0, Up: attrs.RawFlags&unix.IFF_RUNNING != 0, Broadcast: attrs.Flags&net.FlagBroadcast != 0,
		})
	}
	return all, nil
}
