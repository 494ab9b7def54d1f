package hubproxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/services"
	"github.com/yurtadm/yurtadm/pkg/internal/node/view"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestYurthubGetsOnlyItsSitesServices(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.URL.Query().Get("labelSelector"))
		if r.URL.Query().Has("watch") {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	}))
	defer api.Close()
	scopes, ended := make(chan services.Scope, 1), make(chan struct{})
	server := httptest.NewServer(New(view.Upstream{Scheme: "http", Host: api.Listener.Addr().String(), Transport: api.Client().Transport},
		func(context.Context) services.Scope { return <-scopes }))
	defer server.Close()
	get := func(path string, scope ...services.Scope) (status int, body func() string, err error) {
		for _, s := range scope {
			scopes <- s
		}
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+path, nil)
		require.NoError(t, err)
		resp, err := server.Client().Do(req)
		if err != nil {
			return 0, nil, err
		}
		t.Cleanup(func() { _ = resp.Body.Close() })
		return resp.StatusCode, func() string { text, _ := io.ReadAll(resp.Body); return string(text) }, nil
	}
	oslo, bergen := services.Scope{Selector: "site=oslo", Ended: ended}, services.Scope{Selector: "site=bergen"}

	_, body, err := get("/api/v1/pods?labelSelector=a")
	require.NoError(t, err)
	require.Equal(t, "a", body())
	_, body, err = get(services.ServicesPath+"?labelSelector=a", oslo)
	require.NoError(t, err)
	require.Equal(t, "a,site=oslo", body())
	_, body, err = get(services.ServicesPath+"?watch=true", oslo)
	require.NoError(t, err)
	close(ended)
	require.Equal(t, "site=oslo", body())
	status, _, err := get(services.ServicesPath+"?watch=true", bergen)
	require.NoError(t, err)
	require.Equal(t, http.StatusGone, status, "after its site has changed, yurthub must list again")

	api.Close()
	_, _, err = get("/api/v1/pods")
	require.Error(t, err, "an outage must look like a network error")
}

func TestOnlyTheNodesOwnCertificateIsAccepted(t *testing.T) {
	const nodeName = "a"
	root, ca := t.TempDir(), nodetest.NewCA(t)
	clusterCA, err := os.ReadFile(ca.File)
	require.NoError(t, err)
	_, err = durable.Write(filepath.Join(root, nodeconfig.CACert), 0o644, clusterCA)
	require.NoError(t, err)
	_, changed, err := Configure(root, nodeName)
	require.NoError(t, err)
	require.True(t, changed)
	config, changed, err := Configure(root, nodeName)
	require.NoError(t, err)
	require.False(t, changed)

	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.TLS, server.EnableHTTP2, server.Config.ErrorLog = config, true, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	trusted, err := os.ReadFile(filepath.Join(root, caFile))
	require.NoError(t, err)
	require.Contains(t, string(trusted), string(clusterCA), "after a rollback to programs without this proxy, yurthub must trust the API server")
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(trusted))
	for file, isAccepted := range map[string]bool{
		ca.ClientCertFile(time.Hour, "system:node:a", "system:nodes"):                true,
		ca.ClientCertFile(time.Hour, "system:node:b", "system:nodes"):                false,
		nodetest.NewCA(t).ClientCertFile(time.Hour, "system:node:a", "system:nodes"): false,
		"": false,
	} {
		client := &tls.Config{RootCAs: roots, ServerName: nodeconfig.ControlPlaneServerName, MinVersion: tls.VersionTLS12}
		if certificate, err := tls.LoadX509KeyPair(file, file); err == nil {
			client.Certificates = []tls.Certificate{certificate}
		}
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
		require.NoError(t, err)
		resp, err := (&http.Transport{TLSClientConfig: client, DisableKeepAlives: true}).RoundTrip(req)
		if require.Equal(t, isAccepted, err == nil, "%s: %v", file, err); err == nil {
			require.NoError(t, resp.Body.Close())
		}
	}
}
