package address

import (
	"net/netip"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// location is where the node's address was last seen.
type location struct {
	Interface string `json:"interface"`
	MAC       string `json:"mac"`
	// Static are the static addresses that the interface had beside the node's leased one. They serve something else,
	// and must not take its place while the DHCP server is down.
	Static []netip.Addr `json:"static,omitempty"`
	// HadLease is set if the interface had a leased address beside the node's static one, which no lease replaces then.
	HadLease bool `json:"hadLease,omitempty"`
}

func locationOf(own AssignedAddress, all []AssignedAddress) location {
	found := location{Interface: own.Interface, MAC: own.MAC}
	for _, other := range all {
		switch {
		case other.Interface != own.Interface || other.Leased == own.Leased:
		case other.Leased:
			found.HadLease = true
		default:
			found.Static = append(found.Static, other.Prefix.Addr())
		}
	}
	return found
}

// chooseReplacement returns the address that replaces a lost one, or the zero address. It never moves to another
// interface, which may be a metered link that the site's other nodes cannot reach.
func (l location) chooseReplacement(lost netip.Addr, all []AssignedAddress) netip.Addr {
	nameExists := slices.ContainsFunc(all, func(a AssignedAddress) bool { return a.Interface == l.Interface })
	var chosen AssignedAddress
	for _, a := range all {
		var sameInterface bool
		switch {
		case l.Interface == "": // The address was lost before this program first ran.
			sameInterface = a.Prefix.Contains(lost)
		case nameExists:
			sameInterface = a.Interface == l.Interface
		default: // A kernel upgrade can rename an interface. A VLAN shares its parent's MAC, so the subnet must match too.
			sameInterface = l.MAC != "" && a.MAC == l.MAC && a.Prefix.Contains(lost)
		}
		servesOtherUse := slices.Contains(l.Static, a.Prefix.Addr()) || l.HadLease && a.Leased
		if sameInterface && isUsable(a) && !servesOtherUse && (!chosen.Prefix.IsValid() || a.Leased && !chosen.Leased) {
			chosen = a
		}
	}
	return chosen.Prefix.Addr()
}

func isUsable(a AssignedAddress) bool {
	// A static /32 on a LAN is a virtual IP, which may move to another host.
	isVirtual := a.Prefix.IsSingleIP() && a.Broadcast && !a.Leased
	return a.Up && a.Prefix.Addr().IsGlobalUnicast() && !isVirtual && a.Interface != nodeconfig.PodBridge && a.Interface != nodeconfig.VXLANInterface
}
