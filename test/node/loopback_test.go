//go:build e2e && linux

package node

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/templates"
)

const rootUser, regularUser, nobody = 0, 1000, 65534

// openAsUser opens a socket that is owned by a user.
func openAsUser[T any](ns namespace, user int, open func() (T, error)) (T, error) {
	return openInNamespace(ns, func() (socket T, err error) {
		if err := unix.Setfsuid(user); err != nil {
			return socket, err
		}
		defer func() { _ = unix.Setfsuid(rootUser) }()
		return open()
	})
}

func (ns namespace) canConnect(user int, address string) bool {
	conn, err := openAsUser(ns, user, func() (net.Conn, error) { return net.DialTimeout("tcp", address, 500*time.Millisecond) })
	return err == nil && conn.Close() == nil
}

// startYurthub runs the command of the unit that yurtadm installs.
func startYurthub(ns namespace, name string) {
	unit, err := templates.Unit{File: templates.YurthubService, Name: name, Pool: "shop"}.Render()
	require.NoError(ns.t, err)
	flags := regexp.MustCompile(`(?m)^  --.*`).FindAllString(strings.ReplaceAll(string(unit), ` \`, ""), -1)
	ns.write("/etc/hosts", "127.0.0.1 control-plane.yurtadm.internal\n")
	ns.spawn(append([]string{runInRepository(ns.t, "scripts/build-upstream.sh", "yurthub") + "/yurthub"}, strings.Fields(strings.Join(flags, " "))...)...)
}

// testLoopbackPorts tests the tc filter that yurt-node attaches to lo. It lets only root open or accept connections
// on the ports of local services that require no credentials.
func testLoopbackPorts(t *testing.T, cluster *api) {
	const name, user = "hub", "system:node:hub"
	require.NoError(t, cluster.Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	require.NoError(t, cluster.Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:node"},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
	}))
	ns := newNamespace(t)
	ns.write("/etc/kubernetes/kubelet.conf", fmt.Sprintf("{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}], "+
		"clusters: [{name: c, cluster: {server: 'https://127.0.0.1:7445', certificate-authority: %s}}], users: [{name: u, user: {client-certificate: %s, client-key: %[2]s}}]}", caFile, kubeletCert))
	ns.write("/var/lib/yurthub/pki/yurthub-server-old.pem", string(cluster.issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: []string{"system:nodes"}},
		DNSNames:    []string{"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"},
		IPAddresses: []net.IP{{10, 96, 0, 1}, {169, 254, 2, 1}, {127, 0, 0, 1}},
	})))
	ns.run("ln -s /var/lib/yurthub/pki/yurthub-server-old.pem /var/lib/yurthub/pki/yurthub-server-current.pem")
	stop := cluster.startYurtNodeWithAPI(ns, name)

	t.Log("A user who listens on the port of a stopped service gets no connections, even with SYN cookies.")
	// 10261 is the port of yurthub's HTTP proxy. yurthub also listens on 10267 to 10269.
	userListener, err := openAsUser(ns, regularUser, func() (net.Listener, error) { return net.Listen("tcp", ":10261") })
	require.NoError(t, err)
	socket, err := userListener.(*net.TCPListener).SyscallConn()
	require.NoError(t, err)
	require.NoError(t, socket.Control(func(fd uintptr) { require.NoError(t, unix.Listen(int(fd), 0)) }))
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() { assert.False(t, ns.canConnect(rootUser, "127.0.0.1:10261"), "root reached a user's server") })
	}
	group.Wait()
	require.NoError(t, userListener.Close())

	t.Log("yurthub reaches the API by the control planes' name, and serves with an untrusted certificate.")
	startYurthub(ns, name)
	require.Eventually(t, func() bool {
		resp, err := ns.client().Get("http://127.0.0.1:10261/api/v1/nodes/" + name)
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	}, waitTimeout, 10*pollInterval)
	ns.awaitPort("127.0.0.1:10269")
	// yurthub must have deleted its old certificate, which the cluster's CA signed, and must use one that no
	// client trusts.
	conn, err := ns.dial("tcp", "127.0.0.1:10268")
	require.NoError(t, err)
	defer conn.Close()
	assert.ErrorContains(t, tls.Client(conn, &tls.Config{RootCAs: cluster.roots(), ServerName: "kubernetes.default"}).HandshakeContext(timeoutContext(t)), "unknown authority")
	assert.NoFileExists(t, ns.path("/var/lib/yurthub/pki/yurthub-server-old.pem"))

	t.Log("Only root reaches a port that has no authentication, regardless of the nftables rules.")
	ns.run("nft flush ruleset")
	// The ports of the API view, the image mirror, konnectivity-agent's proxy and, from 10261 on, yurthub.
	for _, port := range []string{"7444", "7446", "7449", "10261", "10267", "10268", "10269"} {
		require.True(t, ns.canConnect(rootUser, "127.0.0.1:"+port), port)
		for _, address := range []string{"127.0.0.1:", "0.0.0.0:"} {
			group.Go(func() {
				assert.False(t, ns.canConnect(regularUser, address+port) || ns.canConnect(nobody, address+port), "a user reached %s%s", address, port)
			})
		}
	}
	group.Wait()
	// 7445 is the port of the API load balancer.
	require.True(t, ns.canConnect(regularUser, "127.0.0.1:7445"), "the API has its own authentication")
	asRegularUser := ns.command("setpriv", "--reuid=1000", "--regid=1000", "--clear-groups", "test", "-w", "/run/yurtadm/view/api.sock")
	assert.Error(t, asRegularUser.Run(), "a user may dial the API view's socket")

	t.Log("The filter is restored, remains after yurt-node stops, and is removed by a reset.")
	ns.run("tc qdisc delete dev lo clsact")
	require.Eventually(t, func() bool { return !ns.canConnect(regularUser, "127.0.0.1:10261") }, waitTimeout, pollInterval)
	stop()
	require.False(t, ns.canConnect(regularUser, "127.0.0.1:10261"))
	// "yurt-node unplumb" is the network cleanup of a reset. It prints what it removes.
	require.Equal(t, "tc filter on lo\n", ns.run(cluster.yurtNode+" unplumb"))
	require.Empty(t, ns.run(cluster.yurtNode+" unplumb --dry-run"))
	require.NotContains(t, ns.run("tc qdisc show dev lo"), "clsact")
	require.True(t, ns.canConnect(regularUser, "127.0.0.1:10261"))
}

// canSendUDP sends a datagram and reports whether it arrives.
func canSendUDP(server net.PacketConn, from namespace, address string, payload []byte) bool {
	conn, err := from.dial("udp", address)
	require.NoError(from.t, err)
	defer conn.Close()
	return isDelivered(server, conn, payload)
}

func isDelivered(server net.PacketConn, from net.Conn, payload []byte) bool {
	_, _ = from.Write(payload)
	_ = server.SetReadDeadline(time.Now().Add(500 * time.Millisecond))
	_, _, err := server.ReadFrom(make([]byte, 64))
	return err == nil
}

func (ns namespace) listenUDP(address string) net.PacketConn {
	server, err := openInNamespace(ns, func() (net.PacketConn, error) { return net.ListenPacket("udp4", address) })
	require.NoError(ns.t, err)
	ns.t.Cleanup(func() { _ = server.Close() })
	return server
}

func testHostPort(t *testing.T, h *host) {
	h.newPod(`{"hostPort": 8007, "containerPort": 7, "protocol": "tcp"}`).serve(":7", echo)
	// yurt0 is the pods' bridge. A hostPort makes the host route 127.0.0.0/8 on it (CVE-2020-8558). 7444 is the port of
	// the API view.
	require.Equal(t, "1\n", h.run("sysctl -n net.ipv4.conf.yurt0.route_localnet"))
	assert.Eventually(t, func() bool { return strings.Contains(h.run("tc filter show dev yurt0 egress"), "yurtadm") }, 3*time.Second, pollInterval)
	dialEcho(h.namespace, "127.0.0.1:8007")

	pod := h.newPod()
	pod.run("ip address flush dev lo")
	pod.run("sysctl -w net.ipv4.conf.eth0.route_localnet=1")
	assert.False(t, canSendUDP(h.listenUDP("127.0.0.1:9"), pod, "127.0.0.1:9", []byte("x")), "a pod's datagram reached the host's loopback")
	assert.False(t, pod.canConnect(rootUser, "127.0.0.1:7444"), "a pod reached the API view")

	h.stopPodNetwork()
	h.run("nft flush ruleset")
	require.True(t, canSendUDP(h.listenUDP("127.0.0.1:10"), pod, "127.0.0.1:10", []byte("x")), "the pod has no route to the host's loopback")
	assert.False(t, pod.canConnect(rootUser, "127.0.0.1:7444"), "a pod reached the API view after a flush")
	h.stopPodNetwork = h.startPodNetwork()
}

// vxlanFrame returns a VXLAN frame with a datagram for port 9 of the first pod of a node, 10.244.NODE.2. 7445 is
// the pod network's VNI. The MAC addresses are 02:79 followed by the first address of a pod CIDR.
func vxlanFrame(node byte, source net.IP) []byte {
	ip := append(append([]byte{0x45, 0, 0, 29, 0, 0, 0, 0, 64, unix.IPPROTO_UDP, 0, 0}, source...), 10, 244, node, 2)
	var sum int
	for i := 0; i < len(ip); i += 2 {
		sum += int(ip[i])<<8 | int(ip[i+1])
	}
	sum = ^(sum&0xffff + sum>>16)
	ip[10], ip[11] = byte(sum>>8), byte(sum)
	frame := []byte{0x08, 0, 0, 0, 0, 7445 >> 8, 7445 & 0xff, 0, 0x02, 0x79, 10, 244, node, 0, 0x02, 0x79, 10, 244, 9, 0, 0x08, 0}
	return append(append(frame, ip...), 0, 9, 0, 9, 0, 9, 0, 0, 'x')
}

func testVXLANSources(t *testing.T, peer, nonPeer, podOfPeer, pod namespace) {
	const node = "10.0.2.2:8472"
	server, frameFromPod := pod.listenUDP(":9"), vxlanFrame(2, net.IP{10, 244, 1, 2})
	require.True(t, canSendUDP(server, peer, node, frameFromPod))
	assert.False(t, canSendUDP(server, peer, node, vxlanFrame(2, net.IP{10, 0, 1, 77})), "a source that is not a pod")
	assert.False(t, canSendUDP(server, nonPeer, node, frameFromPod), "a host that is not a peer")
	assert.False(t, canSendUDP(server, nonPeer, "10.0.2.255:8472", frameFromPod), "a broadcast")
	assert.False(t, canSendUDP(server, podOfPeer, node, frameFromPod), "a peer's pod")
	assert.False(t, canSendUDP(server, pod, node, frameFromPod), "the node's own pod")
}
