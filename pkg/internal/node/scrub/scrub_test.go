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

// verifiedStore returns a store whose four blobs were checked at the time now, and one of its layers.
func verifiedStore(t *testing.T) (s *Scrubber, layer v1.Hash, now time.Time) {
	s, now = &Scrubber{Dir: t.TempDir(), Log: nodetest.Log()}, time.Now().Add(time.Minute)
	manifest, err := nodetest.PutImage(t, "a.test/app:1", s.Dir).Manifest()
	require.NoError(t, err)
	require.NoError(t, s.Round(t.Context(), now))
	require.Len(t, loadStamps(s.Dir), 4)
	return s, manifest.Layers[0].Digest, now
}

func lacks(t *testing.T, s *Scrubber) (all []v1.Hash) {
	report, err := Check(t.Context(), s.Dir)
	require.NoError(t, err)
	for _, img := range report.Incomplete {
		require.Equal(t, "a.test/app:1", img.Name)
		all = append(all, img.Lacks...)
	}
	return all
}

// rot damages a blob as a disk does, which leaves no trace in its stamp.
func rot(t *testing.T, s *Scrubber, digest v1.Hash) {
	path, saved := store.BlobPath(s.Dir, digest), loadStamps(s.Dir)
	require.NoError(t, nodetest.Damage(path))
	current, err := stampOf(path)
	require.NoError(t, err)
	saved[digest] = current
	require.NoError(t, durable.WriteJSON(stampsPath(s.Dir), savedStamps{Format: stampsFormat, Blobs: saved}))
}

func TestACheckSeesDamageThatWasJustDoneToAnyBlob(t *testing.T) {
	s, _, _ := verifiedStore(t)
	require.Empty(t, lacks(t, s))
	for digest, verified := range loadStamps(s.Dir) {
		path := store.BlobPath(s.Dir, digest)
		// The round was told that a minute has passed, so the file system's clock must have moved too.
		for current := verified; current == verified; current, _ = stampOf(path) {
			require.NoError(t, os.Chmod(path, 0o600))
		}
		require.NoError(t, nodetest.Damage(path))
		require.Equal(t, []v1.Hash{digest}, lacks(t, s))
		require.NoError(t, nodetest.Damage(path), "the second time undoes the first")
		require.Empty(t, lacks(t, s))
	}
}

func TestAnUnchangedBlobIsReadOnlyByTheScrub(t *testing.T) {
	s, layer, now := verifiedStore(t)
	rot(t, s, layer)
	rounds := func(after time.Duration) {
		for range 4 {
			require.NoError(t, s.Round(t.Context(), now.Add(after)))
		}
	}
	rounds(scrubEvery - time.Minute)
	require.Empty(t, lacks(t, s))
	rounds(scrubEvery)
	require.Equal(t, []v1.Hash{layer}, lacks(t, s))
	require.NoFileExists(t, store.BlobPath(s.Dir, layer))
	require.FileExists(t, store.BlobPath(s.Dir, layer)+quarantineSuffix)
}

func TestAPullBringsTheScrubForward(t *testing.T) {
	s, layer, now := verifiedStore(t)
	rot(t, s, layer)
	s.Served(layer)
	require.NoError(t, s.Round(t.Context(), now.Add(servedEvery)))
	require.Equal(t, []v1.Hash{layer}, lacks(t, s))
}

func TestABlobThatMayStillBeWrittenIsNotTakenOnTrust(t *testing.T) {
	s := &Scrubber{Dir: t.TempDir(), Log: nodetest.Log()}
	written, err := stampOf(store.BlobPath(s.Dir, nodetest.PutBlob(t, []byte("new"), s.Dir).Digest))
	require.NoError(t, err)
	require.NoError(t, s.Round(t.Context(), time.Unix(0, written.Changed)))
	require.Empty(t, loadStamps(s.Dir))
}

func TestACheckNamesALostIndex(t *testing.T) {
	s, _, _ := verifiedStore(t)
	for _, fault := range []struct {
		want string
		do   func(string) error
	}{{"damaged", nodetest.Damage}, {"missing", os.Remove}} {
		require.NoError(t, fault.do(store.IndexPath(s.Dir)))
		report, err := Check(t.Context(), s.Dir)
		require.NoError(t, err)
		require.Equal(t, fault.want, report.IndexFault)
		require.Len(t, report.Intact, 4)
	}
}
