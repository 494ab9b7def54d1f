//go:build e2e

package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
)

// inPodNetwork returns a prefix that runs a host's command in a pod's network namespace.
func (f *fieldSuite) inPodNetwork(t *testing.T, pod corev1.Pod) string {
	namespace := f.runOn(t, pod.Spec.NodeName, fmt.Sprintf(
		`for ns in /run/netns/cni-*; do if nsenter --net="$ns" ip -o addr | grep -qF ' %s/'; then echo "$ns"; break; fi; done`, pod.Status.PodIP))
	require.NotEmpty(t, namespace)
	return "nsenter --net=" + namespace + " "
}

// requireDatagram checks that a UDP datagram of 1400 bytes gets from one pod to another. It sends more than once,
// because the first datagram may only tell the sender the path's MTU.
func (f *fieldSuite) requireDatagram(t *testing.T, from, to corev1.Pod) {
	f.runOn(t, to.Spec.NodeName, "rm -f /run/datagram; systemd-run -q --collect "+f.inPodNetwork(t, to)+
		"systemd-socket-activate --datagram --inetd -l 0.0.0.0:9000 dd bs=4096 count=1 of=/run/datagram")
	send := f.inPodNetwork(t, from) + fmt.Sprintf(`bash -c 'dd if=/dev/zero bs=1400 count=1 status=none >/dev/udp/%s/9000'`, to.Status.PodIP)
	eventually(t, 30*time.Second, func() error {
		f.runOn(t, from.Spec.NodeName, send)
		_, err := f.lab.Host(to.Spec.NodeName).Run(t.Context(), `[ "$(stat -c %s /run/datagram)" = 1400 ]`)
		return err
	})
}

func (f *fieldSuite) differentMTUs(t *testing.T) {
	// The open connections have a segment size for the old MTU.
	f.runOn(t, "shop2", "ip link set eth0 mtu 1300; systemctl restart yurt-node")
	large := f.runPod(t, "large-mtu", "shop1")
	f.awaitScript(t, "shop2", `grep -q '"mtu": 1250' /etc/cni/net.d/10-yurtadm.conflist`)
	small := f.runPod(t, "small-mtu", "shop2")
	f.awaitScript(t, "shop1", "ip route show dev yurt-vxlan | grep -q 'mtu 1250'")
	f.requireDatagram(t, large, small)
	f.requireDatagram(t, small, large)

	f.runOn(t, "shop2", "ip link set eth0 mtu 1500")
	f.kubectl(t, "delete", "pod", large.Name, small.Name)
	f.awaitScript(t, "shop1", "! ip route show dev yurt-vxlan | grep -q mtu")
}

// startPrivateRegistry serves the image private:3 over TLS on a host. It returns the registry's name, and the path of its CA.
func (f *fieldSuite) startPrivateRegistry(t *testing.T, host string) (address, caFile string) {
	// The operator cannot reach a host behind NAT, so the image is pushed here, and the storage is copied.
	// author is a second user on this machine, with a home directory of its own.
	local := ownImageSuite{testSetup: f.testSetup, author: &testSetup{lab: f.lab, home: t.TempDir()}}
	local.startRegistry(t)
	img, err := tarball.ImageFromPath(writeShellImage(t, "example.com/private:3", serveVersionScript), nil)
	require.NoError(t, err)
	require.NoError(t, remote.Write(name.MustParseReference(registry+"/private:3"), img, remote.WithTransport(&http.Transport{DialContext: f.lab.DialContext})))

	public, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "private registry"}, IPAddresses: []net.IP{net.ParseIP(f.addresses(host))},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	require.NoError(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	caFile = local.author.writeFile(t, "tls.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})))
	local.author.writeFile(t, "tls.key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
	local.author.writeFile(t, "tls.yaml", "version: 0.1\nstorage: {filesystem: {rootdirectory: /root/private/registry}}\n"+
		"http: {addr: ':5000', tls: {certificate: /root/private/tls.crt, key: /root/private/tls.key}}\n")
	f.run(t, "", "tar", "-C", local.author.home, "-cf", local.path("private.tar"), "registry", "tls.crt", "tls.key", "tls.yaml")
	require.NoError(t, f.lab.Host(host).Put(local.path("private.tar"), "/root/private.tar"))
	require.NoError(t, f.lab.Host(host).Put(runRepoScript(t, "tool.sh", "docker-registry"), "/root/docker-registry"))
	f.runOn(t, host, "mkdir -p /root/private; tar -C /root/private -xf /root/private.tar; systemd-run -q --collect --unit private-registry /root/docker-registry serve /root/private/tls.yaml")
	address = f.addresses(host) + ":5000"
	f.awaitScript(t, host, "curl -sSf -m 5 --cacert /root/private/tls.crt https://"+address+"/v2/")
	return address, caFile
}

// pullOn creates a pod that pulls its image even if the node has it.
func (f *fieldSuite) pullOn(t *testing.T, node, pod, image string) {
	f.kubectlApply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %[1]s, labels: {app.kubernetes.io/name: %[1]s}},
		spec: {nodeName: %s, terminationGracePeriodSeconds: 1, containers: [{name: web, image: %q, imagePullPolicy: Always}]}}`, pod, node, image))
}

func yamlValue(t *testing.T, text string) yaml.Node {
	var document yaml.Node
	require.NoError(t, yaml.Unmarshal([]byte(text), &document))
	return *document.Content[0]
}

// applyEdited applies the cluster's exported Clusterfile after an edit of its spec and of the pool "shop".
func (f *fieldSuite) applyEdited(t *testing.T, edit func(spec, shop otherFields)) string {
	file := f.export(t)
	shop := &file.Spec.Pools[slices.IndexFunc(file.Spec.Pools, func(pool exportedPool) bool { return pool.Name == "shop" })]
	edit(file.Spec.Other, shop.Other)
	return f.yurtadm(t, "apply", "-f", f.saveClusterfile(t, file))
}

func (f *fieldSuite) settingsReachNodesJoinedByToken(t *testing.T) {
	require.NoError(t, f.lab.Host("shop2").Disconnect())
	const handMade = "/etc/containerd/certs.d/example.com"
	f.runOn(t, "shop1", "echo theirs >/etc/site.conf; mkdir "+handMade+`; echo 'server = "https://127.0.0.1:1"' >`+handMade+"/hosts.toml")
	private, caFile := f.startPrivateRegistry(t, "shop1")
	f.pullOn(t, "shop1", "untrusted", private+"/private:3")
	f.awaitScript(t, "shop1", "test -e /var/lib/yurtadm/certs.d/example.com/hosts.toml")
	f.pullOn(t, "shop1", "from-store", "example.com/web:7")
	require.Equal(t, "7", f.servedVersion(t, "from-store", "shop1"))
	eventually(t, time.Minute, func() error {
		events := f.kubectl(t, "get", "events", "--field-selector", "involvedObject.name=untrusted", "-o", "jsonpath={.items[*].message}")
		if !strings.Contains(events, "x509: certificate signed by unknown authority") {
			return fmt.Errorf("no event gives the cause: %s", events)
		}
		return nil
	})
	f.kubectl(t, "delete", "pod", "untrusted", "from-store")
	image := f.deriveImage(t, f.baseClusterfile(t).image, "COPY site.conf /etc/site.conf", map[string][]byte{"site.conf": []byte("ours\n")})
	f.awaitNode(t, "shop2", corev1.ConditionUnknown)

	const units = "systemctl show -p InvocationID yurt-node containerd kubelet"
	before := f.runOn(t, "shop1", units)
	out := f.applyEdited(t, func(spec, shop otherFields) {
		spec["registries"] = yamlValue(t, fmt.Sprintf("[{name: %q, ca: %q}]", private, caFile))
		shop["mtu"], shop["image"] = yamlValue(t, "1200"), yamlValue(t, image)
	})
	require.Contains(t, out, "change registry "+private)
	require.Equal(t, "ours", f.runOn(t, "shop1", "cat /etc/site.conf"))
	require.Equal(t, before, f.runOn(t, "shop1", units))
	f.runOn(t, "edge1", "test ! -e /etc/site.conf")
	f.runOn(t, "shop2", "test ! -e /etc/site.conf")

	require.NoError(t, f.lab.Host("shop2").Reconnect())
	f.awaitScript(t, "shop2", `grep -qx ours /etc/site.conf && grep -q '"mtu": 1200' /etc/cni/net.d/10-yurtadm.conflist`)
	f.pullOn(t, "shop2", "trusted", private+"/private:3")
	require.Equal(t, "3", f.servedVersion(t, "trusted", "shop2"))
	require.Contains(t, f.runOn(t, "shop2", f.inPodNetwork(t, f.awaitPods(t, 1, withAppName("trusted"))[0])+"ip link show eth0"), "mtu 1200")
	require.Contains(t, f.runOn(t, "edge1", "ip link show yurt-vxlan"), "mtu 1450")
	f.kubectl(t, "delete", "pod", "trusted")

	f.applyEdited(t, func(spec, shop otherFields) {
		delete(spec, "registries")
		delete(shop, "mtu")
		delete(shop, "image")
	})
	require.Equal(t, "theirs", f.runOn(t, "shop1", "cat /etc/site.conf"))
	require.Equal(t, "_default", f.runOn(t, "shop2", "test ! -e /etc/site.conf && ls /var/lib/yurtadm/certs.d"))
	require.Equal(t, `server = "https://127.0.0.1:1"`, f.runOn(t, "shop1", "cat "+handMade+"/hosts.toml"))
	f.runOn(t, "shop1", "systemctl stop private-registry; rm -r /etc/site.conf /root/private* /root/docker-registry "+handMade)
	for _, host := range []string{"shop1", "shop2"} {
		f.awaitScript(t, host, `grep -q '"mtu": 1450' /etc/cni/net.d/10-yurtadm.conflist`)
	}
}
