package siterules

import (
	"maps"
	"net/netip"
	"slices"
)

// LocalPod is the pod to which a node has given an address.
type LocalPod struct {
	// Namespace is empty if an earlier IPAM plugin gave the address.
	UID, Namespace string
}

// Filter says which new connections a node forwards from and to its pods.
type Filter struct {
	// Local has the addresses of the node's pods. A pod may always connect to itself, also through a Service.
	Local           []netip.Addr
	Ingress, Egress Allowlist
}

// Allowlist is one direction of a Filter. Whatever it does not list is denied, and so is an address that is given
// to a pod after the Filter was computed.
type Allowlist struct {
	// Open has the destinations of ingress, or the sources of egress, that are not isolated.
	Open  Ranges
	Flows []Flow
}

// Flow is allowed traffic. If Protocol is empty, it has every protocol and Ports is unused.
type Flow struct {
	Sources, Destinations Ranges
	Protocol              Protocol
	Ports                 Ranges
}

// Resolve returns the filter of the node with that podCIDR and those pods. The addresses of the node's own pods come
// from local alone, so they are right before the API has them, and when they have changed offline.
func (s *Site) Resolve(podCIDR netip.Prefix, local map[netip.Addr]LocalPod) Filter {
	r := resolver{site: s, podCIDR: podCIDR, local: local, addresses: make([][]Range, len(s.Pods)), isLocal: make([]bool, len(s.Pods)), index: map[string]int{}}
	for i, pod := range s.Pods {
		r.index[pod.UID] = i
	}
	addresses := slices.SortedFunc(maps.Keys(local), netip.Addr.Compare)
	for _, address := range addresses {
		if i, listed := r.index[local[address].UID]; listed {
			r.addresses[i], r.isLocal[i] = append(r.addresses[i], single(AddressAsNumber(address))), true
		}
	}
	for i, pod := range s.Pods {
		if _, isTaken := local[pod.Address]; !r.isLocal[i] && !isTaken && pod.Address.IsValid() && !podCIDR.Contains(pod.Address) {
			r.addresses[i] = []Range{single(AddressAsNumber(pod.Address))}
		}
	}
	return Filter{
		Local:   addresses,
		Ingress: r.allowlist(s.Ingress, func(own, peers Ranges) Flow { return Flow{Sources: peers, Destinations: own} }),
		Egress:  r.allowlist(s.Egress, func(own, peers Ranges) Flow { return Flow{Sources: own, Destinations: peers} }),
	}
}

type resolver struct {
	site    *Site
	podCIDR netip.Prefix
	local   map[netip.Addr]LocalPod
	// index finds a pod in site.Pods by its UID. addresses and isLocal have the same indexes.
	index     map[string]int
	addresses [][]Range
	isLocal   []bool
}

func (r resolver) allowlist(direction Direction, between func(own, peers Ranges) Flow) (list Allowlist) {
	isolated := map[int]bool{}
	for _, policy := range direction.Policies {
		var own []Range
		for _, pod := range policy.Pods {
			if r.isLocal[pod] {
				isolated[pod], own = true, append(own, r.addresses[pod]...)
			}
		}
		if len(own) == 0 {
			continue
		}
		for _, rule := range policy.Rules {
			if peers := r.peers(rule); len(peers) > 0 {
				list.Flows = append(list.Flows, r.withPorts(between(merge(own), peers), rule.Ports)...)
			}
		}
	}
	// A pod that the site's rules do not list yet is open if its namespace has no policy for this direction.
	var open []Range
	for address, pod := range r.local {
		if i, listed := r.index[pod.UID]; listed && !isolated[i] || !listed && slices.Contains(direction.NamespacesWithoutPolicy, pod.Namespace) {
			open = append(open, single(AddressAsNumber(address)))
		}
	}
	// Multicast, broadcasts and what a pod routes for others cannot be attributed to one pod. They are left alone
	// unless they could be an isolated pod's.
	if subnet := rangeOf(r.podCIDR); len(open) == len(r.local) {
		open = append(open, Ranges{{subnet.First, max(subnet.First, subnet.Last-1)}}.complement()...)
	}
	list.Open = merge(open)
	return list
}

func (r resolver) peers(rule Rule) Ranges {
	var peers []Range
	for _, pod := range rule.Pods {
		peers = append(peers, r.addresses[pod]...)
	}
	for _, block := range rule.Blocks {
		peers = append(peers, block.ranges()...)
	}
	return merge(peers)
}

// withPorts returns the parts of a flow that go to those ports.
func (r resolver) withPorts(flow Flow, ports []Port) (flows []Flow) {
	if len(ports) == 0 {
		return []Flow{flow}
	}
	for _, protocol := range Protocols() {
		var numbers []Range
		var names []string
		for _, port := range ports {
			switch {
			case port.Protocol != protocol:
			case port.Name != "":
				names = append(names, port.Name)
			default:
				numbers = append(numbers, Range{uint32(port.First), uint32(port.Last)})
			}
		}
		if len(numbers) > 0 {
			flows = append(flows, Flow{flow.Sources, flow.Destinations, protocol, merge(numbers)})
		}
		if len(names) == 0 {
			continue
		}
		byNumber := r.findNamedPorts(flow.Destinations, protocol, names)
		for _, number := range slices.Sorted(maps.Keys(byNumber)) {
			flows = append(flows, Flow{flow.Sources, merge(byNumber[number]), protocol, Ranges{single(uint32(number))}})
		}
	}
	return flows
}

// findNamedPorts returns the pods among destinations that have a port of those names, by that port's number.
func (r resolver) findNamedPorts(destinations Ranges, protocol Protocol, names []string) map[uint16][]Range {
	byNumber := map[uint16][]Range{}
	for i, pod := range r.site.Pods {
		for _, port := range pod.Ports {
			for _, address := range r.addresses[i] {
				if port.Protocol == protocol && slices.Contains(names, port.Name) && destinations.Contains(address.First) {
					byNumber[port.First] = append(byNumber[port.First], address)
				}
			}
		}
	}
	return byNumber
}
