//go:build e2e && linux

package node

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// serveDNS answers every query for an IPv4 address with this address.
func (ns namespace) serveDNS(address string, answer ...byte) {
	respond := func(query []byte) []byte {
		end := 12 + slices.Index(query[12:], 0) + 5 // The header, the name, and its type and class.
		header := []byte{query[0], query[1], 0x81, 0x80, 0, 1, 0, 1, 0, 0, 0, 0}
		return slices.Concat(header, query[12:end], []byte{0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 30, 0, 4}, answer)
	}
	packets := ns.listenUDP(address)
	go func() {
		for query := make([]byte, 512); ; {
			size, from, err := packets.ReadFrom(query)
			if err != nil {
				return
			}
			_, _ = packets.WriteTo(respond(query[:size]), from)
		}
	}()
	ns.serve(address, func(conn net.Conn) {
		for size := uint16(0); binary.Read(conn, binary.BigEndian, &size) == nil; {
			query := make([]byte, size)
			if _, err := io.ReadFull(conn, query); err == nil {
				response := respond(query)
				_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(response))), response...))
			}
		}
	})
}

func testDNS(t *testing.T, cluster *api) {
	program := filepath.Join(runInRepository(t, "scripts/build-upstream.sh", "coredns"), "coredns")
	var config corev1.ConfigMap
	require.NoError(t, cluster.Get(t.Context(), client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "coredns"}, &config))
	const podDNS, onLAN, onLoopback = "10.0.1.2:53", "nameserver 10.0.0.1\n", "nameserver 127.0.0.1\n"
	for name, test := range map[string]struct {
		// atStart is the host's resolv.conf when the pod starts, and later replaces it afterwards. answer and
		// laterAnswer are the expected addresses of an external name. If empty, the lookup must fail.
		atStart, answer, later, laterAnswer string
	}{
		"reachable":      {atStart: onLAN, answer: "10.9.0.1"},
		"none":           {later: onLAN, laterAnswer: "10.9.0.1"},
		"refusing":       {atStart: "nameserver 10.0.0.3\n", later: onLAN, laterAnswer: "10.9.0.1"},
		"silent":         {atStart: "nameserver 10.0.0.2\n", later: onLAN, laterAnswer: "10.9.0.1"},
		"loopback":       {atStart: onLoopback, answer: "10.9.0.127"},
		"loopback later": {later: onLoopback, laterAnswer: "10.9.0.127"},
		"loopback down":  {atStart: "nameserver 127.0.0.53\n"},
	} {
		t.Run(name, func(t *testing.T) {
			lan, node, pod := newNamespace(t), newNamespace(t), newNamespace(t)
			for i, ns := range []namespace{pod, node} {
				lan.run(fmt.Sprintf("ip link add port%d up type veth peer eth0 netns %s", i+1, ns.pid))
				lan.run(fmt.Sprintf("ip address add 10.0.%d.1/24 dev port%[1]d", i+1))
				ns.run(fmt.Sprintf("ip address add 10.0.%d.2/24 dev eth0", i+1))
				ns.run("ip link set eth0 up")
				ns.run(fmt.Sprintf("ip route add 10.0.0.0/24 via 10.0.%d.1", i+1))
				ns.write("/etc/resolv.conf", test.atStart)
			}
			lan.run("ip address add 10.0.0.1/24 dev lo")
			lan.serveDNS("10.0.0.1:53", 10, 9, 0, 1)
			lan.listenUDP("10.0.0.2:53")
			node.serveDNS("127.0.0.1:53", 10, 9, 0, 127)
			const nodeName = "dns"
			stopYurtNode := cluster.startYurtNodeWithAPI(node, nodeName)

			pod.write("/run/Corefile", config.Data["Corefile"])
			pod.run("sysctl -w net.ipv4.ip_unprivileged_port_start=53")
			pod.start("+net_bind_service", "env", "DNS_DOMAIN=shops.test", program, "-conf", "/run/Corefile")
			// "yurt-node relay" connects CoreDNS to the host's API view. A real pod mounts the socket as a volume.
			// Here the relay reaches it through /proc, which needs this capability.
			pod.start("+sys_ptrace", cluster.yurtNode, "relay", "--socket", node.path("/run/yurtadm/view/api.sock"))
			require.Eventually(t, func() bool {
				resp, err := pod.client().Get("http://127.0.0.1:8181/ready")
				return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
			}, waitTimeout, pollInterval)
			// CoreDNS reports ready a moment before it listens.
			pod.awaitPort(podDNS)

			queries := 0
			lookup := func(network, name string) ([]net.IP, error) {
				resolver := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) { return pod.dial(network, podDNS) }}
				return resolver.LookupIP(t.Context(), "ip4", name)
			}
			// Each name is new, so it is not in CoreDNS's cache.
			lookupExternal := func(network string) ([]net.IP, error) {
				queries++
				return lookup(network, fmt.Sprintf("name%d.outside.test.", queries))
			}
			requireAnswer := func(want string) {
				t.Helper()
				for _, network := range []string{"udp", "tcp"} {
					addrs, err := lookupExternal(network)
					if want == "" {
						require.ErrorContains(t, err, "server misbehaving", network)
						continue
					}
					require.NoError(t, err, network)
					require.Equal(t, "["+want+"]", fmt.Sprint(addrs), network)
				}
				addrs, err := lookup("udp", "kubernetes.default.svc.shops.test.")
				require.NoError(t, err)
				require.Equal(t, "[10.96.0.1]", fmt.Sprint(addrs))
			}
			requireAnswer(test.answer)
			if test.later != "" {
				node.write("/etc/resolv.conf", test.later)
				require.Eventually(t, func() bool { _, err := lookupExternal("udp"); return err == nil }, waitTimeout, pollInterval)
				requireAnswer(test.laterAnswer)
			}

			t.Log("Only a resolver that the pod cannot use directly depends on the host's yurt-node.")
			stopYurtNode()
			if test.atStart == onLAN {
				requireAnswer(test.answer)
			} else {
				requireAnswer("")
			}
		})
	}
}
