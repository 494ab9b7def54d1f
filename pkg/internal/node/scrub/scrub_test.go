package scrub

import (
	"os"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
)

// newVerifiedStore returns a store whose four blobs were verified at the time now, and one of its layers.
func newVerifiedStore(t *testing.T) (s *Scrubber, layer v1.Hash, now time.Time) {
	s, now = &Scrubber{Dir: t.TempDir(), Log: nodetest.Log()}, time.Now().Add(time.Minute)
	manifest, err := nodetest.PutImage(t, "a.test/app:1", s.Dir).Manifest()
	require.NoError(t, err)
	require.NoError(t, s.RunOnce(t.Context(), now))
	require.Len(t, loadVerifiedBlobs(s.Dir), 4)
	return s, manifest.Layers[0].Digest, now
}

func missingBlobs(t *testing.T, s *Scrubber) (all []v1.Hash) {
	report, err := Check(t.Context(), s.Dir)
	require.NoError(t, err)
	for _, img := range report.Incomplete {
		require.Equal(t, "a.test/app:1", img.Name)
		all = append(all, img.MissingBlobs...)
	}
	return all
}

// simulateBitRot corrupts a blob like a failing disk does, without a change that its file metadata would show.
func simulateBitRot(t *testing.T, s *Scrubber, digest v1.Hash) {
	path, saved := store.BlobPath(s.Dir, digest), loadVerifiedBlobs(s.Dir)
	require.NoError(t, nodetest.CorruptFile(path))
	current, err := readFileStat(path)
	require.NoError(t, err)
	saved[digest] = current
	require.NoError(t, durable.WriteJSON(verifiedBlobsPath(s.Dir), verifiedBlobsFile{Format: verifiedBlobsFormat, Blobs: saved}))
}

func TestCheckDetectsRecentCorruptionOfAnyBlob(t *testing.T) {
	s, _, _ := newVerifiedStore(t)
	require.Empty(t, missingBlobs(t, s))
	for digest, verified := range loadVerifiedBlobs(s.Dir) {
		path := store.BlobPath(s.Dir, digest)
		// RunOnce was given a time one minute ahead, so make sure that the ctime has changed too.
		for current := verified; current == verified; current, _ = readFileStat(path) {
			require.NoError(t, os.Chmod(path, 0o600))
		}
		require.NoError(t, nodetest.CorruptFile(path))
		require.Equal(t, []v1.Hash{digest}, missingBlobs(t, s))
		require.NoError(t, nodetest.CorruptFile(path), "the second time undoes the first")
		require.Empty(t, missingBlobs(t, s))
	}
}

func TestUnchangedBlobIsRereadOnlyAfterScrubInterval(t *testing.T) {
	s, layer, now := newVerifiedStore(t)
	simulateBitRot(t, s, layer)
	runScrubber := func(after time.Duration) {
		for range 4 {
			require.NoError(t, s.RunOnce(t.Context(), now.Add(after)))
		}
	}
	runScrubber(scrubInterval - time.Minute)
	require.Empty(t, missingBlobs(t, s))
	runScrubber(scrubInterval)
	require.Equal(t, []v1.Hash{layer}, missingBlobs(t, s))
	require.NoFileExists(t, store.BlobPath(s.Dir, layer))
	require.FileExists(t, store.BlobPath(s.Dir, layer)+quarantineSuffix)
}

func TestServedBlobIsScrubbedEarlier(t *testing.T) {
	s, layer, now := newVerifiedStore(t)
	simulateBitRot(t, s, layer)
	s.MarkServed(layer)
	require.NoError(t, s.RunOnce(t.Context(), now.Add(servedScrubInterval)))
	require.Equal(t, []v1.Hash{layer}, missingBlobs(t, s))
}

func TestRecentlyWrittenBlobIsNotSavedAsVerified(t *testing.T) {
	s := &Scrubber{Dir: t.TempDir(), Log: nodetest.Log()}
	written, err := readFileStat(store.BlobPath(s.Dir, nodetest.PutBlob(t, []byte("new"), s.Dir).Digest))
	require.NoError(t, err)
	require.NoError(t, s.RunOnce(t.Context(), time.Unix(0, written.Changed)))
	require.Empty(t, loadVerifiedBlobs(s.Dir))
}

func TestCheckReportsCorruptOrMissingIndex(t *testing.T) {
	s, _, _ := newVerifiedStore(t)
	for _, test := range []struct {
		want string
		do   func(string) error
	}{{"corrupt", nodetest.CorruptFile}, {"missing", os.Remove}} {
		require.NoError(t, test.do(store.IndexPath(s.Dir)))
		report, err := Check(t.Context(), s.Dir)
		require.NoError(t, err)
		require.Equal(t, test.want, report.IndexFault)
		require.Len(t, report.Intact, 4)
	}
}
