package registry_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/node/revocation"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	goodToken    = "abcdef.0123456789abcdef"
	expiredToken = "oldold.0123456789abcdef"
	// staticToken has the format of a bootstrap token, but belongs to another kind of user.
	staticToken  = "static.0123456789abcdef"
	accountToken = "eyJhbGciOiJSUzI1NiJ9.e30.c2ln"
)

func reviewTokens(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	status := `{"user": {}, "error": "invalid bearer token"}`
	for token, user := range map[string]string{
		goodToken:    `{"username": "system:bootstrap:abcdef", "groups": ["system:bootstrappers"]}`,
		staticToken:  `{"username": "someone", "groups": ["system:authenticated"]}`,
		accountToken: `{"username": "system:serviceaccount:default:default", "groups": ["system:serviceaccounts"]}`,
	} {
		if bytes.Contains(body, []byte(token)) {
			status = `{"authenticated": true, "user": ` + user + `}`
		}
	}
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintf(w, `{"status": %s}`, status)
}

type cluster struct {
	t       *testing.T
	ca      *nodetest.CA
	auth    *registry.Authenticator
	stopAPI func()
}

func newCluster(t *testing.T) cluster {
	t.Helper()
	ca := nodetest.NewCA(t)
	api, stop := ca.Serve("127.0.0.1:0", http.HandlerFunc(reviewTokens))
	return cluster{t, ca, &registry.Authenticator{API: "https://" + api.String(), Transport: ca.KubeletTransport(), CheckRevoked: new(revocation.List).Check, Log: nodetest.Log()}, stop}
}

func ignoreServed(v1.Hash) {}

func (c cluster) store(dir string) nodeconfig.Endpoint {
	addr, _ := c.ca.Serve("127.0.0.1:0", registry.StoreHandler(registry.OCILayout(dir), c.auth, ignoreServed))
	return addr
}

func (c cluster) stoppedStore() nodeconfig.Endpoint {
	addr, stop := c.ca.Serve("127.0.0.1:0", nil)
	stop()
	return addr
}

func (c cluster) mirror(local string, stores ...nodeconfig.Endpoint) string {
	server := httptest.NewServer(registry.Handler(nodetest.Log(), registry.OCILayout(local), &registry.Remote{
		Stores: func() []nodeconfig.Endpoint { return stores }, Transport: c.ca.KubeletTransport(),
		StallTimeout: 500 * time.Millisecond, RetryTimeout: 10 * time.Second,
	}))
	c.t.Cleanup(server.Close)
	return server.URL
}

type reply struct {
	status int
	header http.Header
	body   string
}

func call(t *testing.T, transport http.RoundTripper, method, url, byteRange string) reply {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	require.NoError(t, err)
	if byteRange != "" {
		req.Header.Set("Range", "bytes="+byteRange)
	}
	resp, err := (&http.Client{Transport: transport}).Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return reply{resp.StatusCode, resp.Header, string(body)}
}

func get(t *testing.T, url string) reply { return call(t, nil, http.MethodGet, url, "") }

func blobPath(t *testing.T, data string, dirs ...string) string {
	t.Helper()
	return "/v2/any/name/blobs/" + nodetest.PutBlob(t, []byte(data), dirs...).Digest.String()
}

func TestStoreAcceptsOnlyCertificatesAndBootstrapTokens(t *testing.T) {
	c, dir := newCluster(t), t.TempDir()
	base := "https://" + c.store(dir).String()
	blob := blobPath(t, "content", dir)
	withToken := func(token string) *trust.Transport {
		return &trust.Transport{CAFile: c.ca.File, Identity: trust.KubeletIdentity{BootstrapKubeconfig: nodetest.BootstrapKubeconfig(t, token)}}
	}
	for _, path := range []string{blob, "/v2/", "/yurtadm/v1/index.json"} {
		require.Equal(t, http.StatusOK, call(t, c.ca.KubeletTransport(), http.MethodGet, base+path, "").status)
		require.Equal(t, http.StatusOK, call(t, withToken(goodToken), http.MethodGet, base+path, "").status)
		require.Equal(t, http.StatusUnauthorized, call(t, &trust.Transport{CAFile: c.ca.File}, http.MethodGet, base+path, "").status)
		for _, token := range []string{expiredToken, staticToken, accountToken} {
			require.Equal(t, http.StatusUnauthorized, call(t, withToken(token), http.MethodGet, base+path, "").status, "token %q", token)
		}
	}

	c.stopAPI()
	require.Equal(t, http.StatusServiceUnavailable, call(t, withToken(goodToken), http.MethodGet, base+blob, "").status)
	require.Equal(t, "content", call(t, c.ca.KubeletTransport(), http.MethodGet, base+blob, "").body)
}

func TestStoreRejectsExpiredForeignAndServerCertificates(t *testing.T) {
	c := newCluster(t)
	url := "https://" + c.store(t.TempDir()).String() + "/v2/"
	pem, err := os.ReadFile(c.ca.File)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	for _, file := range []string{c.ca.ClientCertFile(-time.Hour, "expired"), nodetest.NewCA(t).ClientCertFile(time.Hour, "foreign"), c.ca.ServingCertFile()} {
		pair, err := tls.LoadX509KeyPair(file, file)
		require.NoError(t, err)
		client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}}}
		_, err = client.Get(url) //nolint:bodyclose // there is no response
		require.Error(t, err)
	}
}

func TestEveryWriteIsRejected(t *testing.T) {
	c, dir := newCluster(t), t.TempDir()
	blob := blobPath(t, "content", dir)
	for _, base := range []string{"https://" + c.store(dir).String(), c.mirror(dir)} {
		for _, method := range []string{http.MethodPut, http.MethodPost, http.MethodPatch, http.MethodDelete} {
			for _, path := range []string{blob, "/v2/a/blobs/uploads/", "/v2/a/manifests/1", "/yurtadm/v1/index.json"} {
				require.Equal(t, http.StatusMethodNotAllowed, call(t, c.ca.KubeletTransport(), method, base+path, "").status)
			}
		}
		require.Equal(t, "content", call(t, c.ca.KubeletTransport(), http.MethodGet, base+blob, "").body)
	}
}

func TestOnlyBlobsOfTheLayoutAreServed(t *testing.T) {
	c, dir := newCluster(t), t.TempDir()
	nodetest.PutImage(t, "a.test/app:1", dir)
	mirror := c.mirror(dir)
	for _, path := range []string{"blobs/sha256:../../index.json", "blobs/sha256:..%2f..%2findex.json", "blobs/1?name=a.test/app", "blobs/sha256:", "tags/list"} {
		require.Equal(t, http.StatusNotFound, get(t, mirror+"/v2/app/"+path).status, path)
	}
}

func TestPullSkipsStoppedAndOutdatedStores(t *testing.T) {
	c, dir := newCluster(t), t.TempDir()
	want := nodetest.PutImage(t, "a.test:5000/team/app:1", dir)
	digest, err := want.Digest()
	require.NoError(t, err)
	mirror := c.mirror(t.TempDir(), c.stoppedStore(), c.store(t.TempDir()), c.store(dir))

	resolved := call(t, nil, http.MethodHead, mirror+"/v2/team/app/manifests/1?ns=a.test%3A5000", "")
	require.Equal(t, digest.String(), resolved.header.Get("Docker-Content-Digest"))
	require.Equal(t, string(types.DockerManifestSchema2), resolved.header.Get("Content-Type"))
	require.Equal(t, http.StatusNotFound, get(t, mirror+"/v2/team/app/manifests/1?ns=docker.io").status)

	ref, err := name.ParseReference(strings.TrimPrefix(mirror, "http://") + "/other/name@" + digest.String())
	require.NoError(t, err)
	got, err := remote.Image(ref)
	require.NoError(t, err)
	require.NoError(t, validate.Image(got))
}

func TestLocalLayoutServesWhileEverythingElseIsDown(t *testing.T) {
	c, dir := newCluster(t), t.TempDir()
	c.stopAPI()
	nodetest.PutImage(t, "registry.k8s.io/pause:3", dir)
	mirror := c.mirror(dir, c.stoppedStore())
	require.Equal(t, http.StatusOK, get(t, mirror+"/v2/pause/manifests/3?ns=registry.k8s.io").status)

	unknown := get(t, mirror+"/v2/pause/manifests/4?ns=registry.k8s.io")
	require.Equal(t, http.StatusServiceUnavailable, unknown.status)
	require.Contains(t, unknown.body, "connection refused")
}

func TestManifestWithoutMediaTypeGetsOCIMediaType(t *testing.T) {
	c, dir := newCluster(t), t.TempDir()
	for content, want := range map[string]string{
		`{"schemaVersion":2,"manifests":[]}`:            string(types.OCIImageIndex),
		`{"schemaVersion":2,"config":{},"layers":[{}]}`: string(types.OCIManifestSchema1),
	} {
		path := strings.Replace(blobPath(t, content, dir), "blobs", "manifests", 1)
		require.Equal(t, want, get(t, c.mirror(dir)+path).header.Get("Content-Type"))
	}
}

func TestMirrorSupportsRangeRequests(t *testing.T) {
	c, dir := newCluster(t), t.TempDir()
	url := c.mirror(t.TempDir(), c.store(dir)) + blobPath(t, "0123456789", dir)
	for byteRange, want := range map[string]string{"0-": "0123456789", "7-": "789", "2-4": "234", "-2": "89"} {
		got := call(t, nil, http.MethodGet, url, byteRange)
		require.Equal(t, http.StatusPartialContent, got.status)
		require.Equal(t, want, got.body)
	}
	require.Equal(t, http.StatusRequestedRangeNotSatisfiable, call(t, nil, http.MethodGet, url, "10-").status)
}

// failingWriter writes the first bytes of a response, and then calls fail.
type failingWriter struct {
	http.ResponseWriter
	remaining int
	total     *atomic.Int64
	fail      func()
}

func (w *failingWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.remaining)])
	w.total.Add(int64(n))
	if w.remaining -= n; n < len(p) {
		_ = http.NewResponseController(w.ResponseWriter).Flush()
		w.fail()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func TestInterruptedDownloadResumesAndFetchesNoByteTwice(t *testing.T) {
	c, dir := newCluster(t), t.TempDir()
	data := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	path := blobPath(t, string(data), dir)
	var total atomic.Int64
	flaky := func(fail func(*http.Request)) nodeconfig.Endpoint {
		addr, _ := c.ca.Serve("127.0.0.1:0", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			registry.StoreHandler(registry.OCILayout(dir), c.auth, ignoreServed).ServeHTTP(&failingWriter{w, 200_000, &total, func() { fail(r) }}, r)
		}))
		return addr
	}
	stalls := flaky(func(r *http.Request) { <-r.Context().Done() })
	disconnects := flaky(func(*http.Request) {})

	var log bytes.Buffer
	mirror := httptest.NewServer(registry.Handler(nodetest.Log(), &registry.Remote{
		Stores: func() []nodeconfig.Endpoint { return []nodeconfig.Endpoint{stalls, disconnects} }, Transport: c.ca.KubeletTransport(),
		StallTimeout: 3 * time.Second, RetryTimeout: 10 * time.Second, Log: slog.New(slog.NewTextHandler(&log, nil)),
	}))
	require.True(t, get(t, mirror.URL+path).body == string(data))
	mirror.Close()
	require.Regexp(t, `^.* msg=fetched digest=sha256:\w+ size=1048576 bytes=1048576 resumes=5\n$`, log.String())
	require.EqualValues(t, len(data), total.Load())
}
