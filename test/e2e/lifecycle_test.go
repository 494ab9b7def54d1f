//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

const kubeadmSettings = `---
kind: ClusterConfiguration
apiServer: {certSANs: [api.shops.example], extraArgs: [{name: event-ttl, value: 2h}]}
---
kind: KubeletConfiguration
maxPods: 77
`

type lifecycleSuite struct{ clusterfileSetup }

func testLifecycle(t *testing.T) {
	l := lifecycleSuite{clusterfileSetup{newTestSetup(t, "cp1", "cp2", "cp3", "cp4", "edge1", "edge2", "edge3", "token1")}}
	runInOrder(t,
		subtest{"apply creates the cluster", l.create},
		subtest{"the control plane scales from one node to three", l.scaleControlPlane},
		subtest{"drift is repaired", l.drift},
		subtest{"a node is added and another changes its pool", l.addAndMove},
		subtest{"removing a node respects disruption budgets", l.removeNode},
		subtest{"an outdated file does not revert a join or an upgrade", l.outdatedFile},
		subtest{"settings roll out, and bad ones are rolled back", l.changeSettings},
		subtest{"a failed control plane is replaced", l.replaceFailed},
		subtest{"a reinstalled control plane rejoins", l.reinstall},
		subtest{"certificates are renewed before and after expiry", l.renew},
	)
}

func (l lifecycleSuite) clusterfileWith(t *testing.T, controlPlanes string, nodes ...string) clusterfileContent {
	return clusterfileContent{image: repoPath(t, "dist", "edge-v1.36.tar"), controlPlanes: controlPlanes, nodes: append([]string{"edge1 pool: one"}, nodes...)}
}

func (l lifecycleSuite) create(t *testing.T) {
	l.saveHostState(t, "edge3")
	file := l.writeClusterfile(t, l.clusterfileWith(t, "cp1", "edge2 pool: one, labels: {floor: '1'}"))
	require.Len(t, l.plan(t, file).Changes, 4)
	l.runOn(t, "cp1", "test ! -e /etc/yurtadm")
	l.newOperator(t).yurtadm(t, "apply", "-f", file, "--yes")
	l.reconnect(t, file)
	require.Empty(t, l.plan(t, file).Changes)
	l.joinByToken(t, file, "token1")
	l.startTraffic(t, file, "token1")
}

// requireAPIEndpoints waits until node.yaml, the configuration of yurt-node, lists exactly these API servers.
func (l lifecycleSuite) requireAPIEndpoints(t *testing.T, node string, controlPlanes ...string) {
	var want []string
	for _, controlPlane := range controlPlanes {
		want = append(want, l.addresses(controlPlane)+":6443")
	}
	l.awaitScript(t, node, fmt.Sprintf(`[ "$(sed -n 's/^- //p' /etc/yurtadm/node.yaml | xargs)" = %q ]`, strings.Join(want, " ")))
}

func (l lifecycleSuite) scaleControlPlane(t *testing.T) {
	edge2 := l.lab.Host("edge2")
	require.NoError(t, edge2.Disconnect())
	const changedHosts = "cp1 cp2 cp3"
	require.Contains(t, l.applyAndVerify(t, l.clusterfileWith(t, "cp1 cp2 cp3", "edge2 pool: one, labels: {floor: '1'}"), changedHosts), edge2.Address+" is skipped")
	require.NoError(t, edge2.Reconnect())
	for _, node := range []string{"edge1", "edge2", "token1"} {
		l.requireAPIEndpoints(t, node, "cp1", "cp2", "cp3")
	}
	l.awaitNode(t, "edge2", corev1.ConditionTrue)
	l.requireEtcd(t, "cp1", "cp2", "cp3")
	l.requireNoTrafficLost(t)
}

func (s clusterfileSetup) requireEtcd(t *testing.T, want ...string) {
	var voters []string
	for _, member := range s.newOperator(t).status(t, "-f", s.home+"/Clusterfile").Etcd {
		require.True(t, member.Voting && member.Healthy, "%+v", member)
		voters = append(voters, member.Name)
	}
	require.Equal(t, want, voters)
}

func (l lifecycleSuite) drift(t *testing.T) {
	l.runOn(t, "edge2", `rm "$(readlink -f /usr/local/bin/runc)" /usr/local/bin/ctr
		sed -i 's|bin/containerd$|& --log-level=debug|' /etc/systemd/system/containerd.service; systemctl daemon-reload; systemctl restart containerd`)
	l.runOn(t, "cp2", "systemctl stop konnectivity-server; rm /etc/kubernetes/manifests/kube-scheduler.yaml")
	l.applyAndVerify(t, l.clusterfileWith(t, "cp1 cp2 cp3", "edge2 pool: one, labels: {floor: '1'}"), "cp2 edge2")
	l.runOn(t, "edge2", "runc --version; ctr version; ! grep -q debug /proc/$(systemctl show -p MainPID --value containerd)/cmdline")
	l.runOn(t, "cp2", "systemctl is-active konnectivity-server; curl -skf https://127.0.0.1:10259/healthz")
	l.requireNoTrafficLost(t)
}

const movedEdge2 = "edge2 pool: two, labels: {till: 'yes'}, taints: ['shop=a:PreferNoSchedule']"

func (l lifecycleSuite) addAndMove(t *testing.T) {
	l.kubectl(t, "label", "node", "edge2", "theirs=kept", "--overwrite")
	l.applyAndVerify(t, l.clusterfileWith(t, "cp1 cp2 cp3", movedEdge2, "edge3 pool: two"), "edge2 edge3")
	edge2 := l.node(t, "edge2")
	require.Subset(t, edge2.Labels, map[string]string{"apps.openyurt.io/nodepool": "two", "till": "yes", "theirs": "kept"})
	require.NotContains(t, edge2.Labels, "floor")
	require.Equal(t, []corev1.Taint{{Key: "shop", Value: "a", Effect: corev1.TaintEffectPreferNoSchedule}}, edge2.Spec.Taints)
	l.awaitNode(t, "edge3", corev1.ConditionTrue)
	l.requireNoTrafficLost(t)
}

func (l lifecycleSuite) removeNode(t *testing.T) {
	l.runPod(t, "guarded", "edge3")
	l.kubectlApply(t, `{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: guard}, spec: {minAvailable: 1, selector: {matchLabels: {app.kubernetes.io/name: guarded}}}}`)
	without := l.clusterfileWith(t, "cp1 cp2 cp3", movedEdge2)
	file := l.writeClusterfile(t, without)
	require.Equal(t, "--prune", l.plan(t, file).find(t, "remove-node", "edge3").Needs)
	require.Contains(t, l.newOperator(t).yurtadm(t, "apply", "-f", file), "(skipped: needs --prune)")
	l.newOperator(t).requireFailure(t, []string{"apply", "-f", file, "--prune", "--yes", "--drain-timeout", "3s"}, "disruption budget guard", "default/guarded")
	l.awaitPods(t, 1, withAppName("guarded"))

	l.kubectl(t, "delete", "pdb", "guard")
	l.applyAndVerify(t, without, "edge3", "--prune")
	require.Equal(t, "cp1 cp2 cp3 edge1 edge2 token1", l.kubectl(t, "get", "nodes", "-o", "jsonpath={.items[*].metadata.name}"))
	l.requireOriginalState(t, "edge3")
	l.requireNoTrafficLost(t)
}

func (l lifecycleSuite) outdatedFile(t *testing.T) {
	old := l.clusterfileWith(t, "cp1 cp2 cp3", movedEdge2)
	file := l.writeClusterfile(t, old)
	l.newOperator(t).yurtadm(t, "join", "-f", file, "--pool", "three", "--hosts", l.addresses("edge3"))
	// demo-v2.tar adds the example daemon "hello", which answers HTTP requests with its version, 2.
	l.newOperator(t).yurtadm(t, "upgrade", "-f", file, "--pool", "two", "--image", repoPath(t, "dist", "demo-v2.tar"), "--soak", "0")
	out := l.applyAndVerify(t, old, "", "--prune")
	require.Contains(t, out, "host "+l.addresses("edge3")+" is left unchanged")
	require.Equal(t, "2", l.servedVersion(t, "hello", "edge2"))

	exported := l.newOperator(t).yurtadmOutput(t, "config", "export", "-f", file)
	require.Empty(t, l.plan(t, l.writeFile(t, "Exported", exported), "--prune").Changes)
	var unpinned strings.Builder
	for line := range strings.Lines(exported) {
		if !strings.Contains(line, "demo-v2.tar") {
			unpinned.WriteString(line)
		}
	}
	withoutPin := l.writeFile(t, "Exported", unpinned.String())
	l.newOperator(t).yurtadm(t, "apply", "-f", withoutPin)
	l.awaitPods(t, 0, withAppName("hello"))
	// No image in use has the daemon now, so every later plan and status would name it.
	l.newOperator(t).yurtadm(t, "apply", "-f", withoutPin, "--prune", "--yes")

	for _, filter := range [][]string{{"--hosts", ""}, {"--hosts", l.addresses("cp4")}, {"--pool", "thre"}, {"--pool", ""}, {}} {
		l.newOperator(t).requireFailure(t, append([]string{"reset", "--yes", "-f", file}, filter...))
	}
	// A volume that is still mounted keeps its data.
	l.runOn(t, "edge3", "mkdir -p /root/volume /var/lib/kubelet/plugins/disk; echo data >/root/volume/file; mount --bind /root/volume /var/lib/kubelet/plugins/disk")
	l.newOperator(t).yurtadm(t, "reset", "--yes", "-f", file, "--pool", "three")
	require.Equal(t, "data", l.runOn(t, "edge3", "cat /root/volume/file"))
	l.requireOriginalState(t, "edge3")
	l.requireNoTrafficLost(t)
}

func (l lifecycleSuite) withSettings(t *testing.T, controlPlanes string) clusterfileContent {
	changed := l.clusterfileWith(t, controlPlanes, movedEdge2)
	changed.extraYAML = kubeadmSettings
	return changed
}

func (l lifecycleSuite) changeSettings(t *testing.T) {
	bad := l.withSettings(t, "cp1 cp2 cp3")
	bad.extraYAML = "  networking: {podSubnet: 10.200.0.0/16}\n"
	l.newOperator(t).requireFailure(t, []string{"apply", "-f", l.writeClusterfile(t, bad)}, "settings are immutable", "pod subnet  is 10.208.0.0/12, not 10.200.0.0/16")

	bad.extraYAML = "---\nkind: ClusterConfiguration\napiServer: {extraArgs: [{name: no-such-flag, value: x}]}\n"
	apply, untouched := []string{"apply", "-f", l.writeClusterfile(t, bad)}, l.hostStateFingerprint(t, "cp2")
	first := l.newOperator(t).command(t.Context(), repoPath(t, "bin", "yurtadm"), apply...)
	var out strings.Builder
	first.Stdout, first.Stderr = &out, &out
	require.NoError(t, first.Start())
	l.awaitScript(t, "cp1", "grep -q no-such-flag /etc/kubernetes/manifests/kube-apiserver.yaml")
	l.newOperator(t).requireFailure(t, apply, "another run is changing this cluster: root on")
	require.Error(t, first.Wait())
	t.Log(out.String())
	require.Contains(t, out.String(), "unknown flag: --no-such-flag")
	require.Contains(t, out.String(), "was rolled back to its previous configuration")
	require.Equal(t, untouched, l.hostStateFingerprint(t, "cp2"))

	l.applyAndVerify(t, l.withSettings(t, "cp1 cp2 cp3"), "cp1 cp2 cp3")
	for _, controlPlane := range []string{"cp1", "cp2", "cp3"} {
		l.runOn(t, controlPlane, `grep -qz -- --event-ttl=2h /proc/$(pidof kube-apiserver)/cmdline
			curl -sf --cacert /etc/kubernetes/pki/ca.crt --resolve api.shops.example:6443:127.0.0.1 https://api.shops.example:6443/readyz`)
	}
	l.kubectl(t, "wait", "nodes", "--all", "--for=jsonpath={.status.capacity.pods}=77")
	longestAPIOutageSeconds := l.requireNoTrafficLost(t)
	require.LessOrEqual(t, longestAPIOutageSeconds, 5.0)
}

func (l lifecycleSuite) replaceFailed(t *testing.T) {
	cp1 := l.lab.Host("cp1")
	require.NoError(t, errors.Join(cp1.Disconnect(), cp1.PowerOff()))
	next := l.withSettings(t, "cp2 cp3 cp4")
	l.reconnect(t, l.writeClusterfile(t, next))
	require.Contains(t, l.newOperator(t).yurtadmOutput(t, "status", "-f", l.writeClusterfile(t, next)), "Problem: cannot log in to cp1 to check its etcd member")
	l.newOperator(t).requireFailure(t, []string{"apply", "-f", l.writeClusterfile(t, next)}, "cannot add "+l.addresses("cp4"), "quorum", "Nothing was changed")
	l.newOperator(t).requireFailure(t, []string{"apply", "--prune", "--yes", "-f", l.writeClusterfile(t, l.withSettings(t, "cp1 cp2"))}, "cannot remove cp3", "quorum", "Nothing was changed")

	// The first attempt is killed, and leaves an etcd learner.
	l.newOperator(t).killAfterStep(t, stepEnd{id: "add-etcd-learner"}, []string{"apply", "--prune", "--yes", "-f", l.writeClusterfile(t, next)}, func() {})
	// Wait until the cluster lock is released.
	l.awaitScript(t, "cp2", "flock -n /run/yurtadm.lock true")
	l.applyAndVerify(t, next, "cp4", "--prune")
	l.requireEtcd(t, "cp2", "cp3", "cp4")
	l.requireAPIEndpoints(t, "token1", "cp2", "cp3", "cp4")
	l.requireNoTrafficLost(t)
}

func (l lifecycleSuite) reinstall(t *testing.T) {
	require.NoError(t, l.lab.Host("cp2").Reinstall(t.Context()))
	l.reconnect(t, l.writeClusterfile(t, l.withSettings(t, "cp2 cp3 cp4")))
	l.plan(t, l.writeClusterfile(t, l.withSettings(t, "cp2 cp3 cp4"))).find(t, "remove-etcd-member", "cp2")
	l.applyAndVerify(t, l.withSettings(t, "cp2 cp3 cp4"), "cp2")
	l.requireEtcd(t, "cp2", "cp3", "cp4")
	l.requireNoTrafficLost(t)
}

func (l lifecycleSuite) renew(t *testing.T) {
	file, controlPlanes := l.writeClusterfile(t, l.withSettings(t, "cp2 cp3 cp4")), []string{"cp2", "cp3", "cp4"}
	reissue := func(host, validity string) {
		l.runOn(t, host, `echo '{apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration, kubernetesVersion: v1.36.8, certificateValidityPeriod: `+validity+`}' |
			sed 's/^{//; s/}$//; s/, /\n/g' | kubeadm certs renew all --config /dev/stdin`)
	}
	requireFresh := func() {
		require.NotRegexp(t, `expired| \d\d?d\n`, l.newOperator(t).yurtadmOutput(t, "certs", "check", "-f", file))
		require.NotContains(t, l.newOperator(t).yurtadmOutput(t, "status", "-f", file), "Warning")
	}
	for _, controlPlane := range controlPlanes {
		l.runOn(t, controlPlane, "systemctl stop yurt-maintenance") // This service would renew the certificates before the test does.
	}
	reissue("cp3", "480h")
	require.Regexp(t, `Warning: \S+ on `+l.addresses("cp3")+` expires on`, l.newOperator(t).yurtadmOutput(t, "status", "-f", file))
	before := l.defaultNamespacePodIDs(t)
	l.newOperator(t).yurtadm(t, "certs", "renew", "-f", file)
	requireFresh()
	longestAPIOutageSeconds := l.requireNoTrafficLost(t)
	require.LessOrEqual(t, longestAPIOutageSeconds, 5.0)

	for _, controlPlane := range controlPlanes {
		reissue(controlPlane, "1s")
	}
	time.Sleep(2 * time.Second)
	for _, controlPlane := range controlPlanes {
		l.runOn(t, controlPlane, "kill -9 $(pidof etcd kube-apiserver kube-controller-manager kube-scheduler)")
	}
	l.newOperator(t).requireFailure(t, []string{"status", "-f", file})
	require.Contains(t, l.newOperator(t).yurtadmOutput(t, "certs", "check", "-f", file), "expired")
	l.newOperator(t).yurtadm(t, "certs", "renew", "-f", file)
	l.reconnect(t, file)
	requireFresh()
	l.requireTunnel(t, "server") // The pod that startTraffic started.
	require.Equal(t, before, l.defaultNamespacePodIDs(t))
	l.requireNoTrafficLost(t)
}
