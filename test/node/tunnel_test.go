//go:build e2e && linux

package node

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func testTunnel(t *testing.T, cluster *api) {
	programs := runInRepository(t, "scripts/build-upstream.sh", "konnectivity")
	const controlPlanesSetting = "controlPlanes: [10.0.0.1, 10.0.0.2]"
	// agent starts konnectivity-agent. It connects to yurt-node's local port 7449, which forwards to the control
	// planes.
	agent := func(ns namespace) *os.Process {
		return ns.spawn(programs+"/agent", "--proxy-server-host=control-plane.yurtadm.internal", "--proxy-server-port=7449", "--ca-cert="+caFile, "--agent-cert="+kubeletCert, "--agent-key="+kubeletCert,
			"--keepalive-time=60s", "--sync-interval=200ms", "--sync-interval-cap=1s")
	}
	lan := newNamespace(t)
	lan.run("ip link add lan up type bridge")
	newNode := func(n int, name string) namespace {
		ns := newNamespace(t)
		lan.run(fmt.Sprintf("ip link add %s master lan up type veth peer eth0 netns %s", name, ns.pid))
		ns.run(fmt.Sprintf("ip address add 10.0.0.%d/24 dev eth0", n))
		ns.run("ip link set eth0 up")
		ns.write("/etc/hosts", "127.0.0.1 control-plane.yurtadm.internal "+name+"\n")
		ns.serve("127.0.0.1:10250", func(conn net.Conn) {
			fmt.Fprintln(conn, name)
			_, _ = io.Copy(conn, conn)
		})
		return ns
	}
	var controlPlanes []namespace
	for n := 1; n <= 2; n++ {
		name := fmt.Sprint("cp", n)
		ns := newNode(n, name)
		const serving = "/etc/kubernetes/pki/apiserver"
		ns.write(serving+".crt", string(cluster.servingPEM))
		ns.write(serving+".key", string(cluster.servingPEM))
		ns.forward(":6443", cluster.address)
		// serveStore marks a control plane. yurt-node then serves the image store, and accepts tunnels on the same port.
		cluster.startYurtNode(ns, name, fmt.Sprintf("address: 10.0.0.%d\nserveStore: true\n%s", n, controlPlanesSetting))
		ns.spawn(programs+"/server", "--agent-bind-address=127.0.0.1", "--agent-port=8091", "--cluster-cert="+serving+".crt", "--cluster-key="+serving+".key",
			"--cluster-ca-cert="+caFile, "--proxy-strategies=destHost,defaultRoute", "--mode=http-connect", "--uds-name=/run/egress", "--server-port=0")
		agent(ns)
		controlPlanes = append(controlPlanes, ns)
	}
	edge := newNode(9, "edge")
	cluster.startYurtNode(edge, "edge", controlPlanesSetting)
	first := agent(edge)

	// dialKubelet dials a kubelet as an API server does, and returns the name of the node that responded.
	dialKubelet := func(from namespace, host string) (net.Conn, string) {
		conn, err := net.Dial("unix", from.path("/run/egress"))
		if err != nil {
			return nil, ""
		}
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		fmt.Fprintf(conn, "CONNECT %s:10250 HTTP/1.1\r\nHost: %[1]s:10250\r\n\r\n", host)
		reader := bufio.NewReader(conn)
		if resp, err := http.ReadResponse(reader, nil); err != nil || resp.StatusCode != http.StatusOK { //nolint:bodyclose // the body is the tunnel
			return nil, ""
		}
		name, _ := reader.ReadString('\n')
		_ = conn.SetDeadline(time.Now().Add(waitTimeout))
		return conn, strings.TrimSpace(name)
	}
	await := func(from namespace, host, want string) (conn net.Conn) {
		t.Helper()
		require.Eventually(t, func() bool {
			var got string
			conn, got = dialKubelet(from, host)
			return got == want
		}, waitTimeout, 10*pollInterval, "%s is not routed to %q", host, want)
		return conn
	}

	t.Log("Each control plane reaches a node by its name, and anything else from its own host.")
	for i, ns := range controlPlanes {
		requireEchoes(t, await(ns, "edge", "edge"))
		await(ns, "127.0.0.1", fmt.Sprint("cp", i+1))
	}

	testPodsThroughTunnel(t, cluster, controlPlanes[0], func(n int, name string) (namespace, *os.Process) {
		ns := newNode(n, fmt.Sprint("host", n))
		cluster.startYurtNode(ns, name, controlPlanesSetting)
		return ns, agent(ns)
	})

	t.Log("A new agent replaces one that stopped responding.")
	require.NoError(t, first.Signal(syscall.SIGSTOP))
	replacement := newNode(10, "edge2")
	replacement.write("/etc/hosts", "127.0.0.1 control-plane.yurtadm.internal edge\n")
	cluster.startYurtNode(replacement, "edge", controlPlanesSetting)
	agent(replacement)
	await(controlPlanes[0], "edge", "edge2")
	open := await(controlPlanes[1], "edge", "edge2")

	t.Log("Removing the node closes its tunnels.")
	// This ConfigMap lists the revoked nodes. An empty value rejects all certificates of the node.
	require.NoError(t, cluster.Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "yurtadm-removed-nodes", Namespace: metav1.NamespaceSystem},
		Data:       map[string]string{"edge": ""},
	}))
	_, err := open.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
	await(controlPlanes[0], "edge", "")
	require.Never(t, func() bool { _, got := dialKubelet(controlPlanes[0], "edge"); return got != "" }, 2*time.Second, 10*pollInterval)
}
