package deltastore

import (
	"bytes"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/delta"
	"github.com/yurtadm/yurtadm/pkg/internal/delta/lookup"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/node/revocation"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

type fixture struct {
	*Server
	t   *testing.T
	log bytes.Buffer
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t}
	f.Server = New(t.Context(), DefaultConfig(t.TempDir(), t.TempDir(), slog.New(slog.NewTextHandler(&f.log, nil))))
	return f
}

func (f *fixture) restart() { f.Server = New(f.t.Context(), f.config) }

func (f *fixture) timesMade() int { return strings.Count(f.log.String(), "made a delta") }

// put adds a blob to the image store. The versions of one seed differ in a few bytes.
func (f *fixture) put(seed byte, version int) v1.Hash {
	return nodetest.PutBlob(f.t, nodetest.Zstd(f.t, nodetest.Version(seed, version)), f.config.StoreDir).Digest
}

func ask(t *testing.T, source registry.Source, target v1.Hash, bases ...v1.Hash) (answer lookup.Answer, err error) {
	content, err := source.Open(t.Context(), lookup.Query{Target: target, Bases: bases}.Ref(), true)
	if err != nil {
		return answer, err
	}
	defer content.Close()
	err = json.NewDecoder(content).Decode(&answer)
	return answer, err
}

func (f *fixture) ask(target v1.Hash, bases ...v1.Hash) lookup.Answer {
	answer, err := ask(f.t, f.Server, target, bases...)
	require.NoError(f.t, err)
	return answer
}

func TestDeltaIsFromTheFirstStoredBaseAndServedAsABlobThroughAMirror(t *testing.T) {
	f, ca := newFixture(t), nodetest.NewCA(t)
	mirror := serveThroughMirror(t, ca, f)
	removed, base, target := nodetest.PutBlob(t, []byte("removed")).Digest, f.put(1, 1), f.put(1, 2)
	answer, err := mirror.Find(t.Context(), v1.Descriptor{Digest: target, Size: 200_000}, []v1.Hash{removed, base, f.put(1, 3)})
	require.NoError(t, err)
	require.Equal(t, base, answer.Base)
	require.Less(t, answer.Size, int64(200))

	made := append(download(t, mirror, answer.Digest, "bytes=0-49"), download(t, mirror, answer.Digest, "bytes=50-")...)
	require.Equal(t, answer.Blob(), nodetest.PutBlob(t, made))
	var result bytes.Buffer
	old := nodetest.Version(1, 1)
	require.NoError(t, delta.Apply(t.Context(), &result, io.NewSectionReader(bytes.NewReader(old), 0, int64(len(old))), bytes.NewReader(made), answer.ContentSize))
	require.Equal(t, nodetest.Version(1, 2), result.Bytes())

	answer, err = mirror.Find(t.Context(), v1.Descriptor{Digest: target, Size: 200_000}, []v1.Hash{removed})
	require.NoError(t, err)
	require.Equal(t, lookup.None, answer.Status)
}

func TestDeltaIsMadeOnceForAllClientsAndAgainOnlyIfDamaged(t *testing.T) {
	f := newFixture(t)
	base, target := f.put(1, 1), f.put(1, 2)
	answers := make([]lookup.Answer, 20)
	var clients sync.WaitGroup
	for i := range answers {
		clients.Go(func() { answers[i], _ = ask(t, f.Server, target, base) })
	}
	clients.Wait()
	f.restart()
	want := f.ask(target, base)
	require.Equal(t, lookup.Ready, want.Status)
	for _, answer := range answers {
		require.Equal(t, want, answer)
	}
	require.Equal(t, 1, f.timesMade())

	require.NoError(t, nodetest.CorruptFile(store.BlobPath(f.cache.dir, want.Digest)))
	f.config.RecheckAfter = 0
	require.Equal(t, want, f.ask(target, base))
	require.Equal(t, 2, f.timesMade())
}

func TestLookupsBeyondTheLimitStartNothing(t *testing.T) {
	f := newFixture(t)
	f.config.MaxJobs, f.config.AnswerTimeout = 2, time.Millisecond
	base := f.put(1, 0)
	f.makeDeltaMu.Lock()
	var targets []v1.Hash
	for i := range 5 {
		targets = append(targets, f.put(1, i+1))
		require.Equal(t, lookup.Pending, f.ask(targets[i], base).Status)
	}
	require.Len(t, f.jobs, 2)
	f.makeDeltaMu.Unlock()
	f.config.AnswerTimeout = time.Minute
	for _, i := range []int{0, 1, 4} {
		require.Equal(t, lookup.Ready, f.ask(targets[i], base).Status)
	}
	require.Equal(t, 3, f.timesMade())
}

func TestCacheEvictsDeltasAndMakesThemAgain(t *testing.T) {
	f := newFixture(t)
	f.config.MaxCacheSize = 400
	f.restart()
	base := f.put(1, 0)
	first := f.ask(f.put(1, 1), base)
	for version := 2; version <= 6; version++ {
		time.Sleep(10 * time.Millisecond) // The order of use is in modification times.
		require.True(t, hasBlob(f.cache.dir, f.ask(f.put(1, version), base).Digest))
	}
	var size int64
	for _, file := range newestFirst(store.BlobDir(f.cache.dir)) {
		size += file.Size()
	}
	require.LessOrEqual(t, size, f.config.MaxCacheSize)
	require.False(t, hasBlob(f.cache.dir, first.Digest))
	require.Equal(t, first, f.ask(f.put(1, 1), base))
	require.True(t, hasBlob(f.cache.dir, first.Digest))
}

func TestUnrelatedOrCorruptBlobsHaveNoDelta(t *testing.T) {
	f := newFixture(t)
	base, target := f.put(1, 1), f.put(1, 2)
	require.Equal(t, lookup.None, f.ask(f.put(2, 1), base).Status)
	for _, digest := range []v1.Hash{base, target} {
		require.NoError(t, nodetest.CorruptFile(store.BlobPath(f.config.StoreDir, digest)))
		f.restart()
		require.Equal(t, lookup.None, f.ask(target, base).Status)
		f.put(1, 1)
		f.put(1, 2)
	}
	left, err := os.ReadDir(store.BlobDir(f.cache.dir))
	require.NoError(t, err)
	require.Empty(t, left)
	f.restart()
	require.Equal(t, lookup.Ready, f.ask(target, base).Status, "the blobs were repaired")
}

func TestControlPlaneUsesNoDeltaForItsOwnBlobs(t *testing.T) {
	f := newFixture(t)
	answer, err := ask(t, Local(f.config.StoreDir), f.put(1, 2), f.put(1, 1))
	require.NoError(t, err)
	require.Equal(t, lookup.None, answer.Status)
	_, err = ask(t, Local(t.TempDir()), f.put(1, 2), f.put(1, 1))
	require.ErrorIs(t, err, registry.ErrNotFound)
}

func TestMalformedLookupIsNotFound(t *testing.T) {
	f := newFixture(t)
	hex := f.put(1, 1).Hex
	for _, name := range []string{"_delta/", "_delta/" + hex, "_delta/" + hex + "-../" + hex[3:], "_delta/" + hex + strings.Repeat("-"+hex, 5), hex + "-" + hex} {
		_, err := f.Open(t.Context(), registry.Ref{Kind: registry.Manifest, Name: name, Tag: "v1"}, true)
		require.ErrorIs(t, err, registry.ErrNotFound, name)
	}
}

// serveThroughMirror starts an image mirror whose first control plane is too old to make deltas.
func serveThroughMirror(t *testing.T, ca *nodetest.CA, f *fixture) lookup.Client {
	auth := &registry.Authenticator{CheckRevoked: new(revocation.List).Check, Log: nodetest.Log()}
	old, _ := ca.Serve("127.0.0.1:0", registry.StoreHandler(registry.OCILayout(f.config.StoreDir), auth, func(v1.Hash) {}))
	current, _ := ca.Serve("127.0.0.1:0", registry.StoreHandler(registry.OCILayout(f.config.StoreDir), auth, func(v1.Hash) {}, f.Server))
	mirror := httptest.NewServer(registry.Handler(nodetest.Log(), &registry.Remote{
		Stores: func() []nodeconfig.Endpoint { return []nodeconfig.Endpoint{old, current} }, Transport: ca.KubeletTransport(), StallTimeout: time.Minute,
	}))
	t.Cleanup(mirror.Close)
	return lookup.Client{URL: mirror.URL, Transport: mirror.Client().Transport}
}

func download(t *testing.T, mirror lookup.Client, digest v1.Hash, byteRange string) []byte {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, mirror.URL+registry.Ref{Kind: registry.Blob, Digest: digest}.Path(), nil)
	require.NoError(t, err)
	req.Header.Set("Range", byteRange)
	resp, err := mirror.Transport.RoundTrip(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return data
}
