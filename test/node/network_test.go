//go:build e2e && linux

package node

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// host is a node on a subnet of its own, with an MTU of 1400 and no default route.
type host struct {
	namespace
	node *corev1.Node
	// yurtNode is the path of that binary. dir holds the CNI plugins and their configuration.
	yurtNode, dir                string
	stopYurtNode, stopPodNetwork func()
}

// newHost starts node number n. cluster is a proxy to the API server, and router connects the hosts.
func newHost(t *testing.T, cluster *api, router namespace, n int) *host {
	t.Helper()
	h := &host{namespace: newNamespace(t), yurtNode: cluster.yurtNode, dir: t.TempDir()}
	router.run(fmt.Sprintf("ip link add host%d mtu 1400 up type veth peer eth0 mtu 1400 netns %s", n, h.pid))
	router.run(fmt.Sprintf("ip address add 10.0.%d.1/24 dev host%[1]d", n))
	h.run(fmt.Sprintf("ip address add 10.0.%d.2/24 dev eth0", n))
	h.run("ip link set eth0 up")
	h.run(fmt.Sprintf("ip route add 10.0.0.0/16 via 10.0.%d.1", n))
	h.stopYurtNode = cluster.startYurtNodeWithAPI(h.namespace, fmt.Sprint("node", n))
	h.run("mkdir -p /var/lib/yurtadm/network")

	h.node = &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node", n)},
		Spec:       corev1.NodeSpec{PodCIDRs: []string{fmt.Sprintf("10.244.%d.0/24", n)}},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: fmt.Sprintf("10.0.%d.2", n)}}},
	}
	require.NoError(t, cluster.Create(t.Context(), h.node))
	h.stopPodNetwork = h.startPodNetwork()
	h.startDaemon("+dac_override,+fowner", "install", "--from", runInRepository(t, "scripts/build-upstream.sh", "cni-plugins-1.9"), "--bin-dir", h.dir, "--conf-dir", h.dir)
	return h
}

func (h *host) startPodNetwork() (stop func()) {
	return h.startDaemon("+net_admin", "network", "--node-name", h.node.Name, "--pod-subnet=10.244.0.0/16", "--service-subnet=10.96.0.0/16", "--resync=200ms", "--network-policy")
}

// startDaemon starts a yurt-node subcommand, and returns once its probe passes.
func (h *host) startDaemon(capabilities string, args ...string) (stop func()) {
	h.t.Helper()
	readyFlag := "--ready-file=" + filepath.Join(h.t.TempDir(), "ready")
	stop = h.start(capabilities, append(append([]string{h.yurtNode}, args...), readyFlag)...)
	require.Eventually(h.t, func() bool { return h.command(h.yurtNode, "ready", readyFlag).Run() == nil }, waitTimeout, pollInterval)
	return stop
}

// newPod creates a pod's namespace and calls the installed CNI plugins as a container runtime does. The plugins
// have no iptables in their PATH, and have nft only for a pod with port mappings.
func (h *host) newPod(portMappings ...string) namespace {
	h.t.Helper()
	pod := newNamespace(h.t)
	h.attach(pod, metav1.NamespaceDefault, types.UID(pod.pid), portMappings...)
	return pod
}

// attach is newPod for a pod with that identity. It returns the last plugin's result.
func (h *host) attach(pod namespace, podNamespace string, uid types.UID, portMappings ...string) []byte {
	h.t.Helper()
	tools := h.t.TempDir()
	if len(portMappings) > 0 {
		nft, err := exec.LookPath("nft")
		require.NoError(h.t, err)
		require.NoError(h.t, os.Symlink(nft, tools+"/nft"))
	}
	data, err := os.ReadFile(filepath.Join(h.dir, "10-yurtadm.conflist"))
	require.NoError(h.t, err)
	var list struct {
		CNIVersion, Name json.RawMessage
		Plugins          []map[string]json.RawMessage
	}
	require.NoError(h.t, json.Unmarshal(data, &list))
	var result []byte
	for _, plugin := range list.Plugins {
		plugin["cniVersion"], plugin["name"], plugin["prevResult"] = list.CNIVersion, list.Name, result
		plugin["runtimeConfig"] = fmt.Appendf(nil, `{"portMappings": [%s]}`, strings.Join(portMappings, ","))
		config, err := json.Marshal(plugin)
		require.NoError(h.t, err)
		cmd := h.command("env", "-i", "PATH="+tools, "CNI_COMMAND=ADD", "CNI_IFNAME=eth0", "CNI_CONTAINERID="+pod.pid, "CNI_NETNS="+pod.netPath(), "CNI_PATH="+h.dir,
			"CNI_ARGS=IgnoreUnknown=1;K8S_POD_NAMESPACE="+podNamespace+";K8S_POD_NAME=pod"+pod.pid+";K8S_POD_UID="+string(uid),
			filepath.Join(h.dir, strings.Trim(string(plugin["type"]), `"`)))
		cmd.Stdin = bytes.NewReader(config)
		result, err = cmd.Output()
		require.NoError(h.t, err, "%s", result)
	}
	return result
}

// echo sends a client the client's own address, and then echoes what it receives.
func echo(conn net.Conn) {
	fmt.Fprintln(conn, conn.RemoteAddr().(*net.TCPAddr).IP)
	_, _ = io.Copy(conn, conn)
}

// dialEcho returns a connection to an echo server, and the address that the server sees.
func dialEcho(from namespace, address string) (net.Conn, string) {
	from.t.Helper()
	conn, err := from.dial("tcp", address)
	require.NoError(from.t, err)
	from.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(from.t, conn.SetDeadline(time.Now().Add(waitTimeout)))
	seen, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(from.t, err)
	return conn, strings.TrimSpace(seen)
}

func requireEchoes(t *testing.T, conn net.Conn) {
	t.Helper()
	const size = 1 << 20
	go func() { _, _ = conn.Write(make([]byte, size)) }()
	_, err := io.CopyN(io.Discard, conn, size)
	require.NoError(t, err)
}

func testPodNetwork(t *testing.T, cluster *api) {
	router := newNamespace(t)
	router.run("sysctl -w net.ipv4.ip_forward=1")
	router.serve(":7", echo)
	a, b := newHost(t, cluster, router, 1), newHost(t, cluster, router, 2)
	podA, podB := a.newPod(), b.newPod()
	podB.serve(":7", echo)
	hasRoute := func() bool {
		out, _ := a.command("ip", "route", "show", "10.244.2.0/24").Output()
		return len(out) > 0
	}
	require.Eventually(t, hasRoute, waitTimeout, pollInterval)

	require.Eventually(t, func() bool { return b.run("ip route show 10.244.1.0/24") != "" }, waitTimeout, pollInterval)

	t.Log("VXLAN is accepted only from peers, and only with a pod's source address.")
	testVXLANSources(t, a.namespace, router, podA, podB)

	t.Log("A hostPort does not open the host's loopback to pods.")
	testHostPort(t, a)

	t.Log("Pods see one another's own addresses, and packets of full size pass.")
	stream, seen := dialEcho(podA, "10.244.2.2:7")
	require.Equal(t, "10.244.1.2", seen)
	require.Contains(t, podA.run("ip link show eth0"), "mtu 1350")
	requireEchoes(t, stream)

	t.Log("Outside the pod subnet a pod has its node's address.")
	outbound, seen := dialEcho(podA, "10.0.2.1:7")
	require.Equal(t, "10.0.1.2", seen)

	t.Log("A host reaches a pod on another node, also by a Service's address.")
	a.run("nft add table ip proxy ; add chain ip proxy out { type nat hook output priority 0 ; } ; add rule ip proxy out ip daddr 10.96.0.7 dnat to 10.244.2.2")
	for _, address := range []string{"10.244.2.2:7", "10.96.0.7:7"} {
		_, seen = dialEcho(a.namespace, address)
		require.Equal(t, "10.244.1.0", seen)
	}

	t.Log("Starting a second daemon and then stopping both breaks no connection and changes nothing.")
	link := a.run("ip link show yurt-vxlan")
	monitor := a.command("timeout", "2", "ip", "-4", "monitor", "route", "address")
	var changes bytes.Buffer
	monitor.Stdout = &changes
	require.NoError(t, monitor.Start())
	stopSecond := a.startPodNetwork()
	requireEchoes(t, stream)
	_ = monitor.Wait()
	a.stopPodNetwork()
	stopSecond()
	requireEchoes(t, stream)
	requireEchoes(t, outbound)
	require.Empty(t, changes.String())
	require.Equal(t, link, a.run("ip link show yurt-vxlan"))

	t.Log("A deleted link and deleted rules are restored, and peers need no update.")
	b.stopPodNetwork()
	a.run("ip link delete yurt-vxlan")
	a.startPodNetwork()
	requireEchoes(t, stream)
	a.run("nft delete table ip yurtadm")
	require.Eventually(t, func() bool { return a.command("nft", "list", "table", "ip", "yurtadm").Run() == nil }, waitTimeout, pollInterval)

	t.Log("The Service kubernetes is routed to the node's own load balancer, regardless of kube-proxy's rules.")
	const unreachable = "10.0.9.9"
	require.NoError(t, cluster.Create(t.Context(), &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: "behind-nat", Namespace: metav1.NamespaceDefault, Labels: map[string]string{discoveryv1.LabelServiceName: "kubernetes"}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{unreachable}}},
		Ports:       []discoveryv1.EndpointPort{{Name: new("https"), Port: new(int32(6443))}},
	}))
	// 7444 is the port of the API view.
	a.write("/run/kubeconfig", "{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: 'http://127.0.0.1:7444'}}]}")
	a.spawn(filepath.Join(runInRepository(t, "scripts/build-upstream.sh", "kubernetes-1.36"), "kube-proxy"), "--kubeconfig=/run/kubeconfig", "--hostname-override=node1",
		"--proxy-mode=nftables", "--oom-score-adj=0", "--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0")
	require.Eventually(t, func() bool {
		out, _ := a.command("nft", "list", "table", "ip", "kube-proxy").Output()
		return bytes.Contains(out, []byte(unreachable))
	}, waitTimeout, 10*pollInterval)
	for _, from := range []namespace{podA, a.namespace} {
		conn, err := from.dial("tcp", "10.96.0.1:443")
		require.NoError(t, err)
		tlsConn := tls.Client(conn, &tls.Config{RootCAs: cluster.roots(), ServerName: "control-plane.yurtadm.internal"})
		require.NoError(t, tlsConn.HandshakeContext(timeoutContext(t)))
		require.NoError(t, tlsConn.Close())
	}

	t.Log("Without the API, a node starts with its saved peers.")
	b.stopYurtNode()
	b.run("ip link delete yurt-vxlan")
	b.startPodNetwork()
	requireEchoes(t, stream)

	t.Log("Peers are the nodes of one site.")
	moveTo := func(h *host, site string) {
		patch := fmt.Appendf(nil, `{"metadata": {"labels": {"yurtadm.io/site": %q}}}`, site)
		require.NoError(t, cluster.Patch(t.Context(), h.node, client.RawPatch(types.MergePatchType, patch)))
	}
	moveTo(b, "shop")
	require.Eventually(t, func() bool { return !hasRoute() }, waitTimeout, pollInterval)
	moveTo(a, "shop")
	require.Eventually(t, hasRoute, waitTimeout, pollInterval)

	t.Log("A deleted node is no longer a peer, and its open flows are filtered too.")
	// 8472 is the VXLAN port.
	flow, err := b.dial("udp", "10.0.1.2:8472")
	require.NoError(t, err)
	defer flow.Close()
	server := podA.listenUDP(":9")
	// The frame is for the first pod of node 1, podA, and has podB's address as its source.
	require.True(t, isDelivered(server, flow, vxlanFrame(1, net.IP{10, 244, 2, 2})))
	require.NoError(t, cluster.Delete(t.Context(), b.node))
	require.Eventually(t, func() bool { return !hasRoute() }, waitTimeout, pollInterval)
	require.False(t, isDelivered(server, flow, vxlanFrame(1, net.IP{10, 244, 2, 2})))
	require.Empty(t, a.run("bridge fdb show dev yurt-vxlan"))
	require.Empty(t, a.run("ip -4 neighbour show dev yurt-vxlan nud permanent"))
}
