package blobcache

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
)

const diskSize = 10_000

// newCache returns a cache on a simulated disk, of which other files take *others bytes.
func newCache(t *testing.T, others *int64) *Cache {
	return &Cache{
		Dir: t.TempDir(), MaxBytes: 250, MaxAge: 24 * time.Hour, IsKeptElsewhere: func(digest v1.Hash) bool { return digest.Hex == "unpacked" },
		DiskSpace: func(dir string) (Space, error) {
			_, used := list(t, dir)
			return Space{Total: diskSize, Free: diskSize - *others - used}, nil
		},
	}
}

func list(t *testing.T, dir string) (names []string, size int64) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		info, err := entry.Info()
		require.NoError(t, err)
		names, size = append(names, entry.Name()), size+info.Size()
	}
	return names, size
}

func TestTrimRemovesExpiredDuplicateAndLeastRecentlyUsedBlobs(t *testing.T) {
	var others int64
	c := newCache(t, &others)
	for name, hours := range map[string]time.Duration{"expired": 25, "future": -25, "unpacked": 0, "a": 4, "b": 3, "c": 2, "d": 0} {
		path := filepath.Join(c.Dir, name)
		require.NoError(t, os.WriteFile(path, make([]byte, 100), 0o600))
		require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-hours*time.Hour)))
	}
	used, err := c.Open(v1.Hash{Hex: "a"})
	require.NoError(t, err)
	require.NoError(t, used.Close())
	require.NoError(t, c.Trim())
	names, _ := list(t, c.Dir)
	require.Equal(t, []string{"a", "d"}, names)

	others = diskSize * 9 / 10
	require.ErrorIs(t, c.Trim(), ErrNoRoom)
	names, _ = list(t, c.Dir)
	require.Empty(t, names)
}

func TestParallelWritesNeverTakeTheReservedPartOfTheDisk(t *testing.T) {
	random, others := rand.New(rand.NewPCG(1, 2)), int64(3000)
	c := newCache(t, &others)
	type write struct {
		*Partial
		data []byte
	}
	var (
		open               []write
		refused, committed int
	)
	for i := range 200 {
		data := bytes.Repeat([]byte{byte(i)}, 1+random.IntN(3000))
		digest, size, err := v1.SHA256(bytes.NewReader(data))
		require.NoError(t, err)
		if p, err := c.Create(v1.Descriptor{Digest: digest, Size: size}); err == nil {
			open = append(open, write{p, data})
		} else {
			require.ErrorIs(t, err, ErrNoRoom)
			refused++
		}
		for len(open) > 0 && random.IntN(2) == 0 {
			w := open[0]
			_, err := w.Write(w.data)
			require.NoError(t, err)
			valid, err := w.Commit()
			require.NoError(t, err)
			require.True(t, valid)
			w.FinishWriting()
			require.NoError(t, w.Close())
			open, committed = open[1:], committed+1
			space, _ := c.DiskSpace(c.Dir)
			require.GreaterOrEqual(t, space.Free, int64(diskSize/5))
		}
	}
	require.Positive(t, refused)
	require.Greater(t, committed, 50)
}

func TestALargeDiskNeedsASmallerShareFree(t *testing.T) {
	require.Equal(t, int64(4<<30), Space{Total: 20 << 30}.reserve())
	require.Equal(t, int64(104<<30), Space{Total: 1000 << 30}.reserve())
}
