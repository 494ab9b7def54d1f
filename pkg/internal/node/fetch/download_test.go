package fetch

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
)

func TestFileOfAnotherReleaseIsLinkedOrCopied(t *testing.T) {
	f := newFixture(t)
	install := func(release string, mode os.FileMode) os.FileInfo {
		file := f.file("kubelet")
		file.Path, file.Mode = filepath.Join(f.ReleaseRootDir, "releases", release, "kubelet"), mode
		changed, err := f.Install(t.Context(), []image.File{file})
		require.NoError(t, err)
		require.Equal(t, []string{file.Path}, changed)
		info, err := os.Stat(file.Path)
		require.NoError(t, err)
		require.Equal(t, mode, info.Mode())
		return info
	}
	first := install("a", 0o755)
	require.True(t, os.SameFile(first, install("b", 0o755)))
	require.False(t, os.SameFile(first, install("c", 0o700)))
	require.EqualValues(t, 1, f.requests.Load())
}

func TestDownloadResumesFromPartialFileOfEarlierProcess(t *testing.T) {
	for name, test := range map[string]struct {
		corrupt func(partial string) error
		ranges  []string
	}{
		"intact":   {func(string) error { return nil }, []string{"", "bytes=10-"}},
		"corrupt":  {func(partial string) error { return os.WriteFile(partial, make([]byte, 10), 0o600) }, []string{"", "bytes=10-", ""}},
		"too long": {func(partial string) error { return os.Truncate(partial, 1000) }, []string{"", ""}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			file := f.file("kubelet")
			blob, err := os.ReadFile(store.BlobPath(f.store, file.Blob.Digest))
			require.NoError(t, err)
			var mu sync.Mutex
			var ranges []string
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				mu.Lock()
				defer mu.Unlock()
				if ranges = append(ranges, r.Header.Get("Range")); len(ranges) > 1 {
					http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(blob))
					return
				}
				w.Header().Set("Content-Length", strconv.Itoa(len(blob)))
				_, _ = w.Write(blob[:10])
			}))
			defer server.Close()
			f.URL, f.RetryTimeout = server.URL, -1 // A negative timeout turns retries off.

			_, err = f.Install(t.Context(), []image.File{file})
			require.ErrorContains(t, err, "interrupted at byte 10")
			require.NoFileExists(t, file.Path)
			partial := filepath.Join(f.ReleaseRootDir, downloadsDir, file.Blob.Digest.Hex)
			require.NoError(t, test.corrupt(partial))

			_, err = f.Install(t.Context(), []image.File{file})
			require.NoError(t, err)
			require.FileExists(t, file.Path)
			require.NoFileExists(t, partial)
			mu.Lock()
			defer mu.Unlock()
			require.Equal(t, test.ranges, ranges)
		})
	}
}
