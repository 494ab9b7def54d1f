package source_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

// buildLargeImage builds an image with a file and a layer of 300 kB each, whose versions differ in one byte.
func buildLargeImage(t *testing.T, version string) *source.ClusterImage {
	data := make([]byte, 300_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return imagetest.Build(t, imagetest.Files{
		"Kubefile": "FROM scratch\nLABEL org.opencontainers.image.title=site-" + version +
			"\nCOPY program /opt/\nCONTAINER example.com/agent:" + version + " program",
		"program": version + string(data),
	}.Options(t))
}

func saveWithDeltas(t *testing.T, current, old *source.ClusterImage) (path string, data []byte) {
	path = filepath.Join(t.TempDir(), "delta.tar")
	require.NoError(t, current.SaveWithDeltas(t.Context(), path, old))
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return path, data
}

func TestArchiveWithDeltasGivesTheSameSignedImage(t *testing.T) {
	old, opts := buildLargeImage(t, "1"), newOptions(t)
	signer, key := newKey(t)
	full := imagetest.Save(t, buildLargeImage(t, "2"))
	require.NoError(t, open(t, full, opts).Sign(t.Context(), signer, opts.LocalStore))
	current := open(t, full, opts)
	path, data := saveWithDeltas(t, current, old)
	require.Less(t, len(data), 30_000)

	require.Contains(t, openErrorText(t, path, opts), "delta.tar is a partial archive based on site-1@sha256:")
	require.NoError(t, open(t, path, source.Options{LocalStore: opts.LocalStore, BaseImageBlobs: old.Blobs, Key: key}).VerifyFiles(t.Context()))

	require.NoError(t, opts.LocalStore.Add(t.Context(), "site-1", old))
	require.NoError(t, opts.LocalStore.Add(t.Context(), "site-2", open(t, path, opts)))
	require.NoError(t, opts.LocalStore.Remove(t.Context(), "site-1"))
	require.True(t, current.IsSavedIn(t.Context(), imagetest.Save(t, open(t, "site-2", opts))))
	open(t, path, opts) // The base is gone, but the local store has the result.
}

func TestReaderWithoutDeltasAsksForANewerYurtadm(t *testing.T) {
	// Such a reader loads the archive's first root as a cluster image.
	loadFirstRoot := func(path string) error {
		archive, _, err := source.OpenArchive(t.Context(), path)
		require.NoError(t, err)
		defer archive.Close()
		index, err := archive.Index()
		require.NoError(t, err)
		_, err = image.Load(t.Context(), archive, index.Manifests[0])
		return err
	}
	path, _ := saveWithDeltas(t, buildLargeImage(t, "2"), buildLargeImage(t, "1"))
	require.ErrorContains(t, loadFirstRoot(path), "needs a newer yurtadm")
	path, _ = saveWithDeltas(t, buildSampleImage(t, "2"), buildSampleImage(t, "1"))
	require.NoError(t, loadFirstRoot(path), "no blob is large enough for a delta")
}

func TestDamagedDeltaInAnArchiveIsReported(t *testing.T) {
	old := buildLargeImage(t, "1")
	path, data := saveWithDeltas(t, buildLargeImage(t, "2"), old)
	const deltaMagic, offsetPastHeader = "yurtadm-delta\n", 60
	data[bytes.Index(data, []byte(deltaMagic))+offsetPastHeader]++
	require.NoError(t, os.WriteFile(path, data, 0o644))
	require.Contains(t, openErrorText(t, path, source.Options{LocalStore: newOptions(t).LocalStore, BaseImageBlobs: old.Blobs}), "is corrupt")
}
