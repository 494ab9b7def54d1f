// Package site tells a node which other nodes of its site are alive, and at which addresses. The nodes gossip on
// their LAN, so it works without the API.
package site

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const credentialsVersion = 1

// Peer is another node of the site.
type Peer struct {
	Name string
	// Address is the last one that the peer has confirmed, if any.
	Address netip.Addr
	// Alive is true while the peer responds at Address. It is false for a peer in another subnet, or with an earlier
	// yurt-node, and while this node is not on its LAN.
	Alive bool
}

// Membership is a node's view of its site.
type Membership struct {
	Name string
	Port uint16
	// CredentialsFile keeps the Credentials. PodNetworkStateDir is the pod network's state, where peers' addresses are kept.
	CredentialsFile, PodNetworkStateDir string
	// LAN returns the node's address and subnet, or the zero value while it is not connected.
	LAN   func() netip.Prefix
	Fetch func(context.Context) (Credentials, error)
	// Period is how often a peer is probed. A lost peer is detected after about four periods.
	Period time.Duration
	Log    *slog.Logger

	credentials atomic.Pointer[Credentials]
	peers       atomic.Pointer[[]Peer]
	lost        atomic.Pointer[[]string]
	problem     atomic.Pointer[condition.Problem]
	// Each of these makes refreshCredentials fetch new credentials. sawUnknownNode is set by a message with the site's
	// key from a node whose public key is not in the credentials.
	nodesChanged, sawUnknownNode atomic.Bool

	// Only sync uses these.
	gossip    *gossip
	nodes     network.NodesFile
	addresses map[string]network.PeerAddress
}

// Peers returns the other nodes of the site, sorted by name. The caller must not change the slice.
func (m *Membership) Peers() []Peer { return *cmp.Or(m.peers.Load(), new([]Peer)) }

// Problem returns the reason why this node cannot gossip, if any.
func (m *Membership) Problem() condition.Problem {
	return *cmp.Or(m.problem.Load(), &condition.Problem{})
}

// Run gossips until ctx ends. It opens no port while the node has no peers.
func (m *Membership) Run(ctx context.Context) {
	credentials, err := durable.Load[Credentials](m.CredentialsFile, credentialsVersion)
	if err = errors.Join(err, credentials.validate()); err != nil {
		m.Log.Warn("cannot read the site's saved keys, so gossip waits for a control plane", "cause", err)
		credentials = Credentials{}
	}
	m.credentials.Store(&credentials)
	if m.addresses, err = network.ReadPeerAddresses(m.PodNetworkStateDir); err != nil {
		m.Log.Warn("cannot read the saved addresses of peers", "cause", err)
	}
	m.nodes = network.NodesFile{Dir: m.PodNetworkStateDir}
	m.nodes.Reload()

	var refreshing sync.WaitGroup
	defer refreshing.Wait()
	refreshing.Go(func() { m.refreshCredentials(ctx) })
	defer m.stopGossip()
	var last string
	for ticks := time.Tick(m.Period); ; {
		switch err := m.sync(ctx); {
		case err == nil:
			last = ""
			m.problem.Store(nil)
		case err.Error() != last:
			last = err.Error()
			m.Log.Error("cannot gossip with the site's nodes", "cause", err)
		default: // Only a repeated error is reported, because the address may just have changed.
			m.problem.Store(&condition.Problem{Reason: nodeconfig.GossipFailed, Cause: last})
		}
		var changed <-chan struct{}
		if m.gossip != nil {
			changed = m.gossip.changed
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-ticks:
		}
	}
}

func (m *Membership) stopGossip() {
	if m.gossip != nil {
		m.gossip.stop()
		m.gossip = nil
	}
}

func (m *Membership) sync(ctx context.Context) (err error) {
	credentials, lan := *m.credentials.Load(), m.LAN()
	if before := m.nodes.Nodes; m.nodes.Reload() && needsCredentials(m.Name, credentials.Site != "", before, m.nodes.Nodes) {
		m.nodesChanged.Store(true)
	}
	if m.gossip != nil && (m.gossip.lan != lan || !reflect.DeepEqual(m.gossip.credentials, credentials)) {
		m.stopGossip()
	}
	// Gossip needs a broadcast address, which IPv6 and the subnets /31 and /32 do not have.
	if m.gossip == nil && len(credentials.Peers) > 0 && lan.Addr().Is4() && lan.Bits() <= 30 {
		if m.gossip, err = startGossip(ctx, m.Name, lan, m.Port, credentials, m.Period); err != nil {
			err = fmt.Errorf("listen on TCP and UDP port %d: %w", m.Port, err)
		}
	}
	return errors.Join(err, m.publish(credentials))
}

// needsCredentials reports whether a change of the pod network's nodes affects the credentials. Those are the nodes
// of the same site or, for a node without a site, all nodes without one. They change often, so such a node fetches
// only when all the others, including the control planes, are gone from its list: then it has been given a site.
func needsCredentials(self string, hasSite bool, before, after network.Nodes) bool {
	kept := 0
	for name := range before {
		if _, found := after[name]; found && name != self {
			kept++
		}
	}
	sameNames := len(before) == len(after) && kept == len(after)-1
	return !sameNames && (hasSite || kept == 0)
}

// publish passes what gossip has learned to Peers, to Lost and to the pod network.
func (m *Membership) publish(credentials Credentials) error {
	var confirmed, alive map[string]netip.Addr
	if m.gossip != nil {
		confirmed, alive = m.gossip.confirmedPeers(), m.gossip.alivePeers()
	}
	var (
		peers     []Peer
		hints     []netip.Addr // where gossip should look for the peers that are not alive
		addresses = map[string]network.PeerAddress{}
	)
	for _, name := range slices.Sorted(maps.Keys(credentials.Peers)) {
		known, inAPI := m.addresses[name], m.nodes.Nodes[name].Address
		if address := confirmed[name]; address.IsValid() && (address != known.Address || alive[name] == address) {
			// The confirmed address overrides the Node's InternalIP only until that InternalIP changes.
			known = network.PeerAddress{Address: address, Replaces: inAPI}
		}
		if known.Address.IsValid() {
			addresses[name] = known
		}
		peer := Peer{Name: name, Address: known.Address, Alive: alive[name].IsValid() && alive[name] == known.Address}
		if peers = append(peers, peer); !peer.Alive {
			hints = append(hints, slices.Compact([]netip.Addr{known.Address, inAPI})...)
		}
		if peer.Address.IsValid() && !slices.Contains(m.Peers(), peer) {
			m.Log.Info("a peer has changed", "node", name, "address", peer.Address, "alive", peer.Alive)
		}
	}
	if m.gossip != nil {
		m.gossip.setPeerAddressHints(hints)
		if m.gossip.sawUnknownNode.Swap(false) {
			m.sawUnknownNode.Store(true)
		}
	}
	defer m.peers.Store(&peers)
	m.lost.Store(new(m.findLost(peers)))
	if maps.Equal(addresses, m.addresses) {
		return nil
	}
	err := network.WritePeerAddresses(m.PodNetworkStateDir, addresses)
	if err == nil {
		m.addresses = addresses
	}
	return err
}

// refreshCredentials uses the uplink seldom: at the start, once a day, and when the site's nodes have changed.
// Messages from unknown nodes cause at most one request an hour.
func (m *Membership) refreshCredentials(ctx context.Context) {
	var (
		due, unknownNodeDue time.Time
		retry               time.Duration
	)
	for ticks := time.Tick(m.Period); ; {
		now := time.Now()
		if m.nodesChanged.Swap(false) {
			due, retry = now, 0
		}
		if !now.Before(due) {
			m.sawUnknownNode.Store(false)
		} else if !now.Before(unknownNodeDue) && m.sawUnknownNode.Swap(false) {
			due, retry, unknownNodeDue = now, 0, now.Add(time.Hour)
		}
		if !now.Before(due) {
			if err := m.fetchCredentials(ctx); err == nil {
				due, retry = now.Add(24*time.Hour), 0
			} else {
				if retry == 0 && ctx.Err() == nil {
					m.Log.Warn("cannot update the site's keys, so the saved ones stay in effect", "cause", err)
				}
				retry = min(max(2*retry, 2*m.Period), time.Hour)
				due = time.Now().Add(retry)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

func (m *Membership) fetchCredentials(ctx context.Context) error {
	credentials, err := m.Fetch(ctx)
	if err != nil {
		return err
	}
	m.credentials.Store(&credentials)
	return durable.Save(m.CredentialsFile, 0o600, credentialsVersion, credentials)
}
