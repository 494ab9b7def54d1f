//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/test/lab"
)

// edgeSuite has one control plane, and two sites behind NAT that use the same addresses.
type edgeSuite struct {
	*testSetup
	north, south natSite
}

func testEdge(t *testing.T) {
	e := &edgeSuite{testSetup: newTestSetup(t, "cp1")}
	e.north = e.addNATSite(t, lab.SiteOptions{Name: "north", Rate: 40e6, Loss: 1}, []string{"cp1"}, "north1", "north2")
	e.south = e.addNATSite(t, lab.SiteOptions{Name: "south"}, []string{"cp1"}, "south1", "south2")
	runInOrder(t,
		subtest{"init accepts OpenYurt's flags", e.initAsOpenYurt},
		subtest{"rejected joins leave the host unchanged", e.rejectedJoins},
		subtest{"a node joins over a link that is interrupted twice", e.joinOverUnreliableLink},
		subtest{"two sites use the same addresses", e.twoSites},
		subtest{"pods survive a network outage and a power failure", e.outageAndPowerFailure},
		subtest{"a CNI upgrade disrupts no pod or connection", e.cniUpgrade},
		subtest{"a power failure during installation leaves no partial file", e.powerFailureDuringInstall},
		subtest{"an offline node's programs are upgraded when it reconnects", e.upgradePrograms},
		subtest{"a kubelet that exits is rolled back", e.badKubelet},
		subtest{"a removed node is denied all access", e.removedNode},
	)
}

// initAsOpenYurt runs init with the flag names of OpenYurt's own yurtadm.
func (e *edgeSuite) initAsOpenYurt(t *testing.T) {
	e.yurtadm(t, append(e.sshFlags(), "init", "--image", repoPath(t, "dist", "demo-v1.tar"),
		"--apiserver-advertise-address", e.addresses("cp1"), "--pod-network-cidr", "10.244.0.0/16", "--service-cidr", "10.100.0.0/16")...)
	e.connect(t)
	require.Equal(t, "10.244.0.0/24", e.node(t, "cp1").Spec.PodCIDR)
	require.Equal(t, "10.100.0.1", e.kubectl(t, "get", "service", "kubernetes", "-o", "jsonpath={.spec.clusterIP}"))
	e.yurtadm(t, "image", "add", writeShellImage(t, "example.com/web:7", serveVersionScript))
}

func (e *edgeSuite) rejectedJoins(t *testing.T) {
	expired, valid := e.createToken(t, "--pool", "north", "--site", "north", "--ttl", "1s"), e.createToken(t, "--pool", "south", "--site", "south")
	require.Regexp(t, `^yurtadm join 10\.77\.0\.11:6443 --token \S+ --discovery-token-ca-cert-hash `+valid.CACertHash+" --pool south\n$",
		e.yurtadmOutput(t, "token", "create", "--pool", "south", "--print-join-command"))
	listed := e.yurtadmOutput(t, "token", "list")
	require.Contains(t, listed, valid.ID)
	require.NotContains(t, listed, valid.Token)

	wrongCA := joinToken{Token: valid.Token, CACertHash: "sha256:" + strings.Repeat("0", 64)}
	e.requireFailureOn(t, "north1", e.north.joinCommand(wrongCA, "--wait"), "its CA has the hash "+valid.CACertHash)
	e.requireFailureOn(t, "north1", e.north.joinCommand(valid, "--pool north --wait"), "the token is for pool south, not north")
	e.requireFailureOn(t, "north1", e.north.joinCommand(expired, "--wait"), expired.ID+" has expired")
	e.requireFailureOn(t, "north1", e.north.joinCommand(valid, "--node-name cp1"), "control plane")
	e.requireFailureOn(t, "north1", e.north.joinCommand(valid, "--node-labels yurtadm.io/site=north"), "is not allowed to set its own label")
	deleted := e.createToken(t, "--pool", "north")
	e.yurtadm(t, "token", "delete", deleted.ID)
	e.requireFailureOn(t, "north1", e.north.joinCommand(deleted), deleted.ID+" has expired")
}

func (e *edgeSuite) receivedBytes(t *testing.T) uint64 {
	in, _, err := e.north.Traffic()
	require.NoError(t, err)
	return in
}

func (e *edgeSuite) joinOverUnreliableLink(t *testing.T) {
	token := e.createToken(t, "--pool", "north")
	e.runOn(t, "north1", "echo "+token.Token+" >/root/token")
	require.NoError(t, e.north.Disconnect())
	e.runOn(t, "north1", fmt.Sprintf("systemd-run -q --unit join --remain-after-exit /root/yurtadm join %s --token-file /root/token --discovery-token-ca-cert-hash %s --pool north --wait",
		e.north.controlPlanes, token.CACertHash))
	time.Sleep(2 * time.Second)
	require.NoError(t, e.north.Reconnect())
	for _, threshold := range []uint64{15 << 20, 50 << 20} {
		eventually(t, 3*time.Minute, func() error {
			if got := e.receivedBytes(t); got < threshold {
				return fmt.Errorf("only %d bytes were received", got)
			}
			return nil
		})
		require.NoError(t, e.north.Disconnect())
		time.Sleep(20 * time.Second) // Long enough that every download times out.
		require.NoError(t, e.north.Reconnect())
	}
	e.awaitScript(t, "north1", `[ "$(systemctl show -p SubState --value join)" = exited ] || { journalctl -u join >&2; false; }`)
	t.Log(e.runOn(t, "north1", "journalctl -q -o cat -u join"))

	var size, resumes int
	seen := map[string]bool{}
	for _, fetch := range regexp.MustCompile(`msg=fetched digest=(\S+) size=(\d+) bytes=(\d+) resumes=(\d+)`).
		FindAllStringSubmatch(e.runOn(t, "north1", "journalctl -q -o cat -u yurt-node"), -1) {
		blob, _ := strconv.Atoi(fetch[2])
		resumed, _ := strconv.Atoi(fetch[4])
		if resumes += resumed; fetch[2] == fetch[3] && blob > 64<<10 {
			require.False(t, seen[fetch[1]], "%s was downloaded twice in full", fetch[1])
			seen[fetch[1]], size = true, size+blob
		}
	}
	t.Logf("%d blobs of %d bytes used %d bytes of traffic, and were resumed %d times", len(seen), size, e.receivedBytes(t), resumes)
	require.GreaterOrEqual(t, resumes, 2)
	require.Less(t, float64(e.receivedBytes(t)), 1.25*float64(size))
	require.NoError(t, e.north.SetLink(0, 0)) // No rate limit, and no packet loss.
}

func (e *edgeSuite) twoSites(t *testing.T) {
	north, south := e.createToken(t, "--pool", "north"), e.createToken(t, "--pool", "south")
	e.requireFailureOn(t, "south1", e.south.joinCommand(south, "--node-name north1"), "in use", "--replace north1")
	e.runOn(t, "south1", "mkdir -p /opt/cni/bin; printf '#!/bin/sh\\n' >/opt/cni/bin/host-local")
	t.Log(e.runOn(t, "south1", fmt.Sprintf("/root/yurtadm join %s --token=%s --discovery-token-unsafe-skip-ca-verification --node-type=cloud "+
		"--nodepool-name=south --node-name=till --node-labels=camera=true --cri-socket=/run/containerd/containerd.sock "+
		"--ignore-preflight-errors=Swap,Disk --reuse-cni-bin 2>&1", e.south.controlPlanes, south.Token)))
	t.Log(e.runOn(t, "north2", e.north.joinCommand(north)))
	require.Contains(t, e.runOn(t, "north2", e.north.joinCommand(north)), "Nothing was changed")

	// south1 joined with the node name "till". It has the same IP address as north1, behind a different NAT.
	till := e.node(t, "till")
	require.Equal(t, e.node(t, "north1").Status.Addresses[0], till.Status.Addresses[0])
	require.Subset(t, till.Labels, map[string]string{"camera": "true", "openyurt.io/is-edge-worker": "false", "apps.openyurt.io/nodepool": "south"})
	require.Equal(t, "#!/bin/sh", e.runOn(t, "south1", "cat /opt/cni/bin/host-local"))

	for pod, node := range map[string]string{"first": "north1", "second": "till"} {
		e.runPod(t, pod, node)
		e.requireTunnel(t, pod)
		require.Equal(t, pod, e.getByPortForward(t, pod))
	}
	require.Contains(t, e.kubectl(t, "exec", "first", "--", "sh", "-c", "wget -O- http://kubernetes:443/ 2>&1 || true"), "400 Bad Request",
		"the API server should be reachable from a pod behind NAT")

	for _, path := range []string{"/api/v1/nodes/north1", "/api/v1/nodes/north1/status"} {
		require.Equal(t, "200", e.requestAsNode(t, "north1", "PATCH", e.north.controlPlanes, path, `{"metadata":{"labels":{"floor":"2"}}}`))
		require.Regexp(t, "403|422", e.requestAsNode(t, "north1", "PATCH", e.north.controlPlanes, path, `{"metadata":{"labels":{"apps.openyurt.io/nodepool":"south"}}}`))
	}
	e.kubectl(t, "patch", "nodepool", "south", "--type=merge", "-p",
		`{"spec":{"labels":{"region":"s"},"annotations":{"owner":"s"},"taints":[{"key":"shop","effect":"PreferNoSchedule"}]}}`)
	e.kubectl(t, "wait", "node/till", "--for=jsonpath={.spec.taints[0].key}=shop")
	till = e.node(t, "till")
	require.Equal(t, []string{"s", "s"}, []string{till.Labels["region"], till.Annotations["owner"]})
	e.kubectl(t, "wait", "nodepool/north", "--for=jsonpath={.status.readyNodeNum}=2")
}

func (e *edgeSuite) getByPortForward(t *testing.T, pod string) string {
	ctx, stop := context.WithCancel(t.Context())
	forward := e.command(ctx, kubectlProgram(t), "port-forward", "--address=127.0.0.1", pod, ":8080")
	stdout, err := forward.StdoutPipe()
	require.NoError(t, errors.Join(err, forward.Start()))
	defer func() { stop(); _ = forward.Wait() }()
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return e.run(t, "", runRepoScript(t, "tool.sh", "busybox"), "wget", "-qO-", "http://"+strings.Fields(line)[2])
}

// podExecScript returns a script for a host that runs a command in one of its pods, without the API server.
func podExecScript(pod, command string) string {
	return fmt.Sprintf(`for id in $(ctr -n k8s.io containers ls -q 'labels."io.kubernetes.pod.name"==%s,labels."io.kubernetes.container.name"==web'); do
		! ctr -n k8s.io tasks ls -q | grep -q $id || exec ctr -n k8s.io tasks exec --exec-id $$ $id /bin/busybox %s; done; exit 1`, pod, command)
}

func (e *edgeSuite) outageAndPowerFailure(t *testing.T) {
	for pod, node := range map[string]string{"near": "north1", "far": "north2"} {
		e.runPod(t, pod, node)
		e.kubectl(t, "expose", "pod", pod, "--port=80", "--target-port=8080")
	}
	reachByName := func() {
		for _, pod := range []string{"near", "far"} {
			e.awaitScript(t, "north1", podExecScript("first", "timeout 3 wget -qO- http://"+pod))
			require.Equal(t, pod, e.runOn(t, "north1", podExecScript("first", "wget -qO- http://"+pod+".default.svc.cluster.local")))
		}
	}
	reachByName()
	identities := func() (all []string) {
		for _, pod := range e.pods(t, onNode("north1")) {
			all = append(all, fmt.Sprint(pod.Name, pod.UID, pod.Status.PodIP, pod.DeletionTimestamp))
		}
		return all
	}
	const mac, tasks = "cat /sys/class/net/yurt-vxlan/address", "ctr -n k8s.io tasks ls | sort"
	before, macBefore := identities(), e.runOn(t, "north1", mac)
	pods := e.pods(t, onNode("north1"), client.InNamespace("default"))

	north1 := e.lab.Host("north1")
	require.NoError(t, errors.Join(e.north.Disconnect(), north1.PowerOff(), north1.PowerOn(t.Context())))
	for _, pod := range pods {
		e.awaitScript(t, "north1", fmt.Sprintf(`[ "$(curl -sf -m 2 http://%s:8080/)" = %s ]`, pod.Status.PodIP, pod.Name))
	}
	reachByName()
	require.Equal(t, macBefore, e.runOn(t, "north1", mac))

	e.awaitNode(t, "north1", corev1.ConditionUnknown)
	time.Sleep(25 * time.Second) // The delay until the node is tainted, plus the pods' tolerationSeconds.
	running := e.runOn(t, "north1", tasks)
	require.NoError(t, e.north.Reconnect())
	for _, node := range []string{"north1", "north2"} {
		e.awaitNode(t, node, corev1.ConditionTrue)
	}
	e.awaitPods(t, len(before), onNode("north1"))
	reachByName()
	require.Equal(t, before, identities())
	require.Equal(t, running, e.runOn(t, "north1", tasks))
}

func (e *edgeSuite) cniUpgrade(t *testing.T) {
	far := e.awaitPods(t, 1, withAppName("far"))[0].Status.PodIP
	// Keep a TCP connection open, and ping continuously, until the upgrade has finished and the test creates /over in the pod.
	e.runOn(t, "north1", "cat >/root/hold <<'END'\n"+podExecScript("first", fmt.Sprintf(
		`sh -c 'while [ ! -e /over ]; do busybox ping -q -c 20 -i 0.1 %s; done; echo over'`, far))+"\nEND\n"+
		"systemd-run -q --unit pings --remain-after-exit sh /root/hold")
	e.runOn(t, "north2", "cat >/root/listen <<'END'\n"+podExecScript("far", "nc -l -p 9000 -e /bin/busybox cat")+"\nEND\nsystemd-run -q --unit echo sh /root/listen")
	// 2328 is port 9000 in hexadecimal.
	e.awaitScript(t, "north2", podExecScript("far", "grep -q :2328 /proc/net/tcp /proc/net/tcp6"))
	e.runOn(t, "north1", "cat >/root/talk <<'END'\n"+podExecScript("first", fmt.Sprintf(
		`sh -c '(echo before; while [ ! -e /over ]; do sleep 0.2; done; echo after; sleep 1) | busybox nc %s 9000'`, far))+"\nEND\n"+
		"systemd-run -q --unit talk --remain-after-exit sh /root/talk")

	upgrade := e.command(t.Context(), repoPath(t, "bin", "yurtadm"), "upgrade", "--pool", "north", "--image", repoPath(t, "dist", "demo-v2.tar"), "--daemon", "cni")
	upgrade.Stdout, upgrade.Stderr = t.Output(), t.Output()
	require.NoError(t, upgrade.Start())
	done := make(chan error, 1)
	go func() { done <- upgrade.Wait() }()
	started := 0
	for ; len(done) == 0; started++ {
		e.kubectlApply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: stream-%d, labels: {app.kubernetes.io/name: stream}},
			spec: {nodeName: north%d, containers: [{name: web, image: "example.com/web:7"}]}}`, started, 1+started%2))
		time.Sleep(500 * time.Millisecond)
	}
	require.NoError(t, <-done)
	e.awaitPods(t, started, withAppName("stream"))
	require.Empty(t, e.kubectl(t, "get", "events", "--field-selector=reason=FailedCreatePodSandBox", "-o", "name"))
	for _, host := range []string{"north1", "north2"} {
		e.requireCNIPluginVersion(t, host, "1.9")
	}

	e.runOn(t, "north1", podExecScript("first", "touch /over"))
	e.awaitScript(t, "north1", "journalctl -q -o cat -u talk | grep -x after && journalctl -q -o cat -u pings | grep -x over")
	rounds := strings.Split(e.runOn(t, "north1", "journalctl -q -o cat -u pings | grep transmitted"), "\n")
	for _, round := range rounds {
		require.Contains(t, round, " 0% packet loss")
	}
	t.Logf("%d pods started, and %d pings were answered", started, 20*len(rounds))
	e.kubectl(t, "delete", "pods", "-l", "app.kubernetes.io/name=stream", "--wait")
}

func (e *edgeSuite) powerFailureDuringInstall(t *testing.T) {
	// Suspend the CNI installer while it writes a temporary file, and then power off the host.
	// The marker file /root/suspended shows that the installer is suspended.
	e.runOn(t, "north1", `cat >/root/trap <<'END'
until set -- /opt/cni/bin/.*.partial-*; [ -e "$1" ]; do :; done
kill -STOP $(grep -lz '^install$' /proc/[0-9]*/cmdline | cut -d/ -f3) 2>/dev/null
touch /root/suspended
END
systemd-run -q --unit trap sh /root/trap`)
	e.yurtadm(t, "upgrade", "--pool", "north", "--unpin", "--daemon", "cni", "--no-wait")
	e.awaitScript(t, "north1", "test -e /root/suspended")
	for _, plugin := range []string{"bridge", "loopback", "portmap"} {
		require.Contains(t, []string{builtChecksum(t, "cni-plugins-1.8", plugin), builtChecksum(t, "cni-plugins-1.9", plugin)}, e.runOn(t, "north1", "sha256sum </opt/cni/bin/"+plugin))
	}
	north1 := e.lab.Host("north1")
	require.NoError(t, errors.Join(north1.PowerOff(), north1.PowerOn(t.Context())))
	e.yurtadm(t, "rollout", "status", "--pool", "north", "--daemon", "cni", "--wait")
	e.awaitScript(t, "north1", fmt.Sprintf(`[ "$(sha256sum </opt/cni/bin/portmap)" = %q ] && ! ls -A /opt/cni/bin | grep partial`, builtChecksum(t, "cni-plugins-1.8", "portmap")))
	e.requireCNIPluginVersion(t, "north1", "1.8")
}

// runningProgramsScript is a script that prints the digests of the programs that a host's units are running.
const runningProgramsScript = `for unit in kubelet containerd yurthub yurt-node; do sha256sum </proc/$(systemctl show -p MainPID --value $unit)/exe; done; sha256sum </usr/local/bin/runc`

func (e *edgeSuite) upgradePrograms(t *testing.T) {
	// An appended byte changes a program's digest, and the program still runs.
	files, want := map[string][]byte{"50-pods.conf": []byte("apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 77\n")}, []string{}
	for _, program := range []string{"kubernetes-1.36/kubelet", "containerd/containerd", "yurthub/yurthub", "yurtadm/yurt-node", "runc/runc"} {
		data, err := os.ReadFile(repoPath(t, "dist", "parts", "amd64", program))
		require.NoError(t, err)
		files[filepath.Base(program)] = append(data, 0)
		want = append(want, sha256sumOutput(files[filepath.Base(program)]))
	}
	base := repoPath(t, "dist", "demo-v2.tar")
	next := e.deriveImage(t, base, "COPY kubelet containerd yurt-node runc /usr/local/bin/\nCOPY --role=node yurthub /usr/local/bin/\nCOPY 50-pods.conf /etc/kubernetes/kubelet.conf.d/", files)
	e.requireFailure(t, []string{"upgrade", "--pool", "north", "--image", e.deriveImage(t, base, "KUBERNETES v1.36.9", nil)}, "allows no kubelet that is newer")
	older := []string{"upgrade", "--pool", "north", "--dry-run", "--image", e.deriveImage(t, base, "KUBERNETES v1.36.7", nil)}
	e.requireFailure(t, older, "has the older version v1.36.7", "--allow-downgrade")
	e.yurtadm(t, append(older, "--allow-downgrade")...)

	north2 := e.lab.Host("north2")
	require.NoError(t, north2.Disconnect())
	e.awaitNode(t, "north2", corev1.ConditionUnknown)
	e.awaitPods(t, 1, withAppName("first"))
	before := podAndContainerIDs(e.pods(t, onNode("north1"), client.InNamespace("default")))
	require.Contains(t, e.yurtadm(t, "upgrade", "--pool", "north", "--image", next, "--soak", "0"), "will be updated after reconnecting: north2")
	require.Equal(t, strings.Join(want, "\n"), e.runOn(t, "north1", runningProgramsScript))
	require.Equal(t, before, podAndContainerIDs(e.pods(t, onNode("north1"), client.InNamespace("default"))))
	require.NotEqual(t, strings.Join(want, "\n"), e.runOn(t, "north2", runningProgramsScript))

	require.NoError(t, north2.Reconnect())
	e.awaitNode(t, "north2", corev1.ConditionTrue)
	require.Contains(t, e.yurtadm(t, "rollout", "status", "--pool", "north", "--wait"), "Pool north is up to date.")
	require.Equal(t, strings.Join(want, "\n"), e.runOn(t, "north2", runningProgramsScript))
	require.Equal(t, "2", e.servedVersion(t, "hello", "north2")) // hello is the demo image's example daemon.
	e.kubectl(t, "wait", "node/north1", "node/north2", "--for=jsonpath={.status.capacity.pods}=77")
	require.EqualValues(t, 110, e.node(t, "till").Status.Capacity.Pods().Value())
}

func (e *edgeSuite) badKubelet(t *testing.T) {
	good, untouched := e.runOn(t, "north1", runningProgramsScript), e.hostStateFingerprint(t, "north2")
	bad := e.deriveImage(t, repoPath(t, "dist", "demo-v2.tar"), "COPY kubelet /usr/local/bin/", map[string][]byte{"kubelet": []byte("#!/bin/sh\necho no good; exit 1\n")})
	e.yurtadm(t, "upgrade", "--pool", "north", "--image", bad, "--no-wait")

	// Power off the host before the bad release is verified, and boot it without a network.
	// The symbolic link "current" points to the release in use, and "good" to the last one that passed its health checks.
	e.runOn(t, "north1", `timeout 120 sh -c 'while [ "$(readlink /opt/yurtadm/current)" = "$(readlink /opt/yurtadm/good)" ]; do sleep 0.05; done'`)
	north1 := e.lab.Host("north1")
	require.NoError(t, errors.Join(north1.PowerOff(), north1.Disconnect(), north1.PowerOn(t.Context())))
	// The link "wanted" points to the requested release. The host removes the link when it rejects that release.
	e.awaitScript(t, "north1", "[ ! -L /opt/yurtadm/wanted ] && curl -sf http://127.0.0.1:10248/healthz")
	require.Equal(t, good, e.runOn(t, "north1", runningProgramsScript))
	require.NoError(t, north1.Reconnect())

	e.awaitNode(t, "north1", corev1.ConditionTrue)
	e.requireFailure(t, []string{"rollout", "status", "--pool", "north", "--daemon", "programs", "--wait"}, "north1", "kubelet")
	require.Equal(t, untouched, e.hostStateFingerprint(t, "north2"))
	e.yurtadm(t, "rollout", "undo", "--pool", "north")
	require.Equal(t, good, e.runOn(t, "north1", runningProgramsScript))
	e.requireTunnel(t, "first")
}

func (e *edgeSuite) removedNode(t *testing.T) {
	e.kubectl(t, "create", "secret", "generic", "prices", "--from-literal=key=value")
	readSecret := func() {
		e.kubectlApply(t, `{apiVersion: v1, kind: Pod, metadata: {name: reader, labels: {app.kubernetes.io/name: reader}}, spec: {nodeName: till,
			containers: [{name: web, image: "example.com/web:7", envFrom: [{secretRef: {name: prices}}]}]}}`)
		e.awaitPods(t, 1, withAppName("reader"))
	}
	host, port, err := net.SplitHostPort(e.south.controlPlanes)
	require.NoError(t, err)
	apiPort, _ := strconv.Atoi(port)
	// The image store's port, 7447, is 1004 above the API server's. The forwarded ports have the same offset.
	api, store := e.south.controlPlanes, net.JoinHostPort(host, strconv.Itoa(apiPort+1004))
	const secret = "/api/v1/namespaces/default/secrets/prices"
	requireDenied := func(host string) {
		require.Equal(t, []string{"403", "403", "403", "403", "403"}, []string{
			e.requestAsNode(t, host, "POST", api, "/api/v1/nodes", `{"metadata":{"name":"till"}}`),
			e.requestAsNode(t, host, "POST", api, "/apis/certificates.k8s.io/v1/certificatesigningrequests", `{}`),
			e.requestAsNode(t, host, "GET", api, secret, ""),
			e.requestAsNode(t, host, "GET", store, "/v2/", ""),
			e.requestAsNode(t, host, "POST", store, "/AgentService/Connect", ""),
		}, "register, renew, read a Secret, pull and tunnel")
	}
	readSecret()
	require.Equal(t, []string{"200", "200"}, []string{e.requestAsNode(t, "south1", "GET", api, secret, ""), e.requestAsNode(t, "south1", "GET", store, "/v2/", "")})

	south1 := e.lab.Host("south1")
	require.NoError(t, south1.PowerOff())
	e.requireFailure(t, []string{"node", "remove", "tll"}, `node "tll" not found`)
	e.yurtadm(t, "node", "remove", "till")
	require.NoError(t, south1.PowerOn(t.Context()))
	e.awaitScript(t, "south1", "journalctl -b -u kubelet | grep -q 'was removed'")
	requireDenied("south1")
	require.NotContains(t, e.kubectl(t, "get", "nodes", "-o", "name"), "till")

	// A new node can reuse the name, and the removed host still has no access.
	t.Log(e.runOn(t, "south2", e.south.joinCommand(e.createToken(t, "--pool", "south"), "--node-name till")))
	readSecret()
	requireDenied("south1")
	e.runPod(t, "second", "till")
	e.requireTunnel(t, "second")

	require.NoError(t, errors.Join(south1.Reinstall(t.Context()), south1.Put(repoPath(t, "bin", "yurtadm"), "/root/yurtadm")))
	t.Log(e.runOn(t, "south1", e.south.joinCommand(e.createToken(t, "--replace", "till"))))
	readSecret()
	require.Equal(t, south1.Address, e.node(t, "till").Status.Addresses[0].Address)
	requireDenied("south2")
}
