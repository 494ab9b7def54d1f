package share

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/blobcache"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/peers"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// testSite has an image store, and nodes whose LAN is the loopback network.
type testSite struct {
	*testing.T
	ca       *nodetest.CA
	storeDir string
	store    nodeconfig.Endpoint
	port     uint16
	// uplinkBytes counts the bytes of blobs that the image store has sent.
	uplinkBytes atomic.Int64
	// failNextStoreRequest makes the image store's next request fail.
	failNextStoreRequest atomic.Bool
	// beforeStoreWrite, if set, is called before the image store sends each part of a blob.
	beforeStoreWrite atomic.Pointer[func(*http.Request)]
}

type countingWriter struct {
	http.ResponseWriter
	site    *testSite
	request *http.Request
}

func (w countingWriter) Write(p []byte) (int, error) {
	if hook := w.site.beforeStoreWrite.Load(); hook != nil {
		(*hook)(w.request)
	}
	w.site.uplinkBytes.Add(int64(len(p)))
	return flushingWriter{w.ResponseWriter}.Write(p)
}

func newTestSite(t *testing.T) *testSite {
	s := &testSite{T: t, ca: nodetest.NewCA(t), storeDir: t.TempDir(), port: nodetest.FreePort(t)}
	store := registry.Handler(nodetest.Log(), registry.OCILayout(s.storeDir))
	s.store, _ = s.ca.Serve("127.0.0.1:0", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.failNextStoreRequest.Swap(false) {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		store.ServeHTTP(countingWriter{w, s, r}, r)
	}))
	return s
}

func randomBytes(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func (s *testSite) newBlob(seed byte, size int) (v1.Descriptor, []byte) {
	data := randomBytes(seed, size)
	return nodetest.PutBlob(s.T, data, s.storeDir), data
}

func lanOf(host byte) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{127, 0, 0, host}), 8)
}

func (s *testSite) credentials(ca *nodetest.CA, name string) trust.BetweenNodes {
	return trust.BetweenNodes{CAFile: s.ca.File, Identity: trust.KubeletIdentity{CertFile: ca.ClientCertFile(time.Hour, "system:node:"+name, "system:nodes")}}
}

type testNode struct {
	*Service
	mirror string
}

// addNode starts a node at 127.0.0.host.
func (s *testSite) addNode(host byte, edits ...func(*Service)) testNode {
	credentials := s.credentials(s.ca, fmt.Sprint(host))
	installed := Installed{ContentStore: s.TempDir(), ReleasesDir: s.TempDir()}
	sharer := &Sharer{
		Store: &registry.Remote{
			Stores: func() []nodeconfig.Endpoint { return []nodeconfig.Endpoint{s.store} }, Transport: s.ca.KubeletTransport(), StallTimeout: time.Minute, RetryTimeout: time.Minute,
		},
		Cache: &blobcache.Cache{
			Dir: s.TempDir(), MaxBytes: 1 << 30, MaxAge: time.Hour, IsKeptElsewhere: installed.HasBlob,
			DiskSpace: func(string) (blobcache.Space, error) { return blobcache.Space{Total: 1 << 30, Free: 1 << 30}, nil },
		},
		Peers:     &peers.Client{Transport: credentials.Transport(), StallTimeout: time.Minute, Log: nodetest.Log()},
		Installed: installed, OnDownload: func() {}, KeepAlive: time.Minute, Log: nodetest.Log(),
		Settings: func() nodeconfig.DownloadSettings { return nodeconfig.DownloadSettings{Site: "oslo"} },
	}
	service := &Service{
		Sharer: sharer, TLS: credentials, Port: s.port, LAN: func() netip.Prefix { return lanOf(host) }, KnownPeers: func() []netip.Addr { return nil },
		CheckRevoked: func(_ context.Context, certificate *x509.Certificate) error {
			if name, _ := trust.NodeName(certificate); name == "removed" {
				return errors.New("revoked")
			}
			return nil
		},
	}
	for _, edit := range edits {
		edit(service)
	}
	service.Start(s.Context())
	mirror := httptest.NewServer(sharer.WrapMirror(registry.Handler(nodetest.Log(), sharer)))
	s.Cleanup(func() {
		mirror.Close()
		// A transfer commits its blob after the client has got the last byte.
		require.Eventually(s, func() bool {
			sharer.mu.Lock()
			defer sharer.mu.Unlock()
			return len(sharer.transfers) == 0
		}, time.Minute, time.Millisecond)
	})
	return testNode{service, mirror.URL}
}

// awaitPeers repeats the node's search until no answer comes too late for it. The node reuses the result for a while.
func (s *testSite) awaitPeers(n testNode, count int) testNode {
	require.Eventually(s, func() bool { return len(n.Sharer.discovery.Load().Search()) == count }, time.Minute, 10*time.Millisecond)
	return n
}

// addFaultyPeer answers the peers' discovery queries as a node does, and serves the handler with a certificate of ca.
func (s *testSite) addFaultyPeer(host byte, ca *nodetest.CA, handler http.HandlerFunc) {
	caPEM, err := os.ReadFile(s.ca.File)
	require.NoError(s, err)
	group := peers.Group{LAN: lanOf(host), Port: s.port, ID: peers.GroupID(caPEM, "oslo")}
	discovery, err := peers.Listen(s.Context(), group, func() nodeconfig.RateLimit { return "" }, nil)
	require.NoError(s, err)
	listener, err := net.Listen("tcp", discovery.Self().String())
	require.NoError(s, err)
	file := ca.ClientCertFile(time.Hour, "system:node:faulty", "system:nodes")
	certificate, err := tls.LoadX509KeyPair(file, file)
	require.NoError(s, err)
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	go func() {
		_ = server.Serve(tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}}))
	}()
	s.Cleanup(func() { _ = errors.Join(discovery.Close(), server.Close()) })
}

func blobPath(blob v1.Descriptor) string {
	return registry.Ref{Kind: registry.Blob, Digest: blob.Digest}.Path()
}

func get(client *http.Client, url string) ([]byte, error) {
	resp, err := client.Get(url)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, errors.New(resp.Status)
	}
	return io.ReadAll(resp.Body)
}

// pull fails unless the node's mirror serves exactly these bytes, in one response.
func (n testNode) pull(blob v1.Descriptor, want []byte) error {
	got, err := get(http.DefaultClient, n.mirror+blobPath(blob))
	if err == nil && string(got) != string(want) {
		return errors.New("the mirror served other bytes")
	}
	return err
}
