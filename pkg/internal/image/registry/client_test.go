package registry_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	inmemory "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/cert"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/registry"
)

// fakeNetwork maps made-up addresses to servers on loopback. Its clients cannot reach anything else.
type fakeNetwork struct {
	t       *testing.T
	servers map[string]string
	cas     []string
	// plain counts the requests that arrived without TLS.
	plain atomic.Int32
}

// newNetwork also logs the user in to some registries.
func newNetwork(t *testing.T, logins ...string) *fakeNetwork {
	dir := t.TempDir()
	for _, variable := range []string{"HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR"} {
		t.Setenv(variable, dir)
	}
	var auths []string
	for _, host := range logins {
		auths = append(auths, fmt.Sprintf(`%q: {"auth": %q}`, host, base64.StdEncoding.EncodeToString([]byte("operator:hunter2"))))
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(`{"auths": {`+strings.Join(auths, ",")+`}}`), 0o600))
	return &fakeNetwork{t: t, servers: map[string]string{}}
}

// serve starts a server for a URL that has a port.
func (n *fakeNetwork) serve(url string, handler http.Handler) {
	scheme, address, _ := strings.Cut(url, "://")
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.TLS == nil {
			n.plain.Add(1)
		}
		handler.ServeHTTP(w, r)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	n.t.Cleanup(server.Close)
	n.servers[address] = server.Listener.Addr().String()
	if scheme == "http" {
		server.Start()
		return
	}
	host, _, err := net.SplitHostPort(address)
	require.NoError(n.t, err)
	chain, key, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
	require.NoError(n.t, err)
	pair, err := tls.X509KeyPair(chain, key)
	require.NoError(n.t, err)
	ca := filepath.Join(n.t.TempDir(), "ca.crt")
	require.NoError(n.t, os.WriteFile(ca, chain, 0o600))
	n.cas, server.TLS = append(n.cas, ca), &tls.Config{Certificates: []tls.Certificate{pair}}
	server.StartTLS()
}

func (n *fakeNetwork) client(mirrors ...string) *registry.Client {
	client, err := registry.New(registry.Options{CAs: n.cas, Mirrors: mirrors})
	require.NoError(n.t, err)
	transport := client.HTTP.Transport.(*http.Transport)
	transport.Proxy = nil
	transport.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
		if n.servers[address] == "" {
			return nil, fmt.Errorf("nothing listens on %s", address)
		}
		return new(net.Dialer).DialContext(ctx, "tcp", n.servers[address])
	}
	return client
}

func (n *fakeNetwork) allow(hosts string) { n.t.Setenv("YURTADM_PLAIN_HTTP", hosts) }

func (n *fakeNetwork) repository(name string, mirrors ...string) *registry.Repository {
	repository, err := n.client(mirrors...).Repository(name)
	require.NoError(n.t, err)
	return repository
}

func (n *fakeNetwork) push(name string) error {
	blobs := image.MemoryBlobs{}
	root, err := image.AddJSON(blobs, types.OCIManifestSchema1, v1.Manifest{SchemaVersion: 2, Config: blobs.Add(types.OCIConfigJSON, []byte("{}"))})
	require.NoError(n.t, err)
	return n.repository(name).Push(n.t.Context(), blobs, root, "1")
}

func (n *fakeNetwork) pull(name string, mirrors ...string) error {
	repository := n.repository(name, mirrors...)
	root, err := repository.Resolve(n.t.Context(), "1")
	if err != nil {
		return err
	}
	manifest, err := image.ReadJSON[v1.Manifest](n.t.Context(), repository, root)
	if err != nil {
		return err
	}
	return image.CopyBlob(n.t.Context(), io.Discard, repository, manifest.Config)
}

func newRegistry() http.Handler { return inmemory.New(inmemory.Logger(log.New(io.Discard, "", 0))) }

func requireAuth(challenge string, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "" {
			w.Header().Set("WWW-Authenticate", challenge)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	}
}

// redirectBlobsTo redirects blob downloads to a signed URL at storage.
func redirectBlobsTo(storage string, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/blobs/") {
			http.Redirect(w, r, storage+r.URL.Path+"?signature=hunter2", http.StatusTemporaryRedirect)
			return
		}
		next.ServeHTTP(w, r)
	}
}

func TestPlainHTTPIsUsedOnlyForAllowedHosts(t *testing.T) {
	for _, host := range []string{"10.0.0.5:5000", "192.168.1.5:5000", "registry.lan:5000", "registry.localhost:5000", "[fd00::5]:5000"} {
		t.Run(host, func(t *testing.T) {
			n := newNetwork(t, host)
			n.serve("http://"+host, requireAuth(`Basic realm="shop"`, newRegistry()))
			n.allow("other.lan:5000," + strings.Replace(host, "5000", "5001", 1))
			require.ErrorContains(t, n.push(host+"/shop"), "--plain-http "+host)
			require.ErrorContains(t, n.pull(host+"/shop"), "--plain-http "+host)
			require.Zero(t, n.plain.Load())

			n.allow(host)
			require.NoError(t, n.push(host+"/shop"))
			require.NoError(t, n.pull(host+"/shop"))
		})
	}
}

func TestLoopbackNeedsNoFlag(t *testing.T) {
	for host, address := range map[string]string{"127.0.0.1:5000": "127.0.0.1:5000", "127.0.0.2:5000": "127.0.0.2:5000", "[::1]:5000": "[::1]:5000", "localhost": "localhost:80"} {
		n := newNetwork(t)
		n.serve("http://"+address, newRegistry())
		require.NoError(t, n.push(host+"/shop"), host)
	}
}

func TestFailedHandshakeDoesNotFallBackToPlainHTTP(t *testing.T) {
	n := newNetwork(t, "10.0.0.5")
	handler := requireAuth(`Basic realm="shop"`, newRegistry())
	n.serve("https://10.0.0.5:443", handler)
	n.serve("http://10.0.0.5:80", handler)
	require.NoError(t, n.push("10.0.0.5/shop"))
	require.NoError(t, n.pull("10.0.0.5/shop"))

	n.cas = nil
	err := n.pull("10.0.0.5/shop")
	require.ErrorContains(t, err, "--registry-ca")
	require.NotContains(t, err.Error(), "--plain-http")
	require.Zero(t, n.plain.Load())
}

func TestMirrorUsesPlainHTTPOnlyWithHTTPScheme(t *testing.T) {
	for _, host := range []string{"10.0.0.5:5000", "mirror.lan:5000", "mirror:80"} {
		n := newNetwork(t)
		n.serve("http://"+host, newRegistry())
		n.allow(host)
		require.NoError(t, n.push(host+"/hub/library/shop"))
		n.allow("")
		n.plain.Store(0)
		for _, scheme := range []string{"", "https://"} {
			require.ErrorContains(t, n.pull("docker.io/library/shop", "docker.io="+scheme+host+"/hub"), "--plain-http "+host)
		}
		require.Zero(t, n.plain.Load())
		require.NoError(t, n.pull("docker.io/library/shop", "docker.io=http://"+strings.TrimSuffix(host, ":80")+"/hub/"))
	}
}

func TestTokenServerGetsNoPasswordOverPlainHTTPUnlessAllowed(t *testing.T) {
	n := newNetwork(t, "registry.lan:5000", "secure.lan")
	var requests atomic.Int32
	n.serve("http://auth.lan:80", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		fmt.Fprint(w, `{"token": "token"}`)
	}))
	handler := requireAuth(`Bearer realm="http://auth.lan/token"`, newRegistry())
	n.serve("http://registry.lan:5000", handler)
	n.serve("https://secure.lan:443", handler)
	n.allow("registry.lan:5000")
	require.ErrorContains(t, n.push("registry.lan:5000/shop"), "--plain-http auth.lan")
	require.ErrorContains(t, n.push("secure.lan/shop"), "set its token realm to an https:// URL")
	require.Zero(t, requests.Load())

	n.allow("registry.lan:5000,auth.lan")
	require.NoError(t, n.push("registry.lan:5000/shop"))
}

func TestRedirectToPlainHTTPIsBlockedUnlessAllowed(t *testing.T) {
	n, blobs := newNetwork(t), newRegistry()
	n.serve("https://registry.lan:443", redirectBlobsTo("http://storage.lan:9000", blobs))
	n.serve("http://storage.lan:9000", blobs)
	require.NoError(t, n.push("registry.lan/shop"))
	err := n.pull("registry.lan/shop")
	require.ErrorContains(t, err, "--plain-http storage.lan:9000")
	require.NotContains(t, err.Error(), "hunter2")
	require.Zero(t, n.plain.Load())

	n.allow("storage.lan:9000")
	require.NoError(t, n.pull("registry.lan/shop"))
}

func TestDownloadRedirectToPlainHTTPIsBlockedUnlessAllowed(t *testing.T) {
	n := newNetwork(t)
	redirect := http.RedirectHandler("http://files.lan/chart.tgz?signature=hunter2", http.StatusFound)
	n.serve("https://charts.lan:443", redirect)
	n.serve("http://charts.lan:80", redirect)
	n.serve("http://files.lan:80", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "chart") }))
	download := func(url string) error {
		body, err := n.client().Download(t.Context(), url)
		if err != nil {
			return err
		}
		defer body.Close()
		data, err := io.ReadAll(body)
		require.Equal(t, "chart", string(data))
		return err
	}
	err := download("https://charts.lan/chart.tgz")
	require.ErrorContains(t, err, "--plain-http files.lan")
	require.NotContains(t, err.Error(), "hunter2")
	require.Zero(t, n.plain.Load())

	require.NoError(t, download("http://charts.lan/chart.tgz"))
	n.allow("files.lan")
	require.NoError(t, download("https://charts.lan/chart.tgz"))
}

func TestPrivateAddressFromRegistryIsExplained(t *testing.T) {
	n := newNetwork(t)
	n.serve("https://registry.lan:443", redirectBlobsTo("https://10.0.0.9:9000", newRegistry()))
	require.NoError(t, n.push("registry.lan/shop"))
	err := n.pull("registry.lan/shop")
	require.ErrorContains(t, err, "registry.lan redirects to storage at the private address 10.0.0.9")
	require.ErrorContains(t, err, "storage.redirect.disable")
	require.NotContains(t, err.Error(), "hunter2")

	n.serve("http://localhost:5000", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			w.Header().Set("Location", "https://10.0.0.9/upload")
			w.WriteHeader(http.StatusAccepted)
		} else if r.URL.Path != "/v2/" {
			http.NotFound(w, r)
		}
	}))
	require.ErrorContains(t, n.push("localhost:5000/shop"), "sends uploads to the private address 10.0.0.9")

	n.serve("http://localhost:5001", requireAuth(`Bearer realm="https://10.0.0.9/token"`, newRegistry()))
	require.ErrorContains(t, n.pull("localhost:5001/shop"), "has its token server at the private address 10.0.0.9")
}

func TestInvalidSettingsAreRejected(t *testing.T) {
	for _, mirror := range []string{"mirror.lan", "docker.io=", "docker.io=ftp://mirror.lan", "docker.io=http://", "docker.io=http://me:hunter2@mirror.lan"} {
		_, err := registry.New(registry.Options{Mirrors: []string{mirror}})
		require.ErrorContains(t, err, "REGISTRY=[http://]HOST[/PREFIX]", mirror)
		require.NotContains(t, err.Error(), "hunter2")
	}
	newNetwork(t).allow("registry.lan:5000/site:v1")
	_, err := registry.New(registry.Options{})
	require.ErrorContains(t, err, "HOST[:PORT]")
}
