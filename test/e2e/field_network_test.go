//go:build e2e

package e2e

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/test/lab"
)

// disableIPv6 leaves a host with no address for the name localhost.
const disableIPv6 = `printf 'net.ipv6.conf.%s.disable_ipv6=1\n' all default lo >/etc/sysctl.d/10-no-ipv6.conf
	sysctl -q -e -p /etc/sysctl.d/10-no-ipv6.conf
	sed -i 's/^127.0.0.1 localhost$/::1 localhost/' /etc/hosts; ! grep -q 127.0.0.1 /etc/hosts`

// exposedPodObjects are the sample pod "till" on a node, with the hostPort 8091, and its Service, with the
// NodePort 30091. The pod answers HTTP requests with its image's tag, 7.
const exposedPodObjects = `{apiVersion: v1, kind: List, items: [
  {apiVersion: v1, kind: Pod, metadata: {name: till, labels: {app.kubernetes.io/name: till}}, spec: {nodeName: %s, terminationGracePeriodSeconds: 1,
    containers: [{name: web, image: "example.com/web:7", ports: [{containerPort: 8080, hostPort: 8091}]}]}},
  {apiVersion: v1, kind: Service, metadata: {name: till}, spec: {type: NodePort, selector: {app.kubernetes.io/name: till}, ports: [{port: 8080, nodePort: 30091}]}}]}`

// runExposedPod creates exposedPodObjects. It returns the pod's address, and a script that succeeds on
// the node if the pod's hostPort, NodePort and Service name work. The script does not need the API.
func (f *fieldSuite) runExposedPod(t *testing.T, node string) (podIP, reachable string) {
	f.kubectlApply(t, fmt.Sprintf(exposedPodObjects, node))
	podIP = f.awaitPods(t, 1, withAppName("till"))[0].Status.PodIP
	reachable = fmt.Sprintf(`for port in 8091 30091; do [ "$(curl -sSf -m 2 http://%s:$port/)" = 7 ] || exit 1; done
		id=$(ctr -n k8s.io containers list -q 'labels."io.kubernetes.pod.name"==till,labels."io.kubernetes.container.name"==web')
		[ "$(ctr -n k8s.io tasks exec --exec-id check$$ "$id" busybox timeout 3 wget -q -O - http://till.default:8080/ </dev/null)" = 7 ]`, f.lab.Host(node).Address)
	f.awaitScript(t, node, reachable)
	return podIP, reachable
}

func (f *fieldSuite) deleteExposedPod(t *testing.T) { f.kubectl(t, "delete", "pod,service", "till") }

// requireWithin waits until a script succeeds on a host. limit is the time that the documentation promises.
func (f *fieldSuite) requireWithin(t *testing.T, limit time.Duration, host, script string) {
	t.Helper()
	eventually(t, limit, func() error {
		_, err := f.lab.Host(host).Run(t.Context(), script)
		return err
	})
}

func (f *fieldSuite) controlPlaneWorksWithoutIPv6(t *testing.T) {
	require.Equal(t, "::1 localhost\n127.0.0.1 localhost # yurtadm", f.runOn(t, "cp1", "grep localhost /etc/hosts"))
	require.Empty(t, f.runOn(t, "cp1", "ip -6 address show dev lo"))
	f.runOn(t, "cp1", "sed -i '/# yurtadm$/d' /etc/hosts")
	f.awaitScript(t, "cp1", "grep -q '^127.0.0.1 localhost' /etc/hosts")
}

func (f *fieldSuite) waitShowsCrashLoop(t *testing.T) {
	f.kubectlApply(t, `{apiVersion: v1, kind: Pod, metadata: {name: broken, namespace: kube-system}, spec: {nodeName: edge1, terminationGracePeriodSeconds: 1,
		containers: [{name: web, image: "example.com/web:7", command: [sh, -c, "echo no licence file; exit 3"], readinessProbe: {tcpSocket: {port: 1}}}]}}`)
	// apply waits for a node that it has repaired.
	f.runOn(t, "edge1", "rm /etc/modules-load.d/yurtadm.conf")
	apply := f.start(t, "apply", "-f", f.writeClusterfile(t, f.baseClusterfile(t)))
	apply.awaitOutput(t, "container web of pod kube-system/broken is in a crash loop")
	f.kubectl(t, "-n", "kube-system", "delete", "pod", "broken")
	status, output := apply.awaitExit(t, 2*time.Minute)
	require.Zero(t, status, output)
	require.Contains(t, output, `"ExitCode":3`)
	require.Contains(t, output, "no licence file")
}

// rulesReturnAfterFlush uses an offline host that has neither iptables nor nft.
func (f *fieldSuite) rulesReturnAfterFlush(t *testing.T) {
	const host = "shop1"
	f.runOn(t, host, "mv /usr/sbin/nft /root/nft-program; if command -v nft || command -v iptables; then exit 1; fi")
	_, reachable := f.runExposedPod(t, host)
	before := podAndContainerIDs(f.pods(t, withAppName("till")))

	flush := func(limit time.Duration) {
		// yurt-node restores only the rules that it has seen.
		f.awaitScript(t, host, "ls /run/yurtadm/nftables/kube-proxy /run/yurtadm/nftables/cni_hostport")
		f.runOn(t, host, "/root/nft-program flush ruleset")
		f.requireWithin(t, limit, host, reachable+"\n/root/nft-program list chain ip yurtadm postrouting | grep -q masquerade")
	}
	for range 3 { // The kubelet's restart back-off must not apply.
		flush(30 * time.Second)
	}
	require.NoError(t, f.shopSite.Disconnect())
	flush(2 * time.Minute) // yurthub needs a minute to notice the outage.
	flush(30 * time.Second)

	// 192.0.2.0/24 is reserved for documentation.
	f.runOn(t, host, "ip address add 192.0.2.77/32 dev eth0")
	require.Equal(t, "7", f.runOn(t, host, "curl -sSf -m 5 http://192.0.2.77:30091/"), "a NodePort on an address that was added offline")
	f.runOn(t, host, "ip address delete 192.0.2.77/32 dev eth0; if curl -sf -m 2 http://127.0.0.1:30091/; then exit 1; fi")

	require.NoError(t, f.shopSite.Reconnect())
	require.Equal(t, before, podAndContainerIDs(f.pods(t, withAppName("till"))))
	f.deleteExposedPod(t)
	f.awaitScript(t, host, `rules=$(/root/nft-program list table ip cni_hostport); case $rules in *"dport 8091"*) exit 1 ;; esac`)
	f.runOn(t, host, "mv /root/nft-program /usr/sbin/nft")
}

func (f *fieldSuite) forwardingReturnsAfterSysctl(t *testing.T) {
	podIP, _ := f.runExposedPod(t, "shop2")
	fromPeer := fmt.Sprintf(`[ "$(curl -sSf -m 2 http://%s:8080/)" = 7 ]`, podIP)
	f.awaitScript(t, "shop1", fromPeer)
	// sysctl --system would also try the sysctls that the lab's hosts share with the test machine.
	applied := f.runOn(t, "shop2", `echo net.ipv4.ip_forward=0 >>/etc/sysctl.conf; sysctl --load; sed -i '$d' /etc/sysctl.conf`)
	require.True(t, strings.HasSuffix(applied, "net.ipv4.ip_forward = 0"), applied)
	f.requireWithin(t, 30*time.Second, "shop1", fromPeer)
	require.Equal(t, "1", f.runOn(t, "shop2", "cat /proc/sys/net/ipv4/ip_forward"))
	f.deleteExposedPod(t)
}

func (f *fieldSuite) podsUseLoopbackResolver(t *testing.T) {
	const host, useLoopback = "edge1", "echo nameserver 127.0.0.2 >/etc/resolv.conf"
	podIP, _ := f.runExposedPod(t, host)
	require.NoError(t, f.lab.Host(host).Put(repoPath(t, "dist", "parts", runtime.GOARCH, "coredns", "coredns"), "/root/coredns"))
	// This CoreDNS has no plugin "bind", so it listens on every address. Only 127.0.0.2 is in resolv.conf.
	f.runOn(t, host, fmt.Sprintf(`chmod +x /root/coredns; cp /etc/resolv.conf /root/resolv.conf
		printf '%%s\n' '.:53 {' 'hosts {' '%s printer.example.net' '}' '}' >/root/Corefile
		systemd-run -q --unit resolver /root/coredns -conf /root/Corefile`, podIP))
	// CoreDNS gets the host's resolvers when its pod is created, as at boot.
	recreateCoreDNSAfter := func(script string) {
		f.runOn(t, host, script)
		f.kubectl(t, "-n", "kube-system", "delete", "pod", "-l", "app.kubernetes.io/name=coredns", "--field-selector", "spec.nodeName="+host)
		f.awaitPods(t, 1, withAppName("coredns"), onNode(host))
	}
	requireResolves := func() {
		eventually(t, time.Minute, func() error {
			out := f.kubectl(t, "exec", "till", "--", "sh", "-c", "busybox timeout 5 wget -q -O - http://printer.example.net:8080/ 2>&1; true")
			if strings.TrimSpace(out) != "7" {
				return fmt.Errorf("the pod got %q", out)
			}
			return nil
		})
	}
	recreateCoreDNSAfter(useLoopback)
	requireResolves()

	recreateCoreDNSAfter(": >/etc/resolv.conf")
	f.runOn(t, host, useLoopback)
	requireResolves()

	recreateCoreDNSAfter("cat /root/resolv.conf >/etc/resolv.conf; systemctl stop resolver; rm /root/coredns /root/Corefile /root/resolv.conf")
	f.deleteExposedPod(t)
}

func (f *fieldSuite) networkdIgnoresPodInterfaces(t *testing.T) {
	const host = "shop2"
	// This file matches every interface except lo and eth0. The extra bridge "control" shows that it is in effect.
	f.runOn(t, host, `printf '%s\n' '[Match]' 'Name=!lo eth0' '[Network]' Address=192.0.2.78/32 ConfigureWithoutCarrier=yes >/etc/systemd/network/00-all.network
		ip link add control type bridge; systemctl start systemd-networkd`)
	f.awaitScript(t, host, "ip address show dev control | grep -q 192.0.2.78")
	podIP, reachable := f.runExposedPod(t, host)
	f.runOn(t, host, "systemctl restart systemd-networkd")
	f.awaitScript(t, host, `networkctl --no-legend list 'yurt*' 'veth*' | { ! grep -v unmanaged; }`)
	require.Equal(t, "1", f.runOn(t, host, "ip -o address | grep -c 192.0.2.78"))
	f.runOn(t, host, reachable)
	require.Equal(t, "7", f.runOn(t, "shop1", "curl -sSf -m 5 http://"+podIP+":8080/"))
	f.deleteExposedPod(t)
	f.runOn(t, host, "systemctl stop systemd-networkd.socket systemd-networkd; ip link delete control; rm /etc/systemd/network/00-all.network")
}

func (f *fieldSuite) longestNamesWork(t *testing.T) {
	const host = "long1"
	pool, site, node := strings.Repeat("p", 63), strings.Repeat("s", 63), strings.Repeat("n", 63)
	nat := f.addNATSite(t, lab.SiteOptions{Name: "long"}, []string{"cp1"}, host)
	token := f.createToken(t, "--pool", pool, "--site", site)
	// join waits for yurthub, the node, and its system pods.
	f.runOn(t, host, nat.joinCommand(token, "--node-name", node))
	f.runPod(t, "long", node)
	f.requireTunnel(t, "long")
	f.awaitHealthy(t)

	f.kubectl(t, "delete", "pod", "long")
	f.yurtadm(t, "token", "delete", token.ID)
	f.yurtadm(t, "node", "remove", node)
	require.NoError(t, f.lab.Host(host).PowerOff())
	f.yurtadm(t, "pool", "delete", pool)
}
