//go:build e2e && linux

package layerdelta

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/node/containerd"
	"github.com/yurtadm/yurtadm/pkg/internal/node/cri"
	"github.com/yurtadm/yurtadm/pkg/internal/node/deltastore"
	"github.com/yurtadm/yurtadm/pkg/internal/node/imageproxy"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
)

const containerdConfig = `version = 3
root = '%[1]s/root'
state = '%[1]s/state'
disabled_plugins = ['io.containerd.nri.v1.nri', 'io.containerd.internal.v1.opt']
[grpc]
address = '%[1]s/containerd.sock'
[plugins.'io.containerd.cri.v1.images']
use_local_image_pull = %[2]t
[plugins.'io.containerd.cri.v1.images'.registry]
config_path = '%[1]s/certs.d'
[plugins.'io.containerd.cri.v1.runtime'.cni]
conf_dir = '%[1]s/cni'
`

// layerSize is the least that a whole layer costs, and deltaBudget the most for an image's manifests and deltas.
const layerSize, deltaBudget = 200_000, 4_000

// node is a real containerd behind the image proxy, with an image store as its only registry.
type node struct {
	t                    *testing.T
	dir, store, programs string
	kubelet              api.ImageServiceClient
	stop                 func()
	downloaded           atomic.Int64
	// oldStore makes the image store one without deltas, and damageDeltas corrupts the deltas that it sends.
	oldStore, damageDeltas atomic.Bool
}

func newNode(t *testing.T, localPull bool) *node {
	programs, err := exec.CommandContext(t.Context(), "../../../../scripts/build-upstream.sh", "containerd", runtime.GOARCH).Output()
	require.NoError(t, err)
	dir, err := os.MkdirTemp("", "layers") //nolint:usetesting // The path of a socket must be short.
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	n := &node{t: t, dir: dir, store: t.TempDir(), programs: strings.TrimSpace(string(programs))}
	log := slog.New(slog.NewTextHandler(t.Output(), nil))
	mirror := n.startMirror(log)
	require.NoError(t, os.MkdirAll(dir+"/certs.d/_default", 0o700))
	require.NoError(t, os.WriteFile(dir+"/certs.d/_default/hosts.toml", fmt.Appendf(nil, "server = %q\n", mirror), 0o600))
	require.NoError(t, os.WriteFile(dir+"/config.toml", fmt.Appendf(nil, containerdConfig, dir, localPull), 0o600))

	socket := func() string { return dir + "/containerd.sock" }
	unpacker := &Unpacker{Containerd: containerd.New(socket), Mirror: Mirror{mirror, &http.Transport{DisableKeepAlives: true}}, TempDir: dir + "/temp", Log: log}
	proxy := &http.Server{Protocols: &http.Protocols{}, Handler: &imageproxy.Proxy{
		ImageService: cri.NewDynamic(socket), History: &imageproxy.History{File: dir + "/history"}, Prepare: unpacker.Prepare,
		Offline: func() bool { return false }, ResolveTimeout: func() time.Duration { return time.Minute }, Log: log,
	}}
	proxy.Protocols.SetUnencryptedHTTP2(true)
	listener, err := net.Listen("unix", dir+"/proxy.sock")
	require.NoError(t, err)
	go func() { _ = proxy.Serve(listener) }()
	conn, err := grpc.NewClient("unix://"+dir+"/proxy.sock", grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = conn.Close(), proxy.Close() })
	n.kubelet = api.NewImageServiceClient(conn)
	n.startContainerd()
	return n
}

func (n *node) startMirror(log *slog.Logger) (url string) {
	deltas := deltastore.New(n.t.Context(), deltastore.DefaultConfig(n.store, n.t.TempDir(), log))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sources, recorded := []registry.Source{registry.OCILayout(n.store), deltas}, httptest.NewRecorder()
		if n.oldStore.Load() {
			sources = sources[:1]
		}
		registry.Handler(log, sources...).ServeHTTP(recorded, r)
		body := recorded.Body.Bytes()
		const deltaMagic = "yurtadm-delta"
		if n.damageDeltas.Load() && bytes.HasPrefix(body, []byte(deltaMagic)) {
			body[len(body)/2]++
		}
		n.downloaded.Add(int64(len(body)))
		maps.Copy(w.Header(), recorded.Header())
		w.WriteHeader(recorded.Code)
		_, _ = w.Write(body)
	}))
	n.t.Cleanup(server.Close)
	return server.URL
}

// isolated returns a shell command with its own mounts and its own /run.
func isolated(script string, args ...string) *exec.Cmd {
	cmd := exec.Command("sh", append([]string{"-ec", "mount -t tmpfs tmpfs /run; " + script, "sh"}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	return cmd
}

func (n *node) startContainerd() {
	cmd := isolated(`exec setpriv --pdeathsig=KILL "$@"`, n.programs+"/containerd", "--log-level=warn", "--config", n.dir+"/config.toml")
	var log bytes.Buffer
	cmd.Stdout, cmd.Stderr = &log, &log
	require.NoError(n.t, cmd.Start(), "this test needs root")
	n.stop = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); n.t.Failed() {
			n.t.Log(&log)
		}
	})
	n.t.Cleanup(n.stop)
	require.EventuallyWithT(n.t, func(c *assert.CollectT) {
		_, err := n.kubelet.ListImages(context.Background(), &api.ListImagesRequest{})
		assert.NoError(c, err)
	}, 30*time.Second, 50*time.Millisecond)
}

func (n *node) ctr(args ...string) string {
	cmd := exec.Command(n.programs+"/ctr", append([]string{"--address", n.dir + "/containerd.sock", "--namespace", "k8s.io"}, args...)...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(n.t, err, "ctr %s: %s", args, &stderr)
	return string(out)
}

// collectGarbage makes containerd remove what nothing references.
func (n *node) collectGarbage() {
	n.ctr("leases", "create", "--id", "collect")
	n.ctr("leases", "delete", "--sync", "collect")
}

// file is the content of one layer: random bytes from a seed. The versions of one seed differ in a few bytes.
type file struct {
	seed    byte
	version int
}

type testImage struct {
	name, chainID string
	root          v1.Descriptor
	files         []file
}

// addImage stores an image whose gzip layers have a header that no rebuild would reproduce.
func (n *node) addImage(tag string, files ...file) testImage {
	blobs, snapshot := image.MemoryBlobs{}, containerd.Snapshot{}
	config := v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}}
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1}
	for _, f := range files {
		var plain, compressed bytes.Buffer
		content, zip := nodetest.Version(f.seed, f.version), gzip.NewWriter(&compressed)
		zip.Comment = "another tool"
		archive := tar.NewWriter(io.MultiWriter(&plain, zip))
		require.NoError(n.t, archive.WriteHeader(&tar.Header{Name: fmt.Sprint(f.seed), Mode: 0o644, Size: int64(len(content))}))
		_, err := archive.Write(content)
		require.NoError(n.t, errors.Join(err, archive.Close(), zip.Close()))
		diffID := nodetest.PutBlob(n.t, plain.Bytes()).Digest
		config.RootFS.DiffIDs, snapshot = append(config.RootFS.DiffIDs, diffID), snapshot.Child(diffID)
		manifest.Layers = append(manifest.Layers, blobs.Add(types.OCILayer, compressed.Bytes()))
	}
	var err error
	manifest.Config, err = image.AddJSON(blobs, types.OCIConfigJSON, config)
	require.NoError(n.t, err)
	entry, err := image.AddJSON(blobs, manifest.MediaType, manifest)
	require.NoError(n.t, err)
	entry.Platform = config.Platform()
	img := testImage{name: "example.com/shop/web:" + tag, chainID: snapshot.ChainID, files: files}
	img.root, err = image.AddIndex(blobs, []v1.Descriptor{entry})
	require.NoError(n.t, err)
	for _, data := range blobs {
		nodetest.PutBlob(n.t, data, n.store)
	}
	nodetest.EditIndex(n.t, n.store, func(index *store.Index) { index.AddContainer(image.ContainerImage{Name: img.name, Root: img.root}) })
	return img
}

// pull pulls an image for two pods at once, checks the result, and returns the downloaded bytes.
func (n *node) pull(img testImage) int {
	before := n.downloaded.Load()
	var pods sync.WaitGroup
	for range 2 {
		pods.Go(func() {
			_, err := n.kubelet.PullImage(n.t.Context(), &api.PullImageRequest{Image: &api.ImageSpec{Image: img.name}})
			assert.NoError(n.t, err)
		})
	}
	pods.Wait()
	require.Eventually(n.t, func() bool { return n.ctr("leases", "list", "--quiet") == "" }, 10*time.Second, 50*time.Millisecond)
	n.collectGarbage()
	n.requireUsable(img)
	return int(n.downloaded.Load() - before)
}

func (n *node) requireUsable(img testImage) {
	status, err := n.kubelet.ImageStatus(n.t.Context(), &api.ImageStatusRequest{Image: &api.ImageSpec{Image: img.name}})
	require.NoError(n.t, err)
	require.Equal(n.t, []string{"example.com/shop/web@" + img.root.Digest.String()}, status.GetImage().GetRepoDigests())
	mount := n.ctr("snapshots", "prepare", "--target", "/run", "check", img.chainID)
	defer n.ctr("snapshots", "remove", "check")
	for _, f := range img.files {
		content, err := isolated(`eval "$1"; cat "/run/$2"`, mount, fmt.Sprint(f.seed)).Output()
		require.NoError(n.t, err, mount)
		require.True(n.t, bytes.Equal(nodetest.Version(f.seed, f.version), content), "%s has the wrong file %d", img.name, f.seed)
	}
}

func (n *node) remove(images ...testImage) {
	for _, img := range images {
		_, err := n.kubelet.RemoveImage(n.t.Context(), &api.RemoveImageRequest{Image: &api.ImageSpec{Image: img.name}})
		require.NoError(n.t, err)
	}
	n.collectGarbage()
}

func TestContainerdPullsEachVersionFromTheLast(t *testing.T) {
	for name, localPull := range map[string]bool{"local pull": true, "transfer service": false} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, localPull)
			first := n.addImage("1", file{1, 1}, file{2, 1}, file{3, 1})
			require.Greater(t, n.pull(first), 3*layerSize)

			second := n.addImage("2", file{1, 1}, file{2, 2}, file{3, 1})
			require.Less(t, n.pull(second), deltaBudget)
			n.remove(first)
			n.stop()
			n.startContainerd()
			n.requireUsable(second)

			// The base is now a rebuilt layer: one that the node made from a delta.
			third := n.addImage("3", file{1, 1}, file{2, 3}, file{3, 2})
			third.name += "@" + third.root.Digest.String()
			require.Less(t, n.pull(third), deltaBudget)

			// A new layer is below two rebuilt ones that have not changed, and another is above them.
			fourth := n.addImage("4", file{1, 1}, file{4, 1}, file{2, 3}, file{3, 2}, file{5, 1})
			require.InDelta(t, 2*layerSize, n.pull(fourth), 2*deltaBudget)

			n.remove(second, third, fourth)
			require.Empty(t, n.ctr("content", "list", "--quiet"))
			left, err := filepath.Glob(n.dir + "/root/*.overlayfs/snapshots/*")
			require.NoError(t, err)
			require.Empty(t, left)
		})
	}
}

func TestContainerdDownloadsTheWholeLayerIfADeltaFails(t *testing.T) {
	const localPull = true
	n := newNode(t, localPull)
	previous := n.addImage("0", file{1, 0})
	n.pull(previous)
	eachLayer := func(pattern string, change func(string) error) {
		blobs, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, blob := range blobs {
			if info, err := os.Stat(blob); err == nil && info.Size() > layerSize {
				require.NoError(t, change(blob))
			}
		}
	}
	for version, breakIt := range []func(){
		func() { n.oldStore.Store(true) },
		func() { n.damageDeltas.Store(true) },
		func() { eachLayer(store.BlobDir(n.store)+"/*", os.Remove) },
		func() { eachLayer(n.dir+"/root/*.content/blobs/sha256/*", nodetest.CorruptFile) },
	} {
		breakIt()
		next := n.addImage(fmt.Sprint(version+1), file{1, version + 1})
		require.Greater(t, n.pull(next), layerSize, "case %d", version)
		n.requireUsable(previous)
		n.remove(previous)
		previous = next
		n.oldStore.Store(false)
		n.damageDeltas.Store(false)
	}
	require.Less(t, n.pull(n.addImage("9", file{1, 9})), deltaBudget)
}
