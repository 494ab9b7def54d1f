// Package lanaddress makes one node of a site answer ARP requests for each Service's LAN address. kube-proxy then
// forwards the traffic, so the address is on no interface, and nothing is left behind when yurt-node stops.
//
// The nodes agree by ARP itself: the holder announces the address every second, and another node takes it when nobody
// answers for it. That needs neither the API nor gossip, and never takes the address of another device.
package lanaddress

import "time"

// tick is the election's unit of time. It counts ticks, so a wrong clock has no effect.
const tick = 250 * time.Millisecond

// These are in ticks.
const (
	announcePeriod = 4
	// probeAfter is the silence after which a node asks who has the address, in every other tick.
	probeAfter = 6
	// claimAfter is the silence after which the most preferred node takes the address.
	claimAfter = 12
	// conflictCheckPeriod is how often a holder, or a node that has found another device, asks who has the address.
	conflictCheckPeriod = 40
)

// hardwareAddress is the MAC address of a host, in a form that can be compared.
type hardwareAddress string

// action is what a node sends in one tick.
type action int

const (
	wait action = iota
	probe
	announce
)

// election is one node's part in choosing the holder of one address. It does no I/O.
type election struct {
	self    hardwareAddress
	holding bool
	// ticks counts from when the node took the address, or last heard another host use it.
	ticks int
	// peer is the node that last announced the address. otherDevice is another machine that uses it, or "".
	peer, otherDevice hardwareAddress
}

// step advances by one tick. A node that is not eligible gives the address up. Each unit of delay lets the other nodes
// take the address first.
func (e *election) step(isEligible bool, delay int) action {
	e.ticks++
	if e.holding && !isEligible {
		e.holding, e.ticks = false, 0
	}
	silence := e.ticks
	if e.otherDevice != "" {
		silence -= conflictCheckPeriod
	}
	switch {
	case e.holding && e.ticks%announcePeriod == 0:
		return announce
	case e.holding && e.ticks%conflictCheckPeriod == conflictCheckPeriod-1:
		return probe
	case e.holding:
	case !isEligible:
		e.ticks, e.otherDevice = 0, "" // Silence proves nothing unless the node has asked.
	case silence >= claimAfter+delay:
		e.holding, e.ticks, e.otherDevice = true, 0, ""
		return announce
	case silence >= probeAfter && silence%2 == 0:
		return probe
	}
	return wait
}

// recordUse records that another host uses the address. isAnnouncement is true for the packet of a node of the same site.
func (e *election) recordUse(from hardwareAddress, isAnnouncement bool) {
	if isAnnouncement {
		e.peer = from
	}
	if e.otherDevice = ""; from != e.peer {
		e.otherDevice = from
	}
	// Two nodes hold the address after a split LAN is joined again. One of them must keep it.
	if !e.holding || e.otherDevice != "" || from < e.self {
		e.holding, e.ticks = false, 0
	}
}
