package site

import (
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// cluster has the nodes a, b and c in the site "shop", d in "depot", "cloud" in none, and the revoked node "stolen".
// Its first control plane runs an earlier yurt-node.
type cluster struct {
	t       *testing.T
	ca      *nodetest.CA
	stores  []nodeconfig.Endpoint
	port    uint16
	offline atomic.Bool
	joinKey atomic.Int32 // b's JoinPublicKeyHashAnnotation, which changes when its hardware is replaced
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t, ca: nodetest.NewCA(t), port: nodetest.FreePort(t)}
	sites := map[string]string{"a": "shop", "b": "shop", "c": "shop", "d": "depot"}
	node := func(name string) string {
		joinKey := map[string]int32{"b": c.joinKey.Load()}[name]
		return fmt.Sprintf(`{"metadata": {"name": %q, "labels": {%q: %q}, "annotations": {%q: "%d"}}}`, name, nodeconfig.SiteLabel, sites[name], nodeconfig.JoinPublicKeyHashAnnotation, joinKey)
	}
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if name, one := strings.CutPrefix(r.URL.Path, "/api/v1/nodes/"); one {
			fmt.Fprint(w, node(name))
			return
		}
		var items []string
		for name, site := range sites {
			if r.URL.Query().Get("labelSelector") == nodeconfig.SiteLabel+"="+site {
				items = append(items, node(name))
			}
		}
		fmt.Fprintf(w, `{"items": [%s]}`, strings.Join(items, ","))
	}))
	t.Cleanup(api.Close)
	earlier, _ := c.ca.Serve("127.0.0.1:0", http.NotFoundHandler())
	current, _ := c.ca.Serve("127.0.0.1:0", Issuer{
		SecretFile: c.ca.File, API: watch.Client{URL: api.URL, Transport: api.Client().Transport},
		CheckRevoked: func(certificate *x509.Certificate) error {
			if name, _ := trust.NodeName(certificate); name == "stolen" {
				return errors.New("revoked")
			}
			return nil
		},
	})
	sites["stolen"], c.stores = "depot", []nodeconfig.Endpoint{earlier, current}
	return c
}

func (c *cluster) transport(name string) *trust.Transport {
	return &trust.Transport{CAFile: c.ca.File, Identity: trust.KubeletIdentity{CertFile: c.ca.ClientCertFile(time.Hour, "system:node:"+name, "system:nodes")}}
}

func (c *cluster) credentials(name string) Credentials {
	credentials, err := FetchCredentials(c.t.Context(), c.transport(name), c.stores)
	require.NoError(c.t, err)
	return credentials
}

func lan(address string) netip.Prefix { return netip.MustParsePrefix(address + "/8") }

// start runs a node on a loopback address, with its state in dir.
func (c *cluster) start(name, address, dir string) (m *Membership, stop func()) {
	transport := c.transport(name)
	m = &Membership{
		Name: name, Port: c.port, CredentialsFile: dir + "/site.json", PodNetworkStateDir: dir, Period: 50 * time.Millisecond, Log: nodetest.Log(),
		LAN: func() netip.Prefix { return lan(address) },
		Fetch: func(ctx context.Context) (Credentials, error) {
			if c.offline.Load() {
				return Credentials{}, errors.New("offline")
			}
			return FetchCredentials(ctx, transport, c.stores)
		},
	}
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx) })
	stop = func() { cancel(); running.Wait() }
	c.t.Cleanup(stop)
	return m, stop
}

func awaitPeer(t *testing.T, m *Membership, name, address string, alive bool) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Contains(t, m.Peers(), Peer{name, netip.MustParseAddr(address), alive})
	}, time.Minute, 10*time.Millisecond)
}

func TestCredentialsDependOnTheSiteAndTheMachine(t *testing.T) {
	c := newCluster(t)
	a, b := c.credentials("a"), c.credentials("b")
	require.Equal(t, a.SiteKey, b.SiteKey)
	require.NotEqual(t, a.SiteKey, c.credentials("d").SiteKey)
	require.Len(t, a.Peers, 2)
	require.Equal(t, ed25519.NewKeyFromSeed(b.Seed).Public(), a.Peers["b"])
	require.Zero(t, c.credentials("cloud"))
	require.Zero(t, c.credentials("stolen"))
	_, err := FetchCredentials(t.Context(), &trust.Transport{CAFile: c.ca.File}, c.stores)
	require.ErrorContains(t, err, "401")

	c.joinKey.Add(1)
	require.NotEqual(t, b.Seed, c.credentials("b").Seed)
	require.Equal(t, a.Seed, c.credentials("a").Seed)
}

func TestNodesFindEachOtherOfflineAfterAllAddressesChanged(t *testing.T) {
	c, dirA, dirB := newCluster(t), t.TempDir(), t.TempDir()
	a, stopA := c.start("a", "127.0.1.1", dirA)
	b, stopB := c.start("b", "127.0.1.2", dirB)
	awaitPeer(t, a, "b", "127.0.1.2", true)
	awaitPeer(t, b, "a", "127.0.1.1", true)
	stopA()
	stopB()
	info, err := os.Stat(a.CredentialsFile)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode())

	c.offline.Store(true)
	a, _ = c.start("a", "127.0.2.1", dirA)
	awaitPeer(t, a, "b", "127.0.1.2", false)
	b, stopB = c.start("b", "127.0.2.2", dirB)
	awaitPeer(t, a, "b", "127.0.2.2", true)
	awaitPeer(t, b, "a", "127.0.2.1", true)

	// This time memberlist on a knows the name, at another address.
	stopB()
	b, stopB = c.start("b", "127.0.2.3", dirB)
	awaitPeer(t, a, "b", "127.0.2.3", true)
	awaitPeer(t, b, "a", "127.0.2.1", true)
	saved, err := network.ReadPeerAddresses(dirA)
	require.NoError(t, err)
	require.Equal(t, "127.0.2.3", saved["b"].Address.String())

	stopB()
	awaitPeer(t, a, "b", "127.0.2.3", false)
	c.start("b", "127.0.2.3", dirB)
	awaitPeer(t, a, "b", "127.0.2.3", true)
}

func TestReplacedMachineIsAdmittedWithItsNewKey(t *testing.T) {
	c := newCluster(t)
	a, _ := c.start("a", "127.0.1.1", t.TempDir())
	_, stop := c.start("b", "127.0.1.2", t.TempDir())
	awaitPeer(t, a, "b", "127.0.1.2", true)
	stop()
	c.joinKey.Add(1)
	c.start("b", "127.0.1.3", t.TempDir())
	awaitPeer(t, a, "b", "127.0.1.3", true)
}

func TestOnlyAFreshReplyWithThePeersOwnSignatureSetsItsAddress(t *testing.T) {
	c := newCluster(t)
	const period = time.Hour
	g, err := startGossip(t.Context(), "a", lan("127.0.1.1"), c.port, c.credentials("a"), period)
	require.NoError(t, err)
	g.stop()
	g.nonces = [2]string{"fresh"} // The nonces of this round of queries and of the one before.
	keyOf := func(name string) ed25519.PrivateKey { return ed25519.NewKeyFromSeed(c.credentials(name).Seed) }
	reply := func(address, nonce string) message {
		return message{Node: "b", Address: netip.MustParseAddr(address), Nonce: nonce}
	}
	deliver := func(packet []byte) map[string]netip.Addr {
		for g.receive(packet); len(g.inbox) > 0; {
			g.handle(<-g.inbox)
		}
		return g.confirmedPeers()
	}
	valid := reply("127.0.1.2", "fresh").signed(keyOf("b"))
	edited := valid
	edited.Address = valid.Address.Next()
	for name, m := range map[string]message{
		"no signature": reply("127.0.1.2", "fresh"), "another node's key": reply("127.0.1.2", "fresh").signed(keyOf("c")), "edited": edited,
		"old nonce": reply("127.0.1.2", "old").signed(keyOf("b")), "no nonce": reply("127.0.1.2", "").signed(keyOf("b")),
	} {
		require.Empty(t, deliver(g.codec.seal(m)), name)
	}
	otherSite, err := newCodec(c.credentials("d").SiteKey)
	require.NoError(t, err)
	require.Empty(t, deliver(otherSite.seal(valid)))
	require.Empty(t, deliver([]byte("short")))
	g.lan = netip.MustParsePrefix("127.0.1.1/24")
	require.Empty(t, deliver(g.codec.seal(reply("127.0.9.2", "fresh").signed(keyOf("b")))), "another subnet")
	require.Equal(t, map[string]netip.Addr{"b": valid.Address}, deliver(g.codec.seal(valid)))
}

func TestPortInUseIsReportedUntilItIsFree(t *testing.T) {
	c := newCluster(t)
	other, err := net.Listen("tcp", fmt.Sprint("127.0.1.1:", c.port))
	require.NoError(t, err)
	a, _ := c.start("a", "127.0.1.1", t.TempDir())
	c.start("b", "127.0.1.2", t.TempDir())
	require.Eventually(t, func() bool { return strings.Contains(a.Problem().Cause, "address already in use") }, time.Minute, 10*time.Millisecond)
	require.NoError(t, other.Close())
	awaitPeer(t, a, "b", "127.0.1.2", true)
	require.Zero(t, a.Problem())
}

func TestNodeWithoutASiteDoesNotAskAgainWhenTheFleetGrows(t *testing.T) {
	nodes := func(names string) network.Nodes {
		all := network.Nodes{}
		for name := range strings.FieldsSeq(names) {
			all[name] = network.Node{}
		}
		return all
	}
	const noSite, hasSite = false, true
	// The lists are the pod network's nodes before and after a change. If a loses the control plane cp, it has a site.
	require.False(t, needsCredentials("a", noSite, nodes("a cp"), nodes("a cp b")))
	require.True(t, needsCredentials("a", noSite, nodes("a cp"), nodes("a b")))
	require.True(t, needsCredentials("a", noSite, nil, nodes("a")))
	require.True(t, needsCredentials("a", hasSite, nodes("a b"), nodes("a c")))
	require.False(t, needsCredentials("a", hasSite, nodes("a b"), nodes("a b")))
}
