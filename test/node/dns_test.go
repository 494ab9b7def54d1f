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

	"github.com/yurtadm/yurtadm/test/kwok"
)

func testDNS(t *testing.T, cluster *kwok.Cluster) {
	program := filepath.Join(inCheckout(t, "scripts/build-upstream.sh", "coredns"), "coredns")
	var config corev1.ConfigMap
	require.NoError(t, cluster.Get(t.Context(), client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "coredns"}, &config))
	for name, resolvConf := range map[string]string{
		"none":        "",
		"unreachable": "nameserver 192.0.2.53\n",
		"loopback":    "nameserver 127.0.0.1\n",
	} {
		t.Run(name, func(t *testing.T) {
			pod := newNamespace(t)
			connect(pod, cluster, "coredns")
			pod.write("", "Corefile", []byte(config.Data["Corefile"]))
			pod.write("", "resolv.conf", []byte(resolvConf))
			pod.run("mount --bind /run/resolv.conf /etc/resolv.conf")
			pod.start("+net_bind_service", "env", "DNS_DOMAIN=shops.test",
				"KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT=7445", program, "-conf", "/run/Corefile")

			dial := func(_ context.Context, network, address string) (net.Conn, error) { return pod.dial(network, address) }
			probe := http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
			require.Eventually(t, func() bool {
				resp, err := probe.Get("http://127.0.0.1:8181/ready")
				return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
			}, patience, tick)
			// It reports ready a moment before it listens.
			require.Eventually(t, func() bool {
				conn, err := pod.dial("tcp", "127.0.0.1:53")
				return err == nil && conn.Close() == nil
			}, patience, tick)

			resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return dial(ctx, network, "127.0.0.1:53")
			}}
			_, err := resolver.LookupNetIP(t.Context(), "ip4", "outside.test.")
			require.ErrorContains(t, err, "server misbehaving")
			addrs, err := resolver.LookupHost(t.Context(), "kubernetes.default.svc.shops.test.")
			require.NoError(t, err)
			require.Equal(t, []string{"10.96.0.1"}, addrs)
		})
	}
}
