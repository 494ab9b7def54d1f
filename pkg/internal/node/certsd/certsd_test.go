package certsd

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

const plainMirror, tlsMirror = "http://127.0.0.1:7446", "https://127.0.0.1:7446"

func newGenerator(t *testing.T, hostFiles map[string]string) Generator {
	g := Generator{HostDir: t.TempDir(), Dir: t.TempDir(), MirrorAddress: "127.0.0.1:7446", MirrorCert: "/mirror.pem"}
	for name, text := range hostFiles {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(g.HostDir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(g.HostDir, name), []byte(text), 0o600))
	}
	return g
}

func (g Generator) apply(t *testing.T, registries ...release.Registry) Config {
	config, err := g.Generate(registries)
	require.NoError(t, err)
	require.Error(t, config.Check())
	require.NoError(t, config.Write())
	require.NoError(t, config.Check())
	return config
}

// hosts returns the generated hosts in the order that containerd tries them, and their URLs. An empty URL stands for
// the registry that the image's name starts with.
func (g Generator) hosts(t *testing.T, dir string) (hosts []host, urls []string) {
	require.FileExists(t, filepath.Join(g.Dir, dir, hostsFileName))
	file, err := readHostsDir(filepath.Join(g.Dir, dir))
	require.NoError(t, err)
	hosts = append(hosts, file.mirrors...)
	hosts = append(hosts, file.server)
	for _, h := range hosts {
		urls = append(urls, h.url)
	}
	return hosts, urls
}

func TestImageStoreIsFirstAndRemovedEntriesDisappear(t *testing.T) {
	g := newGenerator(t, nil)
	g.apply(t,
		release.Registry{Name: "corp.example:5000", CA: "corp"},
		release.Registry{Name: "docker.io", Mirrors: []string{"http://z.example/hub", "https://corp.example:5000"}},
		release.Registry{Name: "lab.example", PlainHTTP: true})
	ca := filepath.Join(g.Dir, "corp.example_5000_", "ca.crt")
	hosts, urls := g.hosts(t, "corp.example_5000_")
	require.Equal(t, []string{tlsMirror, ""}, urls)
	require.Equal(t, []any{ca, "/mirror.pem"}, hosts[0].CA)
	require.Equal(t, []any{ca}, hosts[1].CA)

	hosts, urls = g.hosts(t, "docker.io")
	require.Equal(t, []string{plainMirror, "http://z.example/hub", "https://corp.example:5000", ""}, urls)
	// This header tells the image mirror where to redirect a pull of an image that the image store lacks.
	require.Equal(t, "http://z.example/hub/v2", hosts[0].Header[registry.NextHostHeader])
	require.Equal(t, []any{ca}, hosts[2].CA)

	_, urls = g.hosts(t, "lab.example")
	require.Equal(t, []string{plainMirror, "http://lab.example"}, urls)

	g.apply(t, release.Registry{Name: "corp.example:5000", PlainHTTP: true})
	require.NoFileExists(t, ca)
	require.NoDirExists(t, filepath.Join(g.Dir, "docker.io"))
	hosts, urls = g.hosts(t, defaultDir)
	require.Equal(t, []string{plainMirror, ""}, urls)
	require.Equal(t, registry.UpstreamRegistry, hosts[0].Header[registry.NextHostHeader])
}

func TestHostsOwnDirectoriesAreMergedAndNeverChanged(t *testing.T) {
	own := map[string]string{
		"docker.example:5000/ca.crt": "ca", "docker.example:5000/me.cert": "cert", "docker.example:5000/me.key": "key",
		"broken.example/hosts.toml": "server = secret",
		"_default/hosts.toml":       "[host.\"" + plainMirror + "\"]\n",
		"toml.example/hosts.toml": `server = "https://real.example"
ca = "own.pem"
[host."https://z.example"]
skip_verify = true
[host."https://z.example".header]
authorization = ["Basic x"]
[host."https://a.example"]
client = [["a.cert", "/a.key"]]`,
	}
	g := newGenerator(t, own)
	config := g.apply(t, release.Registry{Name: "toml.example", CA: "corp"})
	require.ErrorContains(t, config.IgnoredFilesErr, "broken.example/hosts.toml is ignored: line 1")
	require.NotContains(t, config.IgnoredFilesErr.Error(), "secret")

	hosts, urls := g.hosts(t, "toml.example")
	require.Equal(t, []string{plainMirror, "https://z.example", "https://a.example", "https://real.example"}, urls)
	require.Empty(t, hosts[0].Header, "a redirect would lose the next host's header")
	require.Equal(t, hostConfig{SkipVerify: new(true), Header: map[string]any{"authorization": []any{"Basic x"}}}, hosts[1].hostConfig)
	require.Equal(t, []any{[]any{g.HostDir + "/toml.example/a.cert", "/a.key"}}, hosts[2].Client)
	require.Equal(t, []any{g.HostDir + "/toml.example/own.pem", g.Dir + "/toml.example/ca.crt"}, hosts[3].CA)

	hosts, urls = g.hosts(t, "docker.example_5000_")
	dir := g.HostDir + "/docker.example:5000/"
	require.Equal(t, []string{tlsMirror, ""}, urls)
	require.Equal(t, hostConfig{CA: []any{dir + "ca.crt"}, Client: []any{[]any{dir + "me.cert", dir + "me.key"}}}, hosts[1].hostConfig)
	for _, dir := range []string{"broken.example", defaultDir} {
		_, urls = g.hosts(t, dir)
		require.Equal(t, []string{plainMirror, ""}, urls)
	}
	for name, want := range own {
		text, err := os.ReadFile(filepath.Join(g.HostDir, name))
		require.NoError(t, err)
		require.Equal(t, want, string(text))
	}
}

func TestMirrorPortAcceptsHTTPAndHTTPS(t *testing.T) {
	path := filepath.Join(t.TempDir(), "mirror.pem")
	require.NoError(t, EnsureMirrorCert(path))
	first, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, EnsureMirrorCert(path))
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(first))

	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }))
	server.Listener = WithOptionalTLS(server.Listener, path)
	server.Start()
	t.Cleanup(server.Close)
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	for _, scheme := range []string{"http://", "https://"} {
		response, err := client.Get(scheme + server.Listener.Addr().String())
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, http.StatusNoContent, response.StatusCode)
	}
}
