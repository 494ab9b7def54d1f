package fetch

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/delta/lookup"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/node/deltastore"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// contentSeed selects the program's pseudo-random content. Its versions differ in a few bytes.
const contentSeed = 1

// cacheFormatDir is the directory in which the delta store caches the deltas of its current format.
const cacheFormatDir = "/v1"

// upgrade is a host that runs version 1 of a program, and an image store that also has version 2.
type upgrade struct {
	Mirror
	t            *testing.T
	store, cache string
	old, next    image.File
	// intercept, if set, returns true if it has answered a request itself.
	intercept func(w http.ResponseWriter, r *http.Request) bool
	handler   http.Handler
	blobBytes atomic.Int64
}

func newUpgrade(t *testing.T) *upgrade {
	u := &upgrade{t: t, store: t.TempDir(), cache: t.TempDir()}
	u.handler = registry.Handler(nodetest.Log(), registry.OCILayout(u.store), deltastore.New(t.Context(), deltastore.DefaultConfig(u.store, u.cache, nodetest.Log())))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if u.intercept != nil && u.intercept(w, r) {
			return
		}
		recorded := httptest.NewRecorder()
		u.handler.ServeHTTP(recorded, r)
		if !isLookup(r) && recorded.Code < http.StatusBadRequest {
			u.blobBytes.Add(int64(recorded.Body.Len()))
		}
		w.WriteHeader(recorded.Code)
		_, _ = w.Write(recorded.Body.Bytes())
	}))
	t.Cleanup(server.Close)
	u.Mirror = Mirror{URL: server.URL, RetryTimeout: time.Minute, ReleaseRootDir: t.TempDir(), Log: nodetest.Log()}
	u.old, u.next = u.version(1), u.version(2)
	oldDir := filepath.Join(u.ReleaseRootDir, "releases", "old")
	require.NoError(t, durable.WriteJSON(filepath.Join(oldDir, release.ManifestFile), release.Release{Format: release.Format, Files: []image.File{u.old}}))
	u.old.Path, u.next.Path = filepath.Join(oldDir, u.old.Path), filepath.Join(u.ReleaseRootDir, "releases", "next", u.next.Path)
	_, err := durable.Write(u.old.Path, u.old.Mode, nodetest.Version(contentSeed, 1))
	require.NoError(t, err)
	return u
}

func isLookup(r *http.Request) bool { return strings.Contains(r.URL.Path, "/manifests/") }

func (u *upgrade) version(version int) image.File {
	content := nodetest.Version(contentSeed, version)
	plain := nodetest.PutBlob(u.t, content)
	return image.File{Path: "/bin/kubelet", Mode: 0o755, Size: plain.Size, Digest: plain.Digest, Blob: nodetest.PutBlob(u.t, nodetest.Zstd(u.t, content), u.store)}
}

func (u *upgrade) findDelta(base, target image.File) lookup.Answer {
	answer, err := lookup.Client{URL: u.URL, Transport: &http.Transport{DisableKeepAlives: true}}.Find(u.t.Context(), target.Blob, []v1.Hash{base.Blob.Digest})
	require.NoError(u.t, err)
	require.Equal(u.t, lookup.Ready, answer.Status)
	return answer
}

func (u *upgrade) answerWith(answer lookup.Answer) {
	u.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		return isLookup(r) && json.NewEncoder(w).Encode(answer) == nil
	}
}

// install returns the bytes of blobs that the host has downloaded.
func (u *upgrade) install() int64 {
	changed, err := u.Install(u.t.Context(), []image.File{u.next})
	require.NoError(u.t, err)
	require.Equal(u.t, []string{u.next.Path}, changed)
	require.NoError(u.t, CheckInstalled([]image.File{u.next}))
	left, _ := os.ReadDir(filepath.Join(u.ReleaseRootDir, downloadsDir))
	require.Empty(u.t, left)
	return u.blobBytes.Load()
}

func TestProgramIsBuiltFromItsPreviousVersion(t *testing.T) {
	u := newUpgrade(t)
	require.Less(t, u.install(), int64(200))
	require.NoError(t, CheckInstalled([]image.File{u.old}))
}

func TestAnyFailureOfADeltaFallsBackToTheWholeBlob(t *testing.T) {
	for name, breakIt := range map[string]func(*upgrade){
		"an old control plane": func(u *upgrade) { u.handler = registry.Handler(nodetest.Log(), registry.OCILayout(u.store)) },
		"the base is not in the store": func(u *upgrade) {
			require.NoError(u.t, os.Remove(store.BlobPath(u.store, u.old.Blob.Digest)))
		},
		"a damaged base": func(u *upgrade) { require.NoError(u.t, nodetest.CorruptFile(u.old.Path)) },
		"a damaged delta": func(u *upgrade) {
			path := store.BlobPath(u.cache+cacheFormatDir, u.findDelta(u.old, u.next).Digest)
			require.NoError(u.t, nodetest.CorruptFile(path))
		},
		"an evicted delta": func(u *upgrade) {
			u.answerWith(u.findDelta(u.old, u.next))
			require.NoError(u.t, os.RemoveAll(u.cache))
		},
		"a delta to other content": func(u *upgrade) { u.answerWith(u.findDelta(u.old, u.version(3))) },
		"a delta from another base": func(u *upgrade) {
			answer := u.findDelta(u.version(3), u.next)
			answer.Base = u.old.Blob.Digest
			u.answerWith(answer)
		},
		"a base that was not offered": func(u *upgrade) { u.answerWith(u.findDelta(u.version(3), u.next)) },
		"only lookups fail": func(u *upgrade) {
			u.intercept = func(w http.ResponseWriter, r *http.Request) bool {
				if isLookup(r) {
					w.WriteHeader(http.StatusInternalServerError)
				}
				return isLookup(r)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUpgrade(t)
			breakIt(u)
			require.GreaterOrEqual(t, u.install(), u.next.Blob.Size)
		})
	}
}

func TestOutageOrPendingDeltaDoesNotCostTheWholeBlob(t *testing.T) {
	u := newUpgrade(t)
	var requests atomic.Int64
	u.intercept = func(w http.ResponseWriter, _ *http.Request) bool {
		switch requests.Add(1) {
		case 1, 2, 3:
			w.WriteHeader(http.StatusServiceUnavailable)
		case 5:
			_ = json.NewEncoder(w).Encode(lookup.Answer{Status: lookup.Pending})
		default:
			return false
		}
		return true
	}
	require.Less(t, u.install(), int64(200))
}

func TestInterruptedDeltaLeavesTheOldVersionAndResumes(t *testing.T) {
	u := newUpgrade(t)
	answer := u.findDelta(u.old, u.next)
	made, err := os.ReadFile(store.BlobPath(u.cache+cacheFormatDir, answer.Digest))
	require.NoError(t, err)
	ctx, interrupt := context.WithCancel(t.Context())
	u.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case isLookup(r) || ctx.Err() != nil:
			return false
		case r.Header.Get("Range") == "":
			w.Header().Set("Content-Length", strconv.Itoa(len(made)))
			_, _ = w.Write(made[:60])
		default:
			interrupt()
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return true
	}
	_, err = u.Install(ctx, []image.File{u.next})
	require.Error(t, err)
	require.NoFileExists(t, u.next.Path)
	require.NoError(t, CheckInstalled([]image.File{u.old}))

	RemovePartialDownloads(u.ReleaseRootDir, u.next)
	require.Equal(t, answer.Size-60, u.install())
}

func TestWrongModeIsRepairedWithoutALookup(t *testing.T) {
	u := newUpgrade(t)
	_, err := durable.Write(u.next.Path, 0o600, nodetest.Version(contentSeed, 2))
	require.NoError(t, err)
	u.URL, u.RetryTimeout = "", 0
	require.Zero(t, u.install())
}
