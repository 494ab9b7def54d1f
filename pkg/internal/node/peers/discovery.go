// Package peers finds the nodes on a LAN that share their downloads, and reads from them. It does not use the site's
// gossip, whose keys a node gets only after its first downloads.
package peers

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/broadcast"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	// A query is repeated, because Wi-Fi often loses broadcasts.
	queries       = 3
	queryInterval = 50 * time.Millisecond
	// reuseAnswers is how long one search serves the downloads that follow it.
	reuseAnswers = 2 * time.Second
	// maxPeers limits the work that forged answers can cause.
	maxPeers = 256
)

// Group is the nodes that share with each other.
type Group struct {
	// LAN is this node's address and subnet. No packet goes to another subnet, which might be behind the uplink.
	LAN  netip.Prefix
	Port uint16
	// ID is the result of GroupID.
	ID string
}

// GroupID tells sites and clusters on one LAN apart, and versions of the protocol. It is no secret.
func GroupID(caPEM []byte, site string) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "yurtadm.io/share/v1 %q %s", site, caPEM)))
}

// message is a query or its answer. Anyone can forge it, so it only says where a TLS connection is worth trying.
type message struct {
	Group     string               `json:"group"`
	Answer    bool                 `json:"answer,omitempty"`
	RateLimit nodeconfig.RateLimit `json:"rateLimit,omitempty"`
}

// Peer is an address that has answered.
type Peer struct {
	Address   netip.AddrPort
	RateLimit nodeconfig.RateLimit
}

// Discovery answers the queries of other nodes, and sends this node's. It sends nothing while no node downloads.
type Discovery struct {
	group              Group
	rateLimit          func() nodeconfig.RateLimit
	known              func() []netip.Addr
	unicast, broadcast net.PacketConn

	searching  sync.Mutex
	searchedAt time.Time
	found      []Peer

	mu      sync.Mutex
	answers map[netip.AddrPort]Peer // nil between searches
}

// Listen starts to answer queries. known returns addresses to query besides the broadcast address, for networks that
// forward no broadcasts. It is not called concurrently.
func Listen(ctx context.Context, group Group, rateLimit func() nodeconfig.RateLimit, known func() []netip.Addr) (_ *Discovery, err error) {
	d := &Discovery{group: group, rateLimit: rateLimit, known: known}
	if d.unicast, err = (&net.ListenConfig{}).ListenPacket(ctx, "udp4", d.Self().String()); err != nil {
		return nil, err
	}
	if d.broadcast, err = broadcast.Listen(ctx, netip.AddrPortFrom(broadcast.Address(group.LAN), group.Port)); err != nil {
		return nil, errors.Join(err, d.unicast.Close())
	}
	go d.receive(d.unicast)
	go d.receive(d.broadcast)
	return d, nil
}

func (d *Discovery) Close() error { return errors.Join(d.unicast.Close(), d.broadcast.Close()) }

// Self returns this node's address.
func (d *Discovery) Self() netip.AddrPort {
	return netip.AddrPortFrom(d.group.LAN.Addr(), d.group.Port)
}

func (d *Discovery) receive(conn net.PacketConn) {
	for packet := make([]byte, 512); ; {
		n, sender, err := conn.ReadFrom(packet)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		var m message
		udp, isUDP := sender.(*net.UDPAddr)
		if err != nil || !isUDP || json.Unmarshal(packet[:n], &m) != nil || m.Group != d.group.ID {
			continue
		}
		from := netip.AddrPortFrom(udp.AddrPort().Addr().Unmap(), d.group.Port)
		switch {
		case from == d.Self():
		case !m.Answer:
			d.send(from.Addr(), message{Answer: true, RateLimit: d.rateLimit()})
		case d.group.LAN.Contains(from.Addr()):
			d.mu.Lock()
			if d.answers != nil && len(d.answers) < maxPeers {
				d.answers[from] = Peer{from, m.RateLimit}
			}
			d.mu.Unlock()
		}
	}
}

// send always uses the group's port, because a firewall does not take an answer to a broadcast for a reply.
func (d *Discovery) send(to netip.Addr, m message) {
	if !d.group.LAN.Contains(to) {
		return
	}
	m.Group = d.group.ID
	packet, _ := json.Marshal(m) // Every value of the type can be encoded.
	// An error has the same effect as a lost packet.
	_, _ = d.unicast.WriteTo(packet, net.UDPAddrFromAddrPort(netip.AddrPortFrom(to, d.group.Port)))
}

// Search returns the peers that answer now, by ascending address. The caller must not change the slice.
func (d *Discovery) Search() []Peer {
	d.searching.Lock()
	defer d.searching.Unlock()
	if time.Since(d.searchedAt) < reuseAnswers {
		return d.found
	}
	d.mu.Lock()
	d.answers = map[netip.AddrPort]Peer{}
	d.mu.Unlock()
	targets := append([]netip.Addr{broadcast.Address(d.group.LAN)}, d.known()...)
	for range queries {
		for _, target := range targets {
			d.send(target, message{})
		}
		time.Sleep(queryInterval)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.found = slices.SortedFunc(maps.Values(d.answers), func(a, b Peer) int { return a.Address.Compare(b.Address) })
	d.answers, d.searchedAt = nil, time.Now()
	return d.found
}
