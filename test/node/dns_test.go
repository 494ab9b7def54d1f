//go:build e2e && linux

package node

import (
	"context"
	"net"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func testDNS(t *testing.T, cluster *api) {
	program := filepath.Join(runInRepository(t, "scripts/build-upstream.sh", "coredns"), "coredns")
	var config corev1.ConfigMap
	require.NoError(t, cluster.Get(t.Context(), client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "coredns"}, &config))
	node := newNamespace(t)
	cluster.connect(node, "dns")
	for name, resolvConf := range map[string]string{
		"none":        "",
		"unreachable": "nameserver 192.0.2.53\n",
		"loopback":    "nameserver 127.0.0.1\n",
	} {
		t.Run(name, func(t *testing.T) {
			pod := newNamespace(t)
			pod.write("/run/Corefile", config.Data["Corefile"])
			pod.write("/etc/resolv.conf", resolvConf)
			// With this capability it reaches the socket through /proc, which replaces the pod's volume mount.
			pod.start("+sys_ptrace", cluster.program, "relay", "--socket", node.path("/run/yurtadm/view/api.sock"))
			pod.start("+net_bind_service", "env", "DNS_DOMAIN=shops.test", program, "-conf", "/run/Corefile")

			require.Eventually(t, func() bool {
				resp, err := pod.client().Get("http://127.0.0.1:8181/ready")
				return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
			}, waitTimeout, pollInterval)
			// It reports ready a moment before it listens.
			pod.awaitPort("127.0.0.1:53")

			resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return pod.dialContext(ctx, network, "127.0.0.1:53")
			}}
			_, err := resolver.LookupNetIP(t.Context(), "ip4", "outside.test.")
			require.ErrorContains(t, err, "server misbehaving")
			addrs, err := resolver.LookupHost(t.Context(), "kubernetes.default.svc.shops.test.")
			require.NoError(t, err)
			require.Equal(t, []string{"10.96.0.1"}, addrs)
		})
	}
}
