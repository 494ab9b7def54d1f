//go:build e2e && linux

package node

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
)

func testSysctls(t *testing.T, cluster *api) {
	router := newNamespace(t)
	router.run("sysctl -w net.ipv4.ip_forward=1")
	// Host number N gets the pod CIDR 10.244.N.0/24.
	a, b := newHost(t, cluster, router, 5), newHost(t, cluster, router, 6)
	t.Cleanup(func() {
		for _, h := range []*host{a, b} {
			require.NoError(t, cluster.Delete(context.WithoutCancel(t.Context()), h.node))
		}
	})
	client, local, remote := a.newPod(), a.newPod(), b.newPod()
	// These DNAT rules simulate two Services with one pod each. A reply from the pod on the client's node is
	// bridged, not routed.
	a.run("nft add table ip proxy ; add chain ip proxy in { type nat hook prerouting priority 0 ; } ; " +
		"add rule ip proxy in ip daddr 10.96.0.5 dnat to 10.244.5.3 ; add rule ip proxy in ip daddr 10.96.0.6 dnat to 10.244.6.2")
	local.serve(":7", echo)
	remote.serve(":7", echo)
	connects := func() bool {
		for _, service := range []string{"10.96.0.5:7", "10.96.0.6:7"} {
			if conn, err := client.dial("tcp", service); err != nil || conn.Close() != nil {
				return false
			}
		}
		return true
	}
	// "sysctl --system" would also load this machine's files, whose settings are not in the namespace.
	load := func(settings string) {
		a.write("/etc/sysctl.conf", settings+"\n")
		a.run("sysctl -p /etc/sysctl.conf")
	}
	require.Eventually(t, connects, waitTimeout, pollInterval)

	t.Log("Strict reverse path filtering needs no repair.")
	load("net.ipv4.conf.all.rp_filter=1")
	require.True(t, connects())

	t.Log("A running node restores forwarding.")
	load("net.ipv4.ip_forward=0")
	require.Eventually(t, connects, waitTimeout, pollInterval)

	t.Log("Each sysctl is needed. It is not restored while yurt-node is stopped, as in a reset, but when it starts, as at boot.")
	// yurt0 is the pods' bridge, and yurt-vxlan is the interface that leads to the other nodes.
	for _, key := range []string{"net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables", "net.ipv4.conf.yurt0.forwarding", "net.ipv4.conf.yurt-vxlan.forwarding"} {
		a.stopYurtNode()
		load(key + "=0")
		require.False(t, connects(), key)
		a.stopYurtNode = cluster.startYurtNode(a.namespace, a.node.Name, "controlPlanes: [127.0.0.1]")
		require.Eventually(t, connects, waitTimeout, pollInterval, key)
	}
}
