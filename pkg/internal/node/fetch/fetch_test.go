package fetch

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
)

type fixture struct {
	Mirror
	t           *testing.T
	store, host string
	// requests counts the requests. The mirror is unavailable while it is below zero.
	requests atomic.Int64
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	f := &fixture{t: t, store: t.TempDir(), host: t.TempDir()}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if f.requests.Add(1) <= 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		registry.Handler(nodetest.Log(), registry.OCILayout(f.store)).ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	f.Mirror = Mirror{URL: server.URL, RetryTimeout: time.Minute, ReleaseRootDir: t.TempDir(), Log: nodetest.Log()}
	return f
}

// file stores a file whose content is its name.
func (f *fixture) file(name string) image.File {
	encoder, err := zstd.NewWriter(nil)
	require.NoError(f.t, err)
	plain := nodetest.PutBlob(f.t, []byte(name))
	return image.File{
		Path: filepath.Join(f.host, name), Mode: 0o755, Size: plain.Size, Digest: plain.Digest,
		Blob: nodetest.PutBlob(f.t, encoder.EncodeAll([]byte(name), nil), f.store),
	}
}

func TestOnlyFilesThatDifferAreFetched(t *testing.T) {
	f := newFixture(t)
	list, err := json.Marshal([]image.File{f.file("bin/kubelet"), f.file("bin/it's $odd")})
	require.NoError(t, err)
	files, err := ReadList(bytes.NewReader(list))
	require.NoError(t, err)
	changed, err := f.Install(t.Context(), files)
	require.NoError(t, err)
	require.Equal(t, []string{files[0].Path, files[1].Path}, changed)

	require.NoError(t, CheckInstalled(files))
	require.NoError(t, os.WriteFile(files[0].Path, []byte("bin/kubeleT"), 0o755))
	require.ErrorContains(t, CheckInstalled(files), files[0].Path)
	changed, err = f.Install(t.Context(), files)
	require.NoError(t, err)
	require.Equal(t, []string{files[0].Path}, changed)
	require.EqualValues(t, 3, f.requests.Load())
	content, err := os.ReadFile(files[0].Path)
	require.NoError(t, err)
	require.Equal(t, "bin/kubelet", string(content))
}

func TestEachErrorNamesItsFileAndOtherFilesAreInstalled(t *testing.T) {
	f := newFixture(t)
	good, missing, corrupt, oversized := f.file("good"), f.file("missing"), f.file("corrupt"), f.file("oversized")
	require.NoError(t, os.Remove(store.BlobPath(f.store, missing.Blob.Digest)))
	require.NoError(t, os.Truncate(store.BlobPath(f.store, corrupt.Blob.Digest), 12))
	oversized.Size = 2

	changed, err := f.Install(t.Context(), []image.File{missing, corrupt, oversized, good})
	require.Equal(t, []string{good.Path}, changed)
	require.ErrorContains(t, err, missing.Path+": 404 Not Found: the cluster's image store does not have "+missing.Blob.Digest.String())
	require.ErrorContains(t, err, corrupt.Path+": blob "+corrupt.Blob.Digest.String()+" is corrupt")
	require.ErrorContains(t, err, oversized.Path+": the content is longer than the expected 2 bytes")
	entries, err := os.ReadDir(f.host)
	require.NoError(t, err)
	require.Len(t, entries, 1)
}

func TestInstallWaitsForImageStoreToStart(t *testing.T) {
	f := newFixture(t)
	f.requests.Store(-2)
	changed, err := f.Install(t.Context(), []image.File{f.file("kubelet")})
	require.NoError(t, err)
	require.Len(t, changed, 1)
}

func TestInvalidListIsRejected(t *testing.T) {
	f := newFixture(t)
	for want, edit := range map[string]func(*image.File){
		"absolute":             func(file *image.File) { file.Path = "bin/b" },
		"clean":                func(file *image.File) { file.Path += "/../c" },
		"listed twice":         func(file *image.File) { file.Path = filepath.Join(f.host, "a") },
		"only permission bits": func(file *image.File) { file.Mode |= os.ModeSetuid },
		"needs a size":         func(file *image.File) { file.Size = -1 },
	} {
		files := []image.File{f.file("a"), f.file("b")}
		edit(&files[1])
		list, err := json.Marshal(files)
		require.NoError(t, err)
		_, err = ReadList(bytes.NewReader(list))
		require.ErrorContains(t, err, "file 2")
		require.ErrorContains(t, err, want)
	}
	_, err := ReadList(strings.NewReader(`[{"paht": "/a"}]`))
	require.ErrorContains(t, err, "paht")
}
