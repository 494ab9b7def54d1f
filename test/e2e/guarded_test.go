//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// guardedSuite tests hosts with typical corporate settings: firewalls, proxies and data disks.
type guardedSuite struct{ *testSetup }

const (
	// unreachableProxy makes every request that uses it fail.
	unreachableProxy = "http://127.0.0.1:9"
	// specialCharsDir contains the Clusterfile, and the image that it refers to by a relative path.
	specialCharsDir = "it's \"$(id)\"\nfür alle"

	// Both secrets start with "planted-". The test searches for that prefix to find leaks.
	secretPassword = "planted-pw $(id) 'ü'"
	secretVariable = "planted-var \"$(id)\"\n`ü`"
)

func testGuardedHosts(t *testing.T) {
	g := guardedSuite{newTestSetup(t, "cp1", "cp2", "cp3", "edge1", "edge3", "edge2", "edge4", "edge5")}
	g.env = []string{"HTTPS_PROXY=" + unreachableProxy, "NO_PROXY=", "YURTADM_SSH_PASSWORD=" + secretPassword}
	runInOrder(t,
		subtest{"hosts get firewalls, proxies and data disks", g.prepare},
		subtest{"blocked ports are reported", g.blockedPorts},
		subtest{"init leaks no secret", g.initLeaksNoSecret},
		subtest{"pods reach each other through the firewalls", g.podsPassFirewalls},
		subtest{"all hosts lose power at once", g.allHostsLosePower},
		subtest{"a full disk fails only that host", g.fullDisk},
		subtest{"a host's own containerd is not changed", g.preinstalledRuntime},
		subtest{"reset restores the firewall rules", g.resetRestoresFirewalls},
	)
}

func (g guardedSuite) install(t *testing.T, packages string, hosts ...string) {
	for _, host := range hosts {
		require.NoError(t, g.lab.Host(host).Put(runRepoScript(t, "fetch-debs.sh", packages), "/var/tmp/debs.tar"))
		g.runOn(t, host, `mkdir -p /var/tmp/debs; cd /var/tmp/debs; tar -xf ../debs.tar
			for deb in *.deb; do ! dpkg -s "${deb%%_*}" &>/dev/null || rm "$deb"; done
			export DEBIAN_FRONTEND=noninteractive; dpkg --force-depends --unpack *.deb; dpkg --configure -a; rm *.deb`)
	}
}

func (g guardedSuite) firewallRules(t *testing.T) string {
	return g.runOn(t, "cp1", "ufw status; ufw app list") + g.runOn(t, "cp2", "firewall-cmd --list-all-zones; firewall-cmd --permanent --list-all-zones")
}

func (g guardedSuite) prepare(t *testing.T) {
	g.install(t, "ufw", "cp1", "edge1")
	for _, host := range []string{"cp1", "edge1"} {
		g.runOn(t, host, "ufw allow 22/tcp; ufw --force enable; systemctl enable ufw")
	}
	g.install(t, "firewalld,netbase", "cp2", "edge3")
	for _, host := range []string{"cp2", "edge3"} {
		g.runOn(t, host, "systemctl enable --now firewalld; firewall-cmd --state")
	}
	g.runOn(t, "cp3", `mkdir -p /etc/NetworkManager/conf.d /etc/systemd/resolved.conf.d
		printf '[main]\nno-auto-default=*\n[device-ours]\nmatch-device=interface-name:eth0\nmanaged=0\n' >/etc/NetworkManager/conf.d/ours.conf
		printf '[Resolve]\nDNS=10.77.0.1\nLLMNR=no\nMulticastDNS=no\n' >/etc/systemd/resolved.conf.d/ours.conf`)
	g.install(t, "network-manager,systemd-resolved", "cp3")
	g.runOn(t, "cp3", "systemctl enable --now NetworkManager systemd-resolved; grep -q 127.0.0.53 /etc/resolv.conf")

	for _, host := range []string{"cp1", "edge1"} {
		g.runOn(t, host, fmt.Sprintf(`printf '%%s=%[1]s\n' HTTP_PROXY HTTPS_PROXY http_proxy https_proxy >>/etc/environment
			echo "DefaultEnvironment=$(xargs </etc/environment)" >>/etc/systemd/system.conf; systemctl daemon-reexec`, unreachableProxy))
	}
	g.runOn(t, "cp1", `for data in etcd containerd yurtadm; do
			mkdir -p /var/disk/$data/lost+found /var/lib/$data; echo /var/disk/$data /var/lib/$data none bind,nofail >>/etc/fstab
		done; systemctl daemon-reload; mount -a`)
	// For edge4, SSH uses a different address than the cluster does.
	sshConfig := g.writeFile(t, "ssh_config", fmt.Sprintf("Host %s\nHostName 10.77.0.199\nHostKeyAlias %[1]s\n", g.addresses("edge4")))
	// A second network, and no default route.
	g.runOn(t, "edge3", "ip link add eth1 type veth peer name eth2; ip address add 10.5.0.1/24 dev eth1; ip link set eth1 up; ip link set eth2 up; ip route delete default")
	g.runOn(t, "cp3", "useradd -m -G sudo ops; install -d -o ops ~ops/.ssh; install -o ops /root/.ssh/authorized_keys ~ops/.ssh; chpasswd <<'END'\nops:"+secretPassword+"\nEND")
	g.writeFile(t, "firewalls", g.firewallRules(t))

	image := g.deriveImage(t, repoPath(t, "dist", "edge-v1.36.tar"), `CMDS ["printenv NOTE >/root/note"]`, nil)
	require.NoError(t, os.Rename(image, g.writeFile(t, specialCharsDir+"/image.tar", "")))
	// Every disk's usage is above the imageGC thresholds below, so the kubelets garbage-collect every image that they can.
	g.writeFile(t, specialCharsDir+"/Clusterfile", fmt.Sprintf(`apiVersion: yurtadm.io/v1alpha1
kind: Cluster
metadata: {name: shops}
spec:
  image: image.tar
  env: {NOTE: %q}
  ssh: {pk: %s, knownHosts: %s, config: %s}
  hosts:
  - {ips: [%s], roles: [master]}
  - {ips: [%s], roles: [master], ssh: {user: ops}}
  - {ips: [%s], pool: one}
---
kind: KubeletConfiguration
imageGCHighThresholdPercent: 2
imageGCLowThresholdPercent: 1
`, secretVariable, g.lab.Key(), g.lab.KnownHosts(), sshConfig, g.addresses("cp1", "cp2"), g.addresses("cp3"), g.addresses("edge1", "edge3")))
}

func (g guardedSuite) clusterfilePath() string {
	return filepath.Join(g.home, specialCharsDir, "Clusterfile")
}

func (g guardedSuite) blockedPorts(t *testing.T) {
	g.runOn(t, "cp3", `nft 'add table inet it; add chain inet it in { type filter hook input priority 0; }
		add rule inet it in tcp dport 2380 drop; add rule inet it in tcp dport 7447 reject with icmpx admin-prohibited'`)
	g.requireFailure(t, []string{"preflight", "-f", g.clusterfilePath()}, "2 of 5 hosts", fmt.Sprintf("%s  cannot reach %s:2380, %[2]s:7447\n", g.addresses("cp2"), g.addresses("cp3")))
	g.runOn(t, "cp3", "nft delete table inet it")

	g.runOn(t, "cp2", "firewall-cmd --add-port=8080/tcp")
	g.requireFailure(t, []string{"preflight", "-f", g.clusterfilePath()}, "1 of 5 hosts", "firewall-cmd --runtime-to-permanent")
	g.runOn(t, "cp2", "firewall-cmd --remove-port=8080/tcp")
}

// findCommandLines returns every process command line that contains text while action runs.
// The processes of this machine include those of all lab hosts.
func findCommandLines(t *testing.T, text string, action func()) (found []string) {
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
			for _, file := range files {
				if line, _ := os.ReadFile(file); bytes.Contains(line, []byte(text)) {
					found = append(found, string(line))
				}
			}
		}
	}()
	defer func() { stop(); <-done }()
	action()
	return
}

func (g guardedSuite) initLeaksNoSecret(t *testing.T) {
	var out string
	trace, bundle := filepath.Join(g.home, "trace.json"), filepath.Join(t.TempDir(), "bundle.tar.gz")
	require.Empty(t, findCommandLines(t, "planted-", func() { out = g.yurtadm(t, "init", "-v", "-f", g.clusterfilePath(), "--trace", trace) }))
	require.Equal(t, secretVariable, g.runOn(t, "cp1", "cat /root/note"))
	g.yurtadm(t, "support-bundle", "-o", bundle)

	const noInput = ""
	for place, text := range map[string]string{
		"the output": out, "the trace": g.run(t, noInput, "cat", trace), "the bundle": g.run(t, noInput, "tar", "-xzOf", bundle),
		"the logs": g.run(t, noInput, "grep", "-rh", "", filepath.Join(g.home, ".yurtadm/logs")), "a journal": g.runOn(t, "cp1", "journalctl") + g.runOn(t, "cp3", "journalctl"),
	} {
		require.True(t, strings.Contains(text, "kubelet"), "%s is empty", place)
		require.False(t, strings.Contains(text, "planted-") || strings.Contains(text, "PRIVATE KEY"), "a secret is in %s", place)
	}
	require.Contains(t, g.yurtadm(t, "apply", "-f", g.clusterfilePath()), "nothing to do")
}

func (g guardedSuite) podsPassFirewalls(t *testing.T) {
	direct := *g.testSetup
	direct.env = nil // kubectl would use the proxy.
	direct.useKubeconfig(t, g.yurtadmOutput(t, "kubeconfig"))
	g.api, g.kubeconfig, g.env = direct.api, direct.kubeconfig, g.env[2:] // Drops the two proxy variables.
	// This creates the pod "server" on edge3, with a Service of that name.
	g.podsReachEachOther(t)
	g.requireServerReachable(t, "server")
	for _, host := range []string{"cp1", "cp2"} {
		g.runOn(t, host, "curl -sf -m 5 --noproxy '*' "+g.kubectl(t, "get", "service", "server", "-o", "jsonpath={.spec.clusterIP}"))
		g.runOn(t, host, "systemd-run -q --unit other systemd-socket-activate -l 8000 true")
		require.Equal(t, "closed", g.runOn(t, "cp3", fmt.Sprintf("timeout 2 bash -c '</dev/tcp/%s/8000' 2>/dev/null || echo closed", g.addresses(host))))
	}
	require.Equal(t, g.addresses("edge3"), g.node(t, "edge3").Status.Addresses[0].Address)
	g.runOn(t, "cp1", "! grep -ri _proxy /etc/kubernetes/manifests")
	require.Regexp(t, `yurt-vxlan:unmanaged`, g.runOn(t, "cp3", "nmcli -t -f DEVICE,STATE device"))
	g.runOn(t, "cp3", "grep -q /run/systemd/resolve/resolv.conf /etc/kubernetes/kubelet.conf.d/*")
}

func (g guardedSuite) allHostsLosePower(t *testing.T) {
	g.yurtadm(t, "image", "add", writeShellImage(t, "example.com/unused:1", serveVersionScript))
	g.runOn(t, "edge3", "ctr -n k8s.io images pull --local --hosts-dir /etc/containerd/certs.d example.com/unused:1")
	g.kubectl(t, "create", "configmap", "last-words", "--from-literal=key=value")
	server := g.awaitPods(t, 1, withAppName("server"))[0]

	for _, host := range g.lab.Hosts() {
		require.NoError(t, host.Disconnect())
	}
	for _, host := range g.lab.Hosts() {
		require.NoError(t, host.PowerOff())
	}
	for _, host := range g.lab.Hosts() {
		require.NoError(t, host.PowerOn(t.Context()))
		if host.Name != "edge3" {
			require.NoError(t, host.Reconnect())
		}
	}
	// edge3 is still offline when its kubelet garbage-collects images, which it does every five minutes.
	eventually(t, 7*time.Minute, func() error {
		_, err := g.lab.Host("edge3").Run(t.Context(), fmt.Sprintf("curl -sf -m 2 http://%s:8080/; ! ctr -n k8s.io images ls -q | grep example.com/unused", server.Status.PodIP))
		return err
	})
	require.NoError(t, g.lab.Host("edge3").Reconnect())

	g.awaitHealthy(t)
	require.Equal(t, "value", g.kubectl(t, "get", "configmap", "last-words", "-o", "jsonpath={.data.key}"))
	g.awaitScript(t, "edge1", "curl -sf -m 2 --noproxy '*' "+g.kubectl(t, "get", "service", "server", "-o", "jsonpath={.spec.clusterIP}"))
	g.runOn(t, "cp1", "test -d /var/disk/etcd/member; grep -qx br_netfilter /etc/modules-load.d/yurtadm.conf")
	require.Equal(t, "1\n1", g.runOn(t, "cp1", "cat /proc/sys/net/ipv4/ip_forward /proc/sys/net/bridge/bridge-nf-call-iptables"))
	g.runOn(t, "edge3", "grep -qx 'failSwapOn: false' /var/lib/kubelet/config.yaml")
}

func (g guardedSuite) fullDisk(t *testing.T) {
	g.runOn(t, "edge4", "ip address add 10.77.0.199/24 dev eth0") // The SSH configuration from prepare uses this address for edge4.
	g.runOn(t, "edge2", "mkdir /opt/yurtadm; mount -t tmpfs -o size=100m none /opt/yurtadm")
	env := g.env
	g.env = nil // For these joins, the password for cp3 comes from a file.
	join := []string{"join", "--pool", "one", "--hosts", g.addresses("edge2", "edge4"), "--ssh-password-file", g.writeFile(t, "password", secretPassword)}
	g.requireFailure(t, join, "has 100 MiB free for /opt/yurtadm, but needs 512 MiB")

	out, err := g.tryYurtadm(t, append(join, "--ignore-preflight-errors=Disk")...)
	exit, _ := errors.AsType[*exec.ExitError](err)
	const failedOnSomeHosts = 3
	require.Equal(t, failedOnSomeHosts, exit.ExitCode())
	require.Regexp(t, g.addresses("edge2")+`  \[install-programs\] .*/opt/yurtadm/.*no space left on device`, out)
	require.Contains(t, out, "last lines of journalctl -u yurt-node:")
	require.NotContains(t, out, "is skipped") // That is the warning for a host that yurtadm cannot log in to.
	require.Empty(t, g.runOn(t, "edge2", "find /opt/yurtadm -type f -name '.*'"), "a temporary file was not removed")
	g.awaitPods(t, 1, withAppName("coredns"), onNode("edge4"))

	g.runOn(t, "edge2", "mount -o remount,size=1g /opt/yurtadm")
	g.yurtadm(t, join...)
	g.env = env
	g.awaitHealthy(t)
	require.Equal(t, g.addresses("edge4"), g.node(t, "edge4").Status.Addresses[0].Address)
}

// preinstalledRuntime uses Debian's containerd, whose cgroup driver differs from the kubelet's.
func (g guardedSuite) preinstalledRuntime(t *testing.T) {
	g.install(t, "containerd", "edge5")
	const state = "sha256sum /etc/containerd/config.toml; systemctl show -p InvocationID containerd; test ! -e /etc/yurtadm"
	before := g.runOn(t, "edge5", "systemctl start containerd; "+state)
	join := []string{"join", "--pool", "one", "--hosts", g.addresses("edge5")}
	g.requireFailure(t, join, "already has /usr/bin/containerd")
	g.requireFailure(t, append(join, "--cri-socket", "/run/containerd/containerd.sock"), "uses the cgroup driver cgroupfs", "SystemdCgroup = true",
		`[plugins."io.containerd.grpc.v1.cri".registry]`, `config_path = "/etc/containerd/certs.d"`)
	require.Equal(t, before, g.runOn(t, "edge5", state))
}

func (g guardedSuite) resetRestoresFirewalls(t *testing.T) {
	g.runOn(t, "edge3", "firewall-cmd --add-port=8080/tcp")
	g.yurtadm(t, "reset", "--all", "--yes")
	require.Equal(t, "yes\nno", g.runOn(t, "edge3", "firewall-cmd --query-port=8080/tcp; firewall-cmd --query-service=yurtadm || true"))
	g.kubeconfig = "" // The cluster is gone, so a failure must not try to log its state.
	before, err := os.ReadFile(filepath.Join(g.home, "firewalls"))
	require.NoError(t, err)
	require.Equal(t, string(before), g.firewallRules(t))
	require.Equal(t, "ours.conf", g.runOn(t, "cp3", "ls /etc/NetworkManager/conf.d"))
	require.Equal(t, "lost+found", g.runOn(t, "cp1", "ls -A /var/lib/etcd"))
}
