package serve

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func writeNodeSettings(t *testing.T, address string, controlPlane nodeconfig.Endpoint, more string) string {
	t.Helper()
	return nodetest.WriteFile(t, fmt.Sprintf("apiVersion: %s\nkind: %s\naddress: %s\ncontrolPlanes: [%q]\n%s\n",
		nodeconfig.APIVersion, nodeconfig.SettingsKind, address, controlPlane, more))
}

func newHost(t *testing.T, ca *nodetest.CA, config string) Host {
	t.Helper()
	serving := ca.ServingCertFile()
	// The path of t.TempDir can be too long for a socket.
	dir, err := os.MkdirTemp("", "serve") //nolint:usetesting // The path of a socket must be short.
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return Host{
		ConfigFile: config, StoreDir: t.TempDir(), CACert: ca.File, ServingCert: serving, ServingKey: serving,
		KubeletIdentity:    trust.KubeletIdentity{CertFile: ca.ClientCertFile(time.Hour, "system:node:a", "system:nodes")},
		PodNetworkStateDir: dir, RevokedNodesFile: dir + "/removed", RecordFile: dir + "/record", ViewSocket: dir + "/view", ServicesDir: dir + "/services", DeltaDir: dir + "/deltas",
		Offline:  OfflinePaths{ImageProxySocket: dir + "/images", YurthubCache: dir + "/cache"},
		ViewPort: nodetest.FreePort(t), TunnelPort: nodetest.FreePort(t),
		BalancerPort: nodetest.FreePort(t), MirrorPort: nodetest.FreePort(t), StorePort: nodetest.FreePort(t),
	}
}

func start(t *testing.T, host Host) {
	t.Helper()
	listening, ended := make(chan struct{}), make(chan error, 1)
	// Without a port filter (nil), Run leaves this machine's network configuration alone.
	go func() { ended <- Run(t.Context(), host, nodetest.Log(), nil, func() { close(listening) }) }()
	select {
	case <-listening:
		t.Cleanup(func() { require.NoError(t, <-ended) })
	case err := <-ended:
		t.Fatal(err)
	}
}

// get returns the body or the error, and the connection's state.
func get(ca *nodetest.CA, url string) (string, *tls.ConnectionState) {
	client := http.Client{Transport: ca.KubeletTransport()}
	defer client.CloseIdleConnections()
	resp, err := client.Get(url)
	if err != nil {
		return err.Error(), nil
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return string(body), resp.TLS
}

func await(t *testing.T, ca *nodetest.CA, url, want string) {
	t.Helper()
	require.Eventually(t, func() bool { got, _ := get(ca, url); return strings.Contains(got, want) },
		20*time.Second, 20*time.Millisecond, "%s never gave %q", url, want)
}

func TestEdgeHostReachesTheAPIAndTheStoreAndReloadsItsSettings(t *testing.T) {
	ca := nodetest.NewCA(t)
	controlPlane := newHost(t, ca, "")
	first := nodetest.APIEndpointForStoreAndTunnel(nodeconfig.Endpoint{Host: "127.0.0.2", Port: controlPlane.StorePort})
	second := nodeconfig.Endpoint{Host: "127.0.0.3", Port: first.Port}
	for _, api := range []nodeconfig.Endpoint{first, second} {
		ca.Serve(api.String(), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "API on ", api.Host) }))
	}
	controlPlane.ConfigFile = writeNodeSettings(t, "127.0.0.2", first, "serveStore: true")
	edge := newHost(t, ca, writeNodeSettings(t, "127.0.0.9", first, ""))
	blob := nodetest.PutBlob(t, []byte("a layer"), controlPlane.StoreDir)
	start(t, controlPlane)
	start(t, edge)
	api := fmt.Sprintf("https://127.0.0.1:%d", edge.BalancerPort)
	layer := fmt.Sprintf("http://127.0.0.1:%d/v2/a/blobs/%s", edge.MirrorPort, blob.Digest)
	await(t, ca, api, "API on 127.0.0.2")
	await(t, ca, layer, "a layer")

	require.NoError(t, os.WriteFile(edge.ConfigFile, []byte("{"), 0o600))
	time.Sleep(2 * reloadPeriod)
	await(t, ca, api, "API on 127.0.0.2")

	require.NoError(t, os.Rename(writeNodeSettings(t, "127.0.0.9", second, ""), edge.ConfigFile))
	await(t, ca, api, "API on 127.0.0.3")
	await(t, ca, layer, "connection refused")
	require.NoError(t, os.Rename(writeNodeSettings(t, "127.0.0.3", second, "serveStore: true"), controlPlane.ConfigFile))
	await(t, ca, layer, "a layer")
	await(t, ca, fmt.Sprintf("https://127.0.0.2:%d/v2/", controlPlane.StorePort), "connection refused")
}

func TestStoreStartsWithoutItsCertificateAndReloadsIt(t *testing.T) {
	ca := nodetest.NewCA(t)
	host := newHost(t, ca, writeNodeSettings(t, "127.0.0.2", nodeconfig.Endpoint{Host: "127.0.0.2", Port: nodetest.FreePort(t)}, "serveStore: true"))
	require.NoError(t, os.Remove(host.ServingCert))
	start(t, host)
	serials := map[string]bool{}
	for range 2 {
		require.NoError(t, os.Rename(ca.ServingCertFile(), host.ServingCert))
		body, state := get(ca, fmt.Sprintf("https://127.0.0.2:%d/v2/", host.StorePort))
		require.NotNil(t, state, body)
		serials[state.PeerCertificates[0].SerialNumber.String()] = true
	}
	require.Len(t, serials, 2)
}

func TestInvalidSettingsAtStartupAreAnErrorWithTheFileName(t *testing.T) {
	host := newHost(t, nodetest.NewCA(t), nodetest.WriteFile(t, ""))
	require.ErrorContains(t, Run(t.Context(), host, nodetest.Log(), nil, nil), host.ConfigFile)
}
