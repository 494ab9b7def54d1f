package site

import (
	"crypto/ed25519"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"
	"github.com/stretchr/testify/require"
)

func awaitLost(t *testing.T, m *Membership, names ...string) {
	t.Helper()
	require.Eventually(t, func() bool { return slices.Equal(m.Lost(), names) }, time.Minute, 5*time.Millisecond)
}

func TestPeerIsLostFromItsStopUntilItsReturn(t *testing.T) {
	c, dir := newCluster(t), t.TempDir()
	a, stopA := c.start("a", "127.0.1.1", dir)
	_, stopB := c.start("b", "127.0.1.2", t.TempDir())
	awaitPeer(t, a, "b", "127.0.1.2", true)
	stopB()
	awaitLost(t, a, "b") // The site's third node, c, is not lost: it has never gossiped here.

	stopA()
	a, _ = c.start("a", "127.0.1.1", dir)
	awaitLost(t, a, "b")
	c.start("b", "127.0.1.2", t.TempDir())
	awaitLost(t, a)
}

func TestOnlyPeersOfThisLANAreLostAndARestartOfGossipChangesNothing(t *testing.T) {
	peers := []Peer{
		{Name: "alive", Address: netip.MustParseAddr("192.168.7.2"), Alive: true},
		{Name: "dead", Address: netip.MustParseAddr("192.168.7.3")},
		{Name: "never-seen"},
		{Name: "other-subnet", Address: netip.MustParseAddr("192.168.8.3")},
	}
	m := &Membership{Period: time.Hour, gossip: &gossip{lan: netip.MustParsePrefix("192.168.7.1/24"), started: time.Now()}}
	require.Empty(t, m.findLost(peers), "gossip has just started")
	m.gossip.started = time.Now().Add(-discoveryRounds * m.Period)
	require.Equal(t, []string{"dead"}, m.findLost(peers))

	m.lost.Store(&[]string{"dead"})
	m.gossip.started, peers[0].Alive = time.Now(), false
	require.Equal(t, []string{"dead"}, m.findLost(peers), "gossip has restarted")
	m.gossip = nil
	require.Empty(t, m.findLost(peers), "the node is not on its LAN")
}

func TestGossipFromAnotherSiteOrWithoutTheKeyChangesNothing(t *testing.T) {
	c := newCluster(t)
	a, _ := c.start("a", "127.0.1.1", t.TempDir())
	_, stopB := c.start("b", "127.0.1.2", t.TempDir())
	awaitPeer(t, a, "b", "127.0.1.2", true)
	stopB()
	awaitLost(t, a, "b")
	awaitPeer(t, a, "b", "127.0.1.2", false)
	before, target := a.Peers(), netip.AddrPortFrom(netip.MustParseAddr("127.0.1.1"), c.port)

	// A node of another site has the lost peer's name and address, and looks for a.
	depot := c.credentials("d") // The node d is in the site "depot".
	depot.Peers = map[string]ed25519.PublicKey{"a": c.credentials("b").Peers["a"]}
	stranger, err := startGossip(t.Context(), "b", lan("127.0.1.2"), c.port, depot, a.Period)
	require.NoError(t, err)
	defer stranger.stop()
	stranger.setPeerAddressHints([]netip.Addr{target.Addr()})
	_, err = stranger.list.Join([]string{target.String()})
	require.Error(t, err)

	config := memberlist.DefaultLANConfig()
	config.Name, config.BindAddr, config.BindPort, config.LogOutput = "c", "127.0.1.3", int(c.port), io.Discard
	keyless, err := memberlist.Create(config)
	require.NoError(t, err)
	defer func() { require.NoError(t, keyless.Shutdown()) }()
	_, err = keyless.Join([]string{target.String()})
	require.Error(t, err)

	conn, err := net.Dial("udp4", target.String())
	require.NoError(t, err)
	defer conn.Close()
	for _, packet := range [][]byte{{}, {1}, make([]byte, 1400), []byte(`{"node": "b", "address": "127.0.1.9"}`)} {
		_, err := conn.Write(packet)
		require.NoError(t, err)
	}

	require.Never(t, func() bool { return !slices.Equal(a.Peers(), before) || !slices.Equal(a.Lost(), []string{"b"}) }, 15*a.Period, 5*time.Millisecond)
	require.Empty(t, stranger.confirmedPeers(), "a has answered")
	require.Equal(t, 1, keyless.NumMembers())
}
