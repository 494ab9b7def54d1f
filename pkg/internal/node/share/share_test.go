package share

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/node/blobcache"
	"github.com/yurtadm/yurtadm/pkg/internal/node/fetch"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

const blobSize = 300 << 10

func TestEachBlobCrossesTheUplinkOnceWhenAllNodesAskAtOnce(t *testing.T) {
	s := newTestSite(t)
	// Node N has the address 127.0.0.N.
	nodes := []testNode{s.addNode(2), s.addNode(3), s.addNode(4)}
	for _, node := range nodes {
		s.awaitPeers(node, 2)
	}
	var (
		pulls errgroup.Group
		total int64
	)
	for seed := range byte(8) {
		blob, data := s.newBlob(seed, int(seed)*blobSize/7)
		total += blob.Size
		for _, node := range append(nodes, nodes[1]) {
			pulls.Go(func() error { return node.pull(blob, data) })
		}
	}
	require.NoError(t, pulls.Wait())
	require.Equal(t, total, s.uplinkBytes.Load())
}

func TestANewNodeGetsWhatAPeerHasInItsCacheOrInContainerd(t *testing.T) {
	s := newTestSite(t)
	first := s.addNode(3)
	cached, cachedData := s.newBlob(1, blobSize)
	require.NoError(t, first.pull(cached, cachedData))
	layer, layerData := s.newBlob(2, blobSize)
	nodetest.PutBlob(t, layerData, first.Sharer.Installed.ContentStore)
	require.Eventually(t, func() bool {
		_, err := os.Stat(filepath.Join(first.Sharer.Cache.Dir, cached.Digest.Hex))
		return err == nil
	}, time.Minute, time.Millisecond)

	second := s.awaitPeers(s.addNode(2), 1)
	require.NoError(t, second.pull(cached, cachedData))
	require.NoError(t, second.pull(layer, layerData))
	require.Equal(t, cached.Size, s.uplinkBytes.Load())
}

func TestAProgramIsCopiedFromAPeerThatNeverHadItsBlob(t *testing.T) {
	s := newTestSite(t)
	data := randomBytes(1, blobSize)
	// The image store has neither the file nor its blob.
	file := image.File{Path: "/usr/local/bin/kubelet", Mode: 0o644, Size: blobSize, Digest: nodetest.PutBlob(t, data).Digest, Blob: nodetest.PutBlob(t, []byte("zstd"))}
	dir := filepath.Join(s.addNode(3).Sharer.Installed.ReleasesDir, "old")
	manifest, err := json.Marshal(release.Release{Format: release.Format, Files: []image.File{file}})
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(filepath.Dir(dir+file.Path), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(dir, release.ManifestFile), manifest, 0o644))
	require.NoError(t, os.WriteFile(dir+file.Path, data, 0o644))

	mirror := fetch.Mirror{URL: s.awaitPeers(s.addNode(2), 1).mirror, ReleaseRootDir: t.TempDir(), AskPeers: true, Log: nodetest.Log()}
	target := file
	target.Path = filepath.Join(t.TempDir(), "kubelet")
	_, err = mirror.Install(t.Context(), []image.File{target})
	require.NoError(t, err)
	require.NoError(t, fetch.CheckInstalled([]image.File{target}))

	t.Log("A damaged copy is not installed: the blob is requested instead.")
	require.NoError(t, os.WriteFile(dir+file.Path, randomBytes(2, blobSize), 0o644))
	target.Path += "-2"
	_, err = mirror.Install(t.Context(), []image.File{target})
	require.ErrorContains(t, err, "image store does not have "+file.Blob.Digest.String())
	require.NoFileExists(t, target.Path)
}

func TestAFaultyPeerOnlyCostsTime(t *testing.T) {
	data := randomBytes(1, blobSize)
	for name, c := range map[string]struct {
		serve  func(http.ResponseWriter, *http.Request)
		uplink int64
	}{
		"bad bytes":      {func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(randomBytes(2, blobSize)) }, blobSize},
		"too many bytes": {func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(randomBytes(2, 2*blobSize)) }, blobSize},
		"no bytes":       {func(http.ResponseWriter, *http.Request) {}, blobSize},
		"an error":       {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }, blobSize},
		"dies halfway": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", strconv.Itoa(blobSize))
			_, _ = w.Write(data[:blobSize/2])
		}, blobSize / 2},
		"dies after bad bytes": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", strconv.Itoa(blobSize))
			_, _ = w.Write(make([]byte, blobSize/2))
		}, blobSize * 3 / 2},
		"stalls": {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, blobSize},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newTestSite(t)
			s.addFaultyPeer(2, s.ca, func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodGet {
					c.serve(w, r)
				}
			})
			node := s.addNode(3, func(service *Service) {
				if name == "stalls" {
					service.Sharer.Peers.StallTimeout = 300 * time.Millisecond
				}
			})
			s.awaitPeers(node, 1)
			require.NoError(t, node.pull(nodetest.PutBlob(t, data, s.storeDir), data))
			require.Equal(t, c.uplink, s.uplinkBytes.Load())
		})
	}
}

func TestAPeerThatStallsInOutagesOfTheUplinkIsKept(t *testing.T) {
	s := newTestSite(t)
	blob, data := s.newBlob(1, blobSize)
	var attempts atomic.Int64
	s.addFaultyPeer(2, s.ca, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && attempts.Add(1) <= maxStalls {
			s.failNextStoreRequest.Store(true)
			<-r.Context().Done()
		} else {
			_, _ = w.Write(data)
		}
	})
	node := s.addNode(3, func(service *Service) {
		service.Sharer.Peers.StallTimeout, service.Sharer.Store.StallTimeout = time.Second, time.Second
	})
	s.awaitPeers(node, 1)
	require.NoError(t, node.pull(blob, data))
	require.Zero(t, s.uplinkBytes.Load())
}

func TestAForeignDeviceGetsNoRequest(t *testing.T) {
	s := newTestSite(t)
	var requests atomic.Int64
	s.addFaultyPeer(2, nodetest.NewCA(t), func(http.ResponseWriter, *http.Request) { requests.Add(1) })
	node := s.awaitPeers(s.addNode(3), 1)
	require.NoError(t, node.pull(s.newBlob(1, blobSize)))
	require.Zero(t, requests.Load())
	require.True(t, node.Sharer.Peers.IsAvoided(netip.AddrPortFrom(lanOf(2).Addr(), s.port)), "the device must have been found")
}

func TestOnlyNodesOfTheClusterMayReadAndOnlyWhatTheImageStoreHas(t *testing.T) {
	s := newTestSite(t)
	blob, data := s.newBlob(1, 100)
	contentStore := s.addNode(2).Sharer.Installed.ContentStore
	nodetest.PutBlob(t, data, contentStore)
	url := "https://" + netip.AddrPortFrom(lanOf(2).Addr(), s.port).String()
	with := func(credentials trust.BetweenNodes) *http.Client {
		return &http.Client{Transport: credentials.Transport()}
	}
	withFile := func(files ...string) *http.Client {
		config := &tls.Config{InsecureSkipVerify: true}
		for _, file := range files {
			certificate, err := tls.LoadX509KeyPair(file, file)
			require.NoError(t, err)
			config.Certificates = append(config.Certificates, certificate)
		}
		return &http.Client{Transport: &http.Transport{TLSClientConfig: config}}
	}
	got, err := get(with(s.credentials(s.ca, "new")), url+blobPath(blob))
	require.NoError(t, err)
	require.Equal(t, data, got)

	// The test site treats the node named "removed" as revoked.
	for name, client := range map[string]*http.Client{
		"no certificate":  withFile(),
		"another cluster": withFile(nodetest.NewCA(t).ClientCertFile(time.Hour, "system:node:a", "system:nodes")),
		"expired":         withFile(s.ca.ClientCertFile(-time.Hour, "system:node:a", "system:nodes")),
		"a user":          withFile(s.ca.ClientCertFile(time.Hour, "alice")),
		"a removed node":  with(s.credentials(s.ca, "removed")),
	} {
		_, err := get(client, url+blobPath(blob))
		require.Error(t, err, name)
	}
	private := nodetest.PutBlob(t, []byte("from a private registry"), contentStore)
	_, err = get(with(s.credentials(s.ca, "new")), url+blobPath(private))
	require.ErrorContains(t, err, "404")
}

func TestAClientGetsBytesWhileAPeerDownloadsSlowly(t *testing.T) {
	s := newTestSite(t)
	s.addNode(2)
	node := s.addNode(3, func(service *Service) { service.Sharer.KeepAlive = 10 * time.Millisecond })
	blob, data := s.newBlob(1, blobSize)
	gate := make(chan struct{})
	open := sync.OnceFunc(func() { close(gate) })
	defer open()
	s.beforeStoreWrite.Store(new(func(r *http.Request) {
		if r.Header.Get("Range") == "" {
			<-gate
		}
	}))
	resp, err := http.Get(node.mirror + blobPath(blob))
	require.NoError(t, err)
	defer resp.Body.Close()
	first := make([]byte, 5)
	_, err = io.ReadFull(resp.Body, first)
	require.NoError(t, err)
	open()
	rest, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.Equal(t, data, append(first, rest...))
	// The node fetches keepAliveBytes at a time from the image store, to hand them to the waiting client one by one.
	require.Less(t, s.uplinkBytes.Load(), blob.Size+10*keepAliveBytes)
}

func TestOtherSitesAndRateLimitsDoNotDownloadForANode(t *testing.T) {
	// The test site is "oslo".
	for name, settings := range map[string]nodeconfig.DownloadSettings{"site": {Site: "bergen"}, "no site": {}, "limit": {Site: "oslo", RateLimit: "1M"}} {
		s := newTestSite(t)
		other := s.addNode(2, func(service *Service) {
			service.Sharer.Settings = func() nodeconfig.DownloadSettings { return settings }
		})
		require.NoError(t, s.addNode(3).pull(s.newBlob(1, blobSize)), name)
		kept, err := os.ReadDir(other.Sharer.Cache.Dir)
		require.NoError(t, err)
		require.Empty(t, kept, name)
	}
}

func TestANodeWithAFullDiskStillPullsAndReportsIt(t *testing.T) {
	s := newTestSite(t)
	full := s.addNode(2, func(service *Service) {
		service.Sharer.Cache.DiskSpace = func(string) (blobcache.Space, error) { return blobcache.Space{Total: 1 << 30, Free: 1 << 20}, nil }
	})
	require.NoError(t, full.pull(s.newBlob(1, blobSize)))
	require.NoError(t, s.addNode(3).pull(s.newBlob(2, blobSize)))
	require.Equal(t, nodeconfig.ShareDiskFull, full.Problem().Reason)
	require.EqualValues(t, 2*blobSize, s.uplinkBytes.Load())
}

func TestAPortInUseIsReportedAndPullsStillWork(t *testing.T) {
	s := newTestSite(t)
	listener, err := net.Listen("tcp", netip.AddrPortFrom(lanOf(2).Addr(), s.port).String())
	require.NoError(t, err)
	defer listener.Close()
	node := s.addNode(2)
	require.Equal(t, nodeconfig.SharePortFailed, node.Problem().Reason)
	require.NoError(t, node.pull(s.newBlob(1, blobSize)))
}

func TestWhatIsLeftOnDiskIsResumedOrRepaired(t *testing.T) {
	data := randomBytes(1, blobSize)
	for name, c := range map[string]struct {
		suffix  string
		content []byte
		uplink  int64
	}{
		"partial":         {".partial", data[:1000], blobSize - 1000},
		"damaged partial": {".partial", make([]byte, 1000), 2*blobSize - 1000},
		"long partial":    {".partial", make([]byte, blobSize+1), blobSize},
		"damaged blob":    {"", make([]byte, blobSize), blobSize},
		"blob":            {"", data, 0},
	} {
		s := newTestSite(t)
		node, blob := s.addNode(2), nodetest.PutBlob(t, data, s.storeDir)
		require.NoError(t, os.WriteFile(filepath.Join(node.Sharer.Cache.Dir, blob.Digest.Hex+c.suffix), c.content, 0o600))
		require.NoError(t, node.pull(blob, data), name)
		require.Equal(t, c.uplink, s.uplinkBytes.Load(), name)
	}
}

func TestACorruptImageStoreIsDownloadedOnceAndNotCached(t *testing.T) {
	s := newTestSite(t)
	blob, _ := s.newBlob(1, blobSize)
	corrupt := []byte(strings.Repeat("x", blobSize))
	require.NoError(t, os.WriteFile(store.BlobPath(s.storeDir, blob.Digest), corrupt, 0o644))
	node := s.addNode(2)
	require.NoError(t, node.pull(blob, corrupt), "the client must see the corruption, and not retry for ever")
	require.Equal(t, blob.Size, s.uplinkBytes.Load())
	require.Eventually(t, func() bool { kept, err := os.ReadDir(node.Sharer.Cache.Dir); return err == nil && len(kept) == 0 }, time.Minute, time.Millisecond)
}

func TestACachedBlobIsUsedOnlyIfItIsIntact(t *testing.T) {
	s := newTestSite(t)
	node := s.addNode(2)
	blob, data := s.newBlob(1, blobSize)
	cached := filepath.Join(node.Sharer.Cache.Dir, blob.Digest.Hex)
	require.NoError(t, os.MkdirAll(node.Sharer.Cache.Dir, 0o700))
	require.NoError(t, os.WriteFile(cached, data, 0o600))
	require.NoError(t, node.pull(blob, data))
	require.Zero(t, s.uplinkBytes.Load())

	require.NoError(t, os.Truncate(cached, blobSize/2))
	require.NoError(t, node.pull(blob, data))
	require.Equal(t, blob.Size, s.uplinkBytes.Load())
	require.NoFileExists(t, cached)
}
