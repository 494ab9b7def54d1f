// Package ipam is the CNI IPAM plugin. It gives a pod an address, and the same one after a reboot.
//
// An address is allocated to a sandbox, which does not survive a reboot, and leased to a pod, which does.
package ipam

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
)

// owner identifies the sandbox and the pod that an address belongs to.
type owner struct {
	// Sandbox is the container's ID.
	Sandbox   string `json:"sandbox,omitempty"`
	Interface string `json:"interface"`
	// Pod is the pod's UID, or "" for a container that is not a pod.
	Pod string `json:"pod,omitempty"`
	// Namespace is the pod's. Only an allocation has it, and only if this version made it.
	Namespace string `json:"namespace,omitempty"`
}

// withoutSandbox returns the owner to record in a lease: the fields that stay the same when the pod gets a new sandbox.
func (o owner) withoutSandbox() owner { return owner{Interface: o.Interface, Pod: o.Pod} }

func gateway(subnet netip.Prefix) netip.Addr { return subnet.Masked().Addr().Next() }

// isUsable excludes the network address, the gateway and the broadcast address.
func isUsable(subnet netip.Prefix, addr netip.Addr) bool {
	return gateway(subnet).Less(addr) && subnet.Contains(addr.Next())
}

// findAllocation returns the address that is allocated to a sandbox.
func (s *store) findAllocation(o owner) (netip.Addr, bool) {
	for addr, allocatedTo := range s.allocations {
		if allocatedTo.Sandbox == o.Sandbox && allocatedTo.Interface == o.Interface {
			return addr, true
		}
	}
	return netip.Addr{}, false
}

func (s *store) acquire(subnet netip.Prefix, o owner) (netip.Addr, error) {
	if addr, ok := s.findAllocation(o); ok && isUsable(subnet, addr) {
		return addr, nil
	}
	if err := s.release(o); err != nil {
		return netip.Addr{}, err
	}
	addr, err := s.chooseAddress(subnet, o)
	if err != nil {
		return addr, err
	}
	for other, leasedTo := range s.leases {
		isOwnLease := leasedTo == o.withoutSandbox()
		if other == addr && !isOwnLease || other != addr && isOwnLease || !isUsable(subnet, other) {
			if err := s.leases.remove(s.dirs.leases, other); err != nil {
				return addr, err
			}
		}
	}
	if o.Pod != "" {
		if err := s.leases.put(s.dirs.leases, addr, o.withoutSandbox()); err != nil {
			return addr, err
		}
	}
	return addr, s.allocations.put(s.dirs.allocations, addr, o)
}

func (s *store) chooseAddress(subnet netip.Prefix, o owner) (netip.Addr, error) {
	// A pod whose last sandbox was never torn down gets another address: the old one may still be on an
	// interface.
	for addr, leasedTo := range s.leases {
		if leasedTo == o.withoutSandbox() && isUsable(subnet, addr) && !s.allocations.has(addr) {
			return addr, nil
		}
	}
	last := s.readLastAssigned()
	if !last.IsValid() && len(s.leases) > 0 {
		last = slices.MaxFunc(slices.Collect(maps.Keys(s.leases)), netip.Addr.Compare)
	}
	if !isUsable(subnet, last) {
		last = gateway(subnet).Next()
		if !s.allocations.has(last) && !s.leases.has(last) {
			return last, s.writeLastAssigned(last)
		}
	}
	// Terminated pods keep their leases until they are deleted, but must not block new pods.
	var reclaimable netip.Addr
	for addr := last; ; {
		if addr = addr.Next(); !isUsable(subnet, addr) {
			addr = gateway(subnet).Next()
		}
		switch {
		case s.allocations.has(addr): // A sandbox uses it.
		case !s.leases.has(addr):
			return addr, s.writeLastAssigned(addr)
		case !reclaimable.IsValid():
			reclaimable = addr
		}
		if addr == last {
			break
		}
	}
	if !reclaimable.IsValid() {
		return reclaimable, fmt.Errorf("every address of %s is in use: run fewer pods on this node", subnet)
	}
	return reclaimable, s.writeLastAssigned(reclaimable)
}

// release removes a sandbox's allocation, if it has one, and the leases of all deleted pods.
func (s *store) release(o owner) error {
	if addr, ok := s.findAllocation(o); ok {
		if err := s.allocations.remove(s.dirs.allocations, addr); err != nil {
			return err
		}
	}
	for addr, leasedTo := range s.leases {
		var err error
		allocatedTo, allocated := s.allocations[addr]
		switch {
		case allocated && leasedTo.Pod == "" && allocatedTo.Pod != "": // The lease file was corrupted.
			err = s.leases.put(s.dirs.leases, addr, allocatedTo.withoutSandbox())
		case !allocated && s.isPodDeleted(leasedTo.Pod):
			err = s.leases.remove(s.dirs.leases, addr)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
