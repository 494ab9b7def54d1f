package serve

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// serveConfigMap starts a fake API server with one ConfigMap. Each value on the channel becomes a watch event.
func serveConfigMap(ca *nodetest.CA, address, name string) (api nodeconfig.Endpoint, changes chan map[string]string, stop func()) {
	changes = make(chan map[string]string)
	api, stop = ca.Serve(address, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if query := r.URL.Query(); query.Get("fieldSelector") != "metadata.name="+name || !query.Has("watch") {
			fmt.Fprint(w, `{"metadata": {"resourceVersion": "1"}}`)
			return
		}
		for {
			w.(http.Flusher).Flush()
			select {
			case data := <-changes:
				text, _ := json.Marshal(data)
				fmt.Fprintf(w, `{"type": "MODIFIED", "object": {"metadata": {"name": %q, "resourceVersion": "2"}, "data": %s}}`, name, text)
			case <-r.Context().Done():
				return
			}
		}
	}))
	return api, changes, stop
}

func TestANodeSavesTheClustersControlPlanes(t *testing.T) {
	ca := nodetest.NewCA(t)
	first, changes, _ := serveConfigMap(ca, "127.0.0.2:0", nodeconfig.NodesConfigMap)
	second, _ := ca.Serve("127.0.0.3:0", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "second") }))
	host := newHost(t, ca, writeNodeSettings(t, "127.0.0.9", first, "name: a"))
	start(t, host)
	for _, list := range []string{"[]", "[" + second.String() + "]"} {
		await(t, ca, fmt.Sprintf("https://127.0.0.1:%d", host.BalancerPort), "resourceVersion")
		changes <- map[string]string{nodeconfig.ClusterKey: fmt.Sprintf("apiVersion: %s\nkind: %s\nnewer: field\ncontrolPlanes: %s", nodeconfig.APIVersion, nodeconfig.ClusterKind, list)}
		time.Sleep(reloadPeriod)
	}
	await(t, ca, fmt.Sprintf("https://127.0.0.1:%d", host.BalancerPort), "second")
	data, err := os.ReadFile(host.ConfigFile)
	require.NoError(t, err)
	config, err := nodeconfig.Parse(data)
	require.NoError(t, err)
	require.Equal(t, []nodeconfig.Endpoint{second}, config.ControlPlanes)
	require.Equal(t, "a", config.Name)
}

func TestRevokedNodeIsDeniedEvenAfterARestartWithoutTheAPI(t *testing.T) {
	ca := nodetest.NewCA(t)
	api, changes, stopAPI := serveConfigMap(ca, "127.0.0.2:0", nodeconfig.RevokedNodesConfigMap)
	host := newHost(t, ca, writeNodeSettings(t, "127.0.0.2", api, "serveStore: true"))
	start(t, host)
	old, replacement := ca.ClientCertFile(time.Hour, "system:node:b", "system:nodes"), ca.ClientCertFile(time.Hour, "system:node:b", "system:nodes")
	id := func(file string) string {
		pair, err := tls.LoadX509KeyPair(file, file)
		require.NoError(t, err)
		return nodeconfig.CredentialID(pair.Leaf.Raw)
	}
	request := func(as, method, path, body string) string {
		req, err := http.NewRequest(method, fmt.Sprintf("https://127.0.0.2:%d%s", host.StorePort, path), strings.NewReader(body))
		require.NoError(t, err)
		resp, err := (&trust.Transport{CAFile: ca.File, Identity: trust.KubeletIdentity{CertFile: as}}).RoundTrip(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		answer, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return fmt.Sprint(resp.StatusCode, " ", string(answer))
	}
	review := func(as, user, credential string) string {
		return request(as, http.MethodPost, nodeconfig.AuthorizePath, fmt.Sprintf(`{"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview",
			"spec": {"user": %q, "extra": {"authentication.kubernetes.io/credential-id": [%q]}}, "status": {"allowed": true}}`, user, id(credential)))
	}
	check := func() {
		const noOpinion = `"status":{"allowed":false}`
		apiServer := ca.ClientCertFile(time.Hour, "kube-apiserver-kubelet-client")
		require.Regexp(t, "^403 .*b was removed", request(old, http.MethodGet, "/v2/", ""))
		require.Equal(t, "200 ", request(replacement, http.MethodGet, "/v2/", ""))
		require.Contains(t, review(apiServer, "system:node:b", old), `"allowed":false,"denied":true,"reason":"the node b was removed`)
		require.Contains(t, review(apiServer, "system:node:b", replacement), noOpinion)
		require.Contains(t, review(apiServer, "system:node:c", old), noOpinion)
		require.Regexp(t, "^403", review(replacement, "system:node:b", old))
	}
	require.Equal(t, "200 ", request(old, http.MethodGet, "/v2/", ""))
	changes <- map[string]string{"b": id(replacement)}
	require.Eventually(t, func() bool { _, err := os.Stat(host.RevokedNodesFile); return err == nil }, 20*time.Second, 20*time.Millisecond)
	check()

	stopAPI()
	saved := host.RevokedNodesFile
	host = newHost(t, ca, host.ConfigFile)
	host.RevokedNodesFile = saved
	start(t, host)
	check()
}

func TestDaemonsAndPodsReachTheAPI(t *testing.T) {
	ca := nodetest.NewCA(t)
	api, _ := ca.Serve("127.0.0.2:0", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if name, isNode := trust.NodeName(trust.PeerCertificate(r)); isNode {
			fmt.Fprint(w, "API for ", name)
		}
	}))
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "yurthub") }))
	t.Cleanup(hub.Close)
	host := newHost(t, ca, writeNodeSettings(t, "127.0.0.9", api, ""))
	host.YurthubPort = nodetest.Endpoint(hub.Listener.Addr()).Port
	start(t, host)

	view := fmt.Sprintf("http://127.0.0.1:%d/api/v1/nodes", host.ViewPort)
	await(t, ca, view, "API for a")
	require.NoError(t, os.Rename(writeNodeSettings(t, "127.0.0.9", api, "edge: true"), host.ConfigFile))
	await(t, ca, view, "yurthub")

	for _, first := range []string{"127.0.1.0", "127.0.2.0"} {
		require.NoError(t, network.WriteState(host.PodNetworkStateDir, network.State{PodCIDR: netip.MustParsePrefix(first + "/24"), MTU: 1450}))
		await(t, ca, fmt.Sprintf("https://%s:%d", first, host.BalancerPort), "API for a")
	}
	await(t, ca, fmt.Sprintf("https://127.0.1.0:%d", host.BalancerPort), "connection refused")
}

func TestAControlPlaneKeepsACopyOfTheClusterRecordAfterItIsDeleted(t *testing.T) {
	ca, events := nodetest.NewCA(t), make(chan string)
	api, _ := ca.Serve("127.0.0.2:0", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if r.URL.Path != "/api/v1/namespaces/kube-system/secrets" || query.Get("fieldSelector") != "metadata.name=yurtadm-cluster" || !query.Has("watch") {
			fmt.Fprint(w, `{"metadata": {"resourceVersion": "1"}}`)
			return
		}
		if trust.PeerCertificate(r).Subject.CommonName != "kubernetes-admin" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		for {
			w.(http.Flusher).Flush()
			select {
			case event := <-events:
				fmt.Fprint(w, event)
			case <-r.Context().Done():
				return
			}
		}
	}))
	host := newHost(t, ca, writeNodeSettings(t, "127.0.0.2", api, "serveStore: true"))
	host.AdminKubeconfig = trust.KubeconfigIdentity(t.TempDir() + "/admin.conf")
	start(t, host)

	// kubeadm writes admin.conf after yurt-node has started.
	pem, err := os.ReadFile(ca.ClientCertFile(time.Hour, "kubernetes-admin", "kubeadm:cluster-admins"))
	require.NoError(t, err)
	kubeconfig := fmt.Appendf(nil, "users: [{user: {client-certificate-data: %s, client-key-data: %[1]s}}]", base64.StdEncoding.EncodeToString(pem))
	require.NoError(t, os.WriteFile(string(host.AdminKubeconfig), kubeconfig, 0o600))

	send := func(event, data string) {
		events <- fmt.Sprintf(`{"type": %q, "object": {"metadata": {"name": "yurtadm-cluster", "resourceVersion": "2"}, "data": %s}}`, event, data)
	}
	awaitCopy := func(want string) os.FileInfo {
		require.Eventually(t, func() bool { got, _ := os.ReadFile(host.RecordFile); return string(got) == want }, 20*time.Second, 20*time.Millisecond)
		info, err := os.Stat(host.RecordFile)
		require.NoError(t, err)
		return info
	}

	const first = `{"a":"YQ==","b":"Yg=="}`
	send("ADDED", `{"b": "Yg==", "a": "YQ=="}`)
	written := awaitCopy(first)
	require.EqualValues(t, 0o600, written.Mode())

	send("MODIFIED", first)
	send("MODIFIED", "null")
	send("DELETED", first)
	time.Sleep(reloadPeriod)
	require.True(t, os.SameFile(written, awaitCopy(first)))

	send("ADDED", `{"a": "Yw=="}`)
	awaitCopy(`{"a":"Yw=="}`)
}
