package site

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/yurtadm/yurtadm/pkg/internal/node/broadcast"
)

// A round is one period of the timer in run. After eagerRounds rounds with a peer missing, only every slowRounds-th
// round sends a query.
const eagerRounds, slowRounds = 10, 5

// gossip is a node's part in its site's gossip, until its address or credentials change. memberlist tells which peers
// are alive. Any holder of the site's key can forge memberlist's messages, so only addresses that the peers have signed
// are accepted.
type gossip struct {
	name        string
	lan         netip.Prefix // the node's address and subnet
	port        uint16
	credentials Credentials
	signingKey  ed25519.PrivateKey
	codec       codec
	list        *memberlist.Memberlist
	broadcast   net.PacketConn
	inbox       chan message
	stop        func()
	started     time.Time
	// changed has a value after a peer has joined or was lost.
	changed chan struct{}
	// sawUnknownNode is set by a message with the site's key from a node whose public key is not in the credentials.
	// The credentials may be outdated.
	sawUnknownNode atomic.Bool

	// Only run uses these.
	nonces        [2]string // of this round and the one before
	missingRounds int
	claimed       map[string]netip.Addr // the unconfirmed addresses from which peers have sent queries in this round

	mu               sync.Mutex
	hints            []netip.Addr // where peers were last known to be
	confirmed, alive map[string]netip.Addr
	joining          map[string]bool
}

func startGossip(ctx context.Context, name string, lan netip.Prefix, port uint16, credentials Credentials, period time.Duration) (_ *gossip, err error) {
	g := &gossip{
		name: name, lan: lan, port: port, credentials: credentials, signingKey: ed25519.NewKeyFromSeed(credentials.Seed),
		inbox: make(chan message, 64), confirmed: map[string]netip.Addr{name: lan.Addr()}, alive: map[string]netip.Addr{}, joining: map[string]bool{},
		claimed: map[string]netip.Addr{}, started: time.Now(), changed: make(chan struct{}, 1),
	}
	if g.codec, err = newCodec(credentials.SiteKey); err != nil {
		return nil, err
	}
	config := memberlist.DefaultLANConfig()
	config.Name, config.SecretKey = name, deriveKey(credentials.SiteKey, "memberlist")
	config.BindAddr, config.BindPort = lan.Addr().String(), int(port)
	config.AdvertiseAddr, config.AdvertisePort = config.BindAddr, config.BindPort
	config.ProbeInterval, config.ProbeTimeout, config.GossipInterval = period, period/2, period/2
	// A peer is lost two periods after a failed probe. The default suits large clusters, and waits 4 to 24 periods.
	config.SuspicionMult = 2
	// A failed probe makes memberlist doubt its own health and probe more slowly, which would delay the next loss.
	config.AwarenessMaxMultiplier = 1
	// memberlist accepts a new address for a known name only after that node has been dead for this long. Zero is never.
	config.DeadNodeReclaimTime = time.Nanosecond
	config.EnableCompression = false // The messages are too small to gain from it.
	config.LogOutput = io.Discard    // It logs each probe that fails, and each packet that it rejects.
	config.Delegate, config.Alive, config.Events = delegate{g}, delegate{g}, delegate{g}
	if g.list, err = memberlist.Create(config); err != nil {
		return nil, err
	}
	if g.broadcast, err = broadcast.Listen(ctx, netip.AddrPortFrom(broadcast.Address(lan), port)); err != nil {
		return nil, errors.Join(err, g.list.Shutdown())
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(g.readBroadcasts)
	running.Go(func() { g.run(ctx, period) })
	// The node does not announce that it leaves: it usually returns at once, and peers need not see it as lost.
	g.stop = func() {
		cancel()
		_ = g.broadcast.Close()
		running.Wait()
		_ = g.list.Shutdown()
	}
	return g, nil
}

func (g *gossip) readBroadcasts() {
	for packet := make([]byte, 1500); ; {
		n, _, err := g.broadcast.ReadFrom(packet)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		g.receive(packet[:n])
	}
}

// receive does not block. A message that is dropped is asked for again.
func (g *gossip) receive(packet []byte) {
	if m, ok := g.codec.open(packet); ok && m.Node != g.name && g.isOnLAN(m.Address) {
		select {
		case g.inbox <- m:
		default:
		}
	}
}

// isOnLAN reports whether a packet to the address needs no router, which might send it over the uplink.
func (g *gossip) isOnLAN(address netip.Addr) bool {
	return g.lan.Contains(address) && address != g.lan.Addr()
}

func (g *gossip) run(ctx context.Context, period time.Duration) {
	for ticks := time.Tick(period); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			g.query()
		case m := <-g.inbox:
			g.handle(m)
		}
	}
}

// query asks for the addresses of peers while one is missing. Besides the broadcast it asks at their last known
// addresses, because some networks drop broadcasts.
func (g *gossip) query() {
	g.nonces = [2]string{rand.Text(), g.nonces[0]}
	alive := g.alivePeers()
	if len(alive) == len(g.credentials.Peers) {
		g.missingRounds = 0
	} else {
		g.missingRounds++
	}
	if due := g.missingRounds > 0 && (g.missingRounds <= eagerRounds || g.missingRounds%slowRounds == 0); !due && len(g.claimed) == 0 {
		return
	}
	packet := g.codec.seal(message{Node: g.name, Address: g.lan.Addr(), Nonce: g.nonces[0]})
	_, _ = g.broadcast.WriteTo(packet, net.UDPAddrFromAddrPort(netip.AddrPortFrom(broadcast.Address(g.lan), g.port)))
	g.mu.Lock()
	hints := slices.AppendSeq(slices.Clone(g.hints), maps.Values(g.claimed))
	g.mu.Unlock()
	clear(g.claimed)
	for _, address := range hints {
		g.send(address, packet)
	}
}

func (g *gossip) send(to netip.Addr, packet []byte) {
	if g.isOnLAN(to) {
		_ = g.list.SendToAddress(memberlist.Address{Addr: netip.AddrPortFrom(to, g.port).String()}, packet)
	}
}

func (g *gossip) handle(m message) {
	key, isPeer := g.credentials.Peers[m.Node]
	switch {
	case !isPeer:
		g.sawUnknownNode.Store(true)
	case m.Signature == nil:
		g.send(m.Address, g.codec.seal(message{Node: g.name, Address: g.lan.Addr(), Nonce: m.Nonce}.signed(g.signingKey)))
		// A query is not signed, so the next round asks the peer to confirm this address.
		if g.confirmedPeers()[m.Node] != m.Address {
			g.claimed[m.Node] = m.Address
		}
	case m.Nonce == "" || !slices.Contains(g.nonces[:], m.Nonce): // Ignore a reply to no recent query: it may be replayed.
	case !ed25519.Verify(key, m.signedText(), m.Signature):
		g.sawUnknownNode.Store(true)
	default:
		g.confirm(m.Node, m.Address)
	}
}

func (g *gossip) confirm(peer string, address netip.Addr) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.confirmed[peer] = address
	if g.alive[peer] == address || g.joining[peer] {
		return
	}
	g.joining[peer] = true
	go func() {
		_, _ = g.list.Join([]string{netip.AddrPortFrom(address, g.port).String()}) // The next reply tries again.
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.joining, peer)
	}()
}

func (g *gossip) signalChange() {
	select {
	case g.changed <- struct{}{}:
	default:
	}
}

func (g *gossip) setPeerAddressHints(addresses []netip.Addr) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.hints = addresses
}

// confirmedPeers returns the last address that each peer has signed.
func (g *gossip) confirmedPeers() map[string]netip.Addr { return g.peers(false) }

// alivePeers returns the peers that respond at their signed address.
func (g *gossip) alivePeers() map[string]netip.Addr { return g.peers(true) }

func (g *gossip) peers(onlyAlive bool) map[string]netip.Addr {
	g.mu.Lock()
	defer g.mu.Unlock()
	found := map[string]netip.Addr{}
	for name, address := range g.confirmed {
		if name != g.name && (!onlyAlive || g.alive[name] == address) {
			found[name] = address
		}
	}
	return found
}

// delegate receives memberlist's calls.
type delegate struct{ g *gossip }

func (d delegate) NotifyAlive(node *memberlist.Node) error {
	d.g.mu.Lock()
	defer d.g.mu.Unlock()
	if address, known := d.g.confirmed[node.Name]; !known || address != addressOf(node) || node.Port != d.g.port {
		return errors.New("the node has not signed this address")
	}
	return nil
}

func (d delegate) NotifyJoin(node *memberlist.Node) {
	d.g.mu.Lock()
	defer d.g.mu.Unlock()
	d.g.alive[node.Name] = addressOf(node)
	d.g.signalChange()
}

func (d delegate) NotifyLeave(node *memberlist.Node) {
	d.g.mu.Lock()
	defer d.g.mu.Unlock()
	delete(d.g.alive, node.Name)
	d.g.signalChange()
}

func (d delegate) NotifyMsg(packet []byte)       { d.g.receive(packet) }
func (delegate) NotifyUpdate(*memberlist.Node)   {}
func (delegate) NodeMeta(int) []byte             { return nil }
func (delegate) GetBroadcasts(_, _ int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}

func addressOf(node *memberlist.Node) netip.Addr {
	address, _ := netip.AddrFromSlice(node.Addr)
	return address.Unmap()
}
