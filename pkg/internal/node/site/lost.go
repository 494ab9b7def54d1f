package site

import (
	"cmp"
	"slices"
	"time"
)

// discoveryRounds is how many periods gossip gets to find its peers after it starts.
const discoveryRounds = 4

// Lost returns the sorted names of the peers that have gossiped with this node on its current LAN before, and do not
// answer now. It is empty while this node does not gossip. The caller must not change the slice.
func (m *Membership) Lost() []string { return *cmp.Or(m.lost.Load(), new([]string)) }

func (m *Membership) findLost(peers []Peer) (lost []string) {
	if m.gossip == nil {
		return nil
	}
	// Gossip also restarts for new credentials. A peer that was lost before that stays lost.
	discovering := time.Since(m.gossip.started) < discoveryRounds*m.Period
	for _, peer := range peers {
		if !peer.Alive && m.gossip.lan.Contains(peer.Address) && (!discovering || slices.Contains(m.Lost(), peer.Name)) {
			lost = append(lost, peer.Name)
		}
	}
	return lost
}
