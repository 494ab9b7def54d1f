//go:build e2e && linux

package node

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// podTunnelTest dials pods and Services from a control plane, as its API server does.
type podTunnelTest struct {
	t            *testing.T
	cluster      *api
	controlPlane namespace
}

// testPodsThroughTunnel needs a running control plane named cp1. join starts a node at 10.0.0.n, and returns its
// konnectivity-agent.
func testPodsThroughTunnel(t *testing.T, cluster *api, controlPlane namespace, join func(n int, name string) (namespace, *os.Process)) {
	p := podTunnelTest{t, cluster, controlPlane}
	admin := base64.StdEncoding.EncodeToString(cluster.issue(&x509.Certificate{Subject: pkix.Name{CommonName: "admin", Organization: []string{"system:masters"}}}))
	controlPlane.write("/etc/kubernetes/admin.conf", fmt.Sprintf("users: [{user: {client-certificate-data: %q, client-key-data: %[1]q}}]", admin))
	controlPlane.write("/var/lib/yurtadm/network/nodes.json", `{"version":1,"nodes":{"cp1":{"address":"10.0.0.1","podCIDR":"10.245.0.0/24"}}}`)
	require.NoError(t, cluster.Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "yurtadm-nodes", Namespace: metav1.NamespaceSystem},
		Data:       map[string]string{"cluster.yaml": "{podSubnet: 10.245.0.0/16, serviceSubnet: 10.96.0.0/16}"},
	}))
	for n, name := range []string{"cp1", "shop1", "shop2"} {
		require.NoError(t, cluster.Create(t.Context(), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{PodCIDRs: []string{fmt.Sprintf("10.245.%d.0/24", n)}},
		}))
	}
	shop1, agent1 := join(21, "shop1")
	shop2, agent2 := join(22, "shop2")

	// shop2 has a mirror pod, and pods whose addresses are not in its pod CIDR.
	static := p.createPod("static", "shop2", "10.245.2.6", func(pod *corev1.Pod) {
		pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "1"}
	})
	misplaced := p.createPod("a-misplaced", "shop2", "10.245.1.5", nil)
	onHost := p.createPod("on-host", "shop2", "192.168.7.2", func(pod *corev1.Pod) { pod.Spec.HostNetwork = true })
	local, first, second := p.createPod("local", "cp1", "10.245.0.5", nil), p.createPod("first", "shop1", "10.245.1.5", nil), p.createPod("second", "shop2", "10.245.2.5", nil)
	servePod(controlPlane, "local", local.Status.PodIP)
	servePod(shop1, "first", first.Status.PodIP)
	for _, pod := range []*corev1.Pod{second, static, misplaced, onHost} {
		servePod(shop2, pod.Name, pod.Status.PodIP)
	}
	unverified, localOnly := p.createService("unverified", static, misplaced, onHost), p.createService("local", local)
	mixed, both, single := p.createService("mixed", local, first), p.createService("both", first, second), p.createService("single", first)

	t.Log("A pod in a site is reached by its address and by its Service's, through its own node.")
	p.await("10.245.2.6:8443", "static")
	conn := p.await(single, "first")
	for range 10 {
		p.requireReaches("10.245.1.5:8443", "first")
	}
	sent := make([]byte, 6<<20) // The size of the largest AdmissionReview.
	_, _ = rand.Read(sent)
	go func() { _, _ = conn.Write(sent) }()
	received := make([]byte, len(sent))
	_, err := io.ReadFull(conn, received)
	require.NoError(t, err)
	require.True(t, bytes.Equal(sent, received))
	p.requireFails("10.245.1.5:1", "node shop1 did not connect to 10.245.1.5:1", "connection refused")

	t.Log("Closing a connection closes it in the site.")
	brief := p.await("10.245.2.5:8443", "second")
	isOpen := func() bool {
		return strings.Contains(shop2.run("ss -Htn state established src 10.245.2.5:8443"), "8443")
	}
	require.True(t, isOpen())
	require.NoError(t, brief.Close())
	require.Eventually(t, func() bool { return !isOpen() }, waitTimeout, pollInterval)

	t.Log("The control plane's own site comes first, and a node receives only what its pod CIDR contains.")
	p.requireReaches("10.245.0.5:8443", "local")
	p.requireReaches(localOnly, "kube-proxy")
	for range 10 {
		p.requireReaches(mixed, "local")
	}
	p.requireReaches(unverified, "kube-proxy")
	p.requireFails("192.168.7.2:8443", "network is unreachable")

	t.Log("A node that is named like a Service's address gets no tunnel.")
	clusterIP, _, _ := strings.Cut(localOnly, ":")
	named, _ := join(23, clusterIP)
	serveName(named, "the node", clusterIP, "443")
	require.Never(t, func() bool { return !p.reaches(localOnly, "kube-proxy") }, 2*time.Second, 10*pollInterval)

	t.Log("A silent node fails within a webhook's timeout, and delays no other connection.")
	require.NoError(t, agent1.Signal(syscall.SIGSTOP))
	_, err = conn.Write(sent)
	require.NoError(t, err)
	p.requireReaches(localOnly, "kube-proxy")
	p.requireReaches(both, "second")
	p.requireFails(single, "node shop1", "no response within 4s")

	t.Log("Without a tunnel, its connections end, and new ones fail at once.")
	require.NoError(t, agent1.Kill())
	_, err = io.Copy(io.Discard, conn)
	require.NoError(t, err)
	require.NoError(t, agent2.Kill())
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		_, reply := p.dial(both)
		assert.Contains(c, reply, "node shop1 has no tunnel")
		assert.Contains(c, reply, "node shop2 has no tunnel")
	}, 3*time.Second, 10*pollInterval)
}

func servePod(ns namespace, name, ip string) { serveName(ns, name, ip, "8443") }

// serveName responds to a client's first byte with name, and then echoes.
func serveName(ns namespace, name, ip, port string) {
	ns.run("ip address add " + ip + "/32 dev lo")
	ns.serve(net.JoinHostPort(ip, port), func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		fmt.Fprintln(conn, name)
		_, _ = io.Copy(conn, conn)
	})
}

func (p podTunnelTest) createPod(name, node, ip string, edit func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "webhook", Image: "webhook"}}},
	}
	if edit != nil {
		edit(pod)
	}
	require.NoError(p.t, p.cluster.Await(timeoutContext(p.t), "the default ServiceAccount", func() error { return p.cluster.Create(p.t.Context(), pod) }))
	pod.Status.PodIP, pod.Status.PodIPs = ip, []corev1.PodIP{{IP: ip}}
	require.NoError(p.t, p.cluster.Status().Update(p.t.Context(), pod))
	return pod
}

// createService returns the Service's address. On the control plane, "kube-proxy" responds there.
func (p podTunnelTest) createService(name string, pods ...*corev1.Pod) string {
	meta := metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault, Labels: map[string]string{discoveryv1.LabelServiceName: name}}
	service := &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "metrics", Port: 80}, {Name: "https", Port: 443}}}}
	require.NoError(p.t, p.cluster.Create(p.t.Context(), service))
	slice := &discoveryv1.EndpointSlice{ObjectMeta: meta, AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{
		{Name: new("metrics"), Port: new(int32(8080))}, {Name: new("https"), Port: new(int32(8443))},
	}}
	for _, pod := range pods {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{pod.Status.PodIP}, NodeName: &pod.Spec.NodeName,
			TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name},
		})
	}
	require.NoError(p.t, p.cluster.Create(p.t.Context(), slice))
	serveName(p.controlPlane, "kube-proxy", service.Spec.ClusterIP, "443")
	return service.Spec.ClusterIP + ":443"
}

// dial returns a connection and the name of what responded, or else the error's text.
func (p podTunnelTest) dial(address string) (net.Conn, string) {
	conn, err := net.Dial("unix", p.controlPlane.path("/run/egress"))
	require.NoError(p.t, err)
	p.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", address)
	reader := bufio.NewReader(conn)
	resp, err := http.ReadResponse(reader, nil) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return conn, err.Error()
	}
	if resp.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(resp.Body)
		return conn, string(text)
	}
	fmt.Fprint(conn, "?")
	name, _ := reader.ReadString('\n')
	_ = conn.SetDeadline(time.Now().Add(waitTimeout))
	return conn, strings.TrimSpace(name)
}

func (p podTunnelTest) reaches(address, want string) bool {
	conn, reply := p.dial(address)
	_ = conn.Close()
	return reply == want
}

func (p podTunnelTest) requireReaches(address, want string) {
	p.t.Helper()
	conn, reply := p.dial(address)
	_ = conn.Close()
	require.Equal(p.t, want, reply, address)
}

func (p podTunnelTest) requireFails(address string, texts ...string) {
	p.t.Helper()
	_, reply := p.dial(address)
	for _, text := range texts {
		require.Contains(p.t, reply, text)
	}
}

func (p podTunnelTest) await(address, want string) (conn net.Conn) {
	p.t.Helper()
	require.EventuallyWithT(p.t, func(c *assert.CollectT) {
		var reply string
		conn, reply = p.dial(address)
		assert.Equal(c, want, reply)
	}, waitTimeout/2, 10*pollInterval)
	return conn
}
