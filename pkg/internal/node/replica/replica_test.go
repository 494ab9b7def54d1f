package replica

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/node/revocation"
	"github.com/yurtadm/yurtadm/pkg/internal/node/scrub"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// newReplica returns a replica with a peer for each directory, and one peer that is down.
func newReplica(t *testing.T, peerDirs ...string) *Replica {
	t.Helper()
	ca := nodetest.NewCA(t)
	stopped, stop := ca.Serve("127.0.0.2:0", nil)
	stop()
	peers := []nodeconfig.Endpoint{stopped}
	for _, dir := range peerDirs {
		addr, _ := ca.Serve("127.0.0.1:0", registry.StoreHandler(registry.OCILayout(dir), &registry.Authenticator{CheckRevoked: new(revocation.List).Check, Log: nodetest.Log()}, func(v1.Hash) {}))
		peers = append(peers, addr)
	}
	dir := t.TempDir()
	return &Replica{Dir: dir, Scrubber: &scrub.Scrubber{Dir: dir, Log: nodetest.Log()}, Peers: func() []nodeconfig.Endpoint { return peers }, Transport: ca.KubeletTransport(), Log: nodetest.Log()}
}

// readStore returns a store's index and blobs by file name.
func readStore(t *testing.T, dir string) map[string]string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(store.BlobDir(dir), strings.Repeat("?", 64)))
	require.NoError(t, err)
	files := map[string]string{}
	for _, path := range append(paths, store.IndexPath(dir)) {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		files[filepath.Base(path)] = string(data)
	}
	return files
}

func blobsOf(t *testing.T, img v1.Image) (manifest v1.Hash, layers []v1.Descriptor) {
	t.Helper()
	manifest, err := img.Digest()
	require.NoError(t, err)
	parsed, err := img.Manifest()
	require.NoError(t, err)
	return manifest, parsed.Layers
}

func TestStoreSyncsWithNewestPeer(t *testing.T) {
	old, current := t.TempDir(), t.TempDir()
	nodetest.PutImage(t, "a.test/app:1", old, current)
	nodetest.PutImage(t, "a.test/app:2", current)
	r := newReplica(t, old, current)
	require.NoError(t, r.Sync(t.Context(), time.Now()))
	require.Equal(t, readStore(t, current), readStore(t, r.Dir))
	require.FileExists(t, store.OCILayoutFilePath(r.Dir))
}

func TestOlderPeerChangesNothing(t *testing.T) {
	old := t.TempDir()
	r := newReplica(t, old)
	nodetest.PutImage(t, "a.test/app:1", old, r.Dir)
	nodetest.EditIndex(t, r.Dir, func(index *store.Index) { index.RemoveContainer("a.test/app:1") })
	before := readStore(t, r.Dir)
	require.NoError(t, r.Sync(t.Context(), time.Now()))
	require.Equal(t, before, readStore(t, r.Dir))
}

func TestIndexIsNotWrittenBeforeAllItsBlobsAreIntact(t *testing.T) {
	peer := t.TempDir()
	_, layers := blobsOf(t, nodetest.PutImage(t, "a.test/app:1", peer))
	bad := layers[0]
	require.NoError(t, os.WriteFile(store.BlobPath(peer, bad.Digest), make([]byte, bad.Size), 0o644))
	r := newReplica(t, peer)
	require.ErrorContains(t, r.Sync(t.Context(), time.Now()), bad.Digest.Hex)
	require.NoFileExists(t, store.IndexPath(r.Dir))
	require.NoFileExists(t, store.BlobPath(r.Dir, bad.Digest))
}

func TestMissingAndCorruptFilesAreRepaired(t *testing.T) {
	peer := t.TempDir()
	r := newReplica(t, peer)
	manifest, layers := blobsOf(t, nodetest.PutImage(t, "a.test/app:1", peer, r.Dir))
	for _, path := range []string{store.BlobPath(r.Dir, layers[0].Digest), store.BlobPath(r.Dir, manifest), store.IndexPath(r.Dir)} {
		for _, corrupt := range []func(string) error{os.Remove, func(path string) error { return os.Truncate(path, 9) }, nodetest.CorruptFile} {
			require.NoError(t, corrupt(path))
			require.NoError(t, r.Sync(t.Context(), time.Now()))
			require.Equal(t, readStore(t, peer), readStore(t, r.Dir))
		}
	}
}

func TestIndexInNewerFormatIsNotReplaced(t *testing.T) {
	peer := t.TempDir()
	r := newReplica(t, peer)
	nodetest.PutImage(t, "a.test/app:1", peer, r.Dir)
	newer := strings.Replace(readStore(t, r.Dir)["index.json"], `version":"1"`, `version":"2"`, 1)
	require.NoError(t, os.WriteFile(store.IndexPath(r.Dir), []byte(newer), 0o644))
	require.ErrorContains(t, r.Sync(t.Context(), time.Now()), `format "2"`)
	require.Equal(t, newer, readStore(t, r.Dir)["index.json"])
}

func TestUnreferencedBlobsAreDeletedAfterAnHour(t *testing.T) {
	r := newReplica(t)
	nodetest.PutImage(t, "a.test/kept:1", r.Dir)
	nodetest.PutImage(t, "a.test/removed:1", r.Dir)
	now := time.Now()
	blobsAfter := func(wait time.Duration) int {
		now = now.Add(wait)
		require.NoError(t, r.Sync(t.Context(), now))
		return len(readStore(t, r.Dir)) - 1
	}
	require.Equal(t, 8, blobsAfter(0))
	nodetest.EditIndex(t, r.Dir, func(index *store.Index) { index.RemoveContainer("a.test/removed:1") })
	require.Equal(t, 8, blobsAfter(24*time.Hour))
	require.Equal(t, 8, blobsAfter(59*time.Minute))
	require.Equal(t, 4, blobsAfter(time.Minute))
}

func TestAPartialUploadIsNoBlobAndIsDeletedAfterAnHour(t *testing.T) {
	r := newReplica(t)
	_, layers := blobsOf(t, nodetest.PutImage(t, "a.test/app:1", r.Dir))
	partial := store.BlobDir(r.Dir) + "/." + layers[0].Digest.Hex + "." + layers[0].Digest.Hex[:8] + ".part"
	require.NoError(t, os.WriteFile(partial, []byte("the beginning"), 0o600))
	report, err := scrub.Check(t.Context(), r.Dir)
	require.NoError(t, err)
	require.Empty(t, report.Incomplete)

	now := time.Now()
	require.NoError(t, r.Sync(t.Context(), now))
	require.NoError(t, r.Sync(t.Context(), now.Add(gcGracePeriod-time.Minute)))
	require.FileExists(t, partial)
	require.NoError(t, r.Sync(t.Context(), now.Add(gcGracePeriod+time.Minute)))
	require.NoFileExists(t, partial)
}

func TestNothingIsDeletedWhileIndexOrManifestIsMissing(t *testing.T) {
	r := newReplica(t)
	early := store.BlobPath(r.Dir, nodetest.PutBlob(t, []byte("uploaded before any index"), r.Dir).Digest)
	now := time.Now()
	for _, at := range []time.Time{now, now.Add(2 * gcGracePeriod)} {
		require.NoError(t, r.Sync(t.Context(), at))
	}
	require.FileExists(t, early)

	manifest, layers := blobsOf(t, nodetest.PutImage(t, "a.test/app:1", r.Dir))
	require.NoError(t, os.Remove(store.BlobPath(r.Dir, manifest)))
	for _, at := range []time.Time{now, now.Add(2 * gcGracePeriod)} {
		require.ErrorContains(t, r.Sync(t.Context(), at), manifest.Hex)
	}
	require.FileExists(t, store.BlobPath(r.Dir, layers[0].Digest))
}

func TestBlobMissingOnAllPeersBlocksNoOtherImage(t *testing.T) {
	for _, lost := range []string{"layer", "manifest"} {
		peer := t.TempDir()
		manifest, layers := blobsOf(t, nodetest.PutImage(t, "a.test/lost:1", peer))
		digest := map[string]v1.Hash{"layer": layers[0].Digest, "manifest": manifest}[lost]
		require.NoError(t, os.Remove(store.BlobPath(peer, digest)))
		nodetest.PutImage(t, "a.test/whole:1", peer)
		r := newReplica(t, peer)
		require.ErrorContains(t, r.Sync(t.Context(), time.Now()), digest.Hex)
		report, err := scrub.Check(t.Context(), r.Dir)
		require.NoError(t, err)
		require.Len(t, report.Incomplete, 1)
		require.Equal(t, "a.test/lost:1", report.Incomplete[0].Name)
	}
}
