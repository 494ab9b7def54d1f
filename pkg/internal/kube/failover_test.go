package kube

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

func TestRequestsFailOverToReadyServer(t *testing.T) {
	transport := &failover{next: &http.Transport{}}
	var servers []*httptest.Server
	var isReady [2]atomic.Bool
	for i := range isReady {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if !isReady[i].Load() {
				http.Error(w, "[+]ping ok\n[-]etcd failed: reason withheld", http.StatusInternalServerError)
				return
			}
			fmt.Fprint(w, i)
		}))
		defer server.Close()
		address, err := url.Parse(server.URL)
		require.NoError(t, err)
		servers, transport.servers = append(servers, server), append(transport.servers, address)
	}
	get := func() string {
		resp, err := (&http.Client{Transport: transport}).Get(servers[0].URL + "/api")
		if err != nil {
			return err.Error()
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return string(body)
	}

	require.Contains(t, get(), transport.servers[1].Host+": failing checks: etcd")
	isReady[1].Store(true)
	require.Equal(t, "1", get())
	isReady[0].Store(true)
	require.Equal(t, "1", get(), "it switched away from a healthy server")
	servers[1].Close()
	require.Equal(t, "0", get())
}

func TestForbiddenWriteIsRetriedOnReadyServer(t *testing.T) {
	transport := &failover{next: &http.Transport{}}
	var starting [2]atomic.Bool
	for i := range starting {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if starting[i].Load() || r.URL.Path == "/private" {
				w.WriteHeader(http.StatusForbidden)
			}
			body, _ := io.ReadAll(r.Body)
			fmt.Fprintf(w, "%d got %s", i, body)
		}))
		defer server.Close()
		address, err := url.Parse(server.URL)
		require.NoError(t, err)
		transport.servers = append(transport.servers, address)
	}
	write := func(path string) string {
		resp, err := (&http.Client{Transport: transport}).Post(transport.servers[0].String()+path, "text/plain", strings.NewReader("prices"))
		require.NoError(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return resp.Status + ": " + string(body)
	}

	transport.current.Store(transport.servers[0])
	starting[0].Store(true)
	require.Equal(t, "200 OK: 1 got prices", write("/api"))
	require.Equal(t, "403 Forbidden: 1 got prices", write("/private"))
}

func TestOnlyContextsOfSameClusterAreFailoverTargets(t *testing.T) {
	cluster := func(host, ca string) *clientcmdapi.Cluster {
		entry := &clientcmdapi.Cluster{Server: "https://" + host, CertificateAuthorityData: []byte(ca)}
		if ca != "company" {
			entry.Extensions = map[string]runtime.Object{ControlPlaneExtension: &runtime.Unknown{}}
		}
		return entry
	}
	kubeconfig := &clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			"a": cluster("a", "shops"), "b": cluster("b", "shops"), "other": cluster("other", "markets"),
			"prod": cluster("prod", "company"), "staging": cluster("staging", "company"),
		},
		Contexts: map[string]*clientcmdapi.Context{},
	}
	for name := range kubeconfig.Clusters {
		kubeconfig.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: "admin"}
	}
	for current, want := range map[string]string{"b": "[https://a https://b]", "other": "[https://other]", "prod": "[https://prod]"} {
		kubeconfig.CurrentContext = current
		urls, err := serverURLs(kubeconfig)
		require.NoError(t, err)
		require.Equal(t, want, fmt.Sprint(urls))
	}
}
