// Package ipam is the CNI plugin that gives a pod an address, and the same one after a reboot.
//
// An address is held by a sandbox, which a reboot ends, and leased to a pod, which outlives it.
package ipam

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
)

// claim names who asks for an address.
type claim struct {
	// Sandbox is the container's ID.
	Sandbox   string `json:"sandbox,omitempty"`
	Interface string `json:"interface"`
	// Pod is the pod's UID, or "" for a container that is not a pod.
	Pod string `json:"pod,omitempty"`
}

// lease is the part of a claim that outlives its sandbox.
func (c claim) lease() claim { return claim{Interface: c.Interface, Pod: c.Pod} }

func gateway(subnet netip.Prefix) netip.Addr { return subnet.Masked().Addr().Next() }

// usable leaves out the network's own address, the gateway and the broadcast address.
func usable(subnet netip.Prefix, addr netip.Addr) bool {
	return gateway(subnet).Less(addr) && subnet.Contains(addr.Next())
}

// held returns the address that a sandbox holds.
func (l *ledger) held(c claim) (netip.Addr, bool) {
	for addr, holder := range l.holds {
		if holder.Sandbox == c.Sandbox && holder.Interface == c.Interface {
			return addr, true
		}
	}
	return netip.Addr{}, false
}

func (l *ledger) acquire(subnet netip.Prefix, c claim) (netip.Addr, error) {
	if addr, ok := l.held(c); ok && usable(subnet, addr) {
		return addr, nil
	}
	if err := l.release(c); err != nil {
		return netip.Addr{}, err
	}
	addr, err := l.choose(subnet, c)
	if err != nil {
		return addr, err
	}
	for other, lessee := range l.leases {
		mine := lessee == c.lease()
		if other == addr && !mine || other != addr && mine || !usable(subnet, other) {
			if err := l.leases.remove(l.dirs.leases, other); err != nil {
				return addr, err
			}
		}
	}
	if c.Pod != "" {
		if err := l.leases.put(l.dirs.leases, addr, c.lease()); err != nil {
			return addr, err
		}
	}
	return addr, l.holds.put(l.dirs.holds, addr, c)
}

func (l *ledger) choose(subnet netip.Prefix, c claim) (netip.Addr, error) {
	// A pod whose last sandbox was never torn down gets another address: that one may still be on a link.
	for addr, lessee := range l.leases {
		if lessee == c.lease() && usable(subnet, addr) && !l.holds.has(addr) {
			return addr, nil
		}
	}
	last := l.cursor()
	if !last.IsValid() && len(l.leases) > 0 {
		last = slices.MaxFunc(slices.Collect(maps.Keys(l.leases)), netip.Addr.Compare)
	}
	if !usable(subnet, last) {
		last = gateway(subnet).Next()
		if !l.holds.has(last) && !l.leases.has(last) {
			return last, l.setCursor(last)
		}
	}
	// Pods that have ended keep their leases until they are deleted, and must not shut others out.
	var idle netip.Addr
	for addr := last; ; {
		if addr = addr.Next(); !usable(subnet, addr) {
			addr = gateway(subnet).Next()
		}
		switch {
		case l.holds.has(addr):
		case !l.leases.has(addr):
			return addr, l.setCursor(addr)
		case !idle.IsValid():
			idle = addr
		}
		if addr == last {
			break
		}
	}
	if !idle.IsValid() {
		return idle, fmt.Errorf("every address of %s is in use: run fewer pods on this node", subnet)
	}
	return idle, l.setCursor(idle)
}

// release ends a sandbox's hold, if it has one, and the leases of all pods that are gone.
func (l *ledger) release(c claim) error {
	if addr, ok := l.held(c); ok {
		if err := l.holds.remove(l.dirs.holds, addr); err != nil {
			return err
		}
	}
	for addr, lessee := range l.leases {
		var err error
		holder, held := l.holds[addr]
		switch {
		case held && lessee.Pod == "" && holder.Pod != "": // The lease's file was damaged.
			err = l.leases.put(l.dirs.leases, addr, holder.lease())
		case !held && l.gone(lessee.Pod):
			err = l.leases.remove(l.dirs.leases, addr)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
