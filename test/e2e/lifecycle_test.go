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

const settings = `---
kind: ClusterConfiguration
apiServer: {certSANs: [api.shops.example], extraArgs: [{name: event-ttl, value: 2h}]}
---
kind: KubeletConfiguration
maxPods: 77
`

type lifecycle struct{ shops }

func testLifecycle(t *testing.T) {
	l := lifecycle{shops{newSite(t, "cp1", "cp2", "cp3", "cp4", "edge1", "edge2", "edge3", "token1")}}
	tell(t,
		chapter{"apply creates the cluster", l.create},
		chapter{"one control plane grows to three", l.grow},
		chapter{"drift is mended", l.drift},
		chapter{"nodes come and move", l.addAndMove},
		chapter{"a node leaves as its budget allows", l.removeNode},
		chapter{"an old file undoes no join and no upgrade", l.oldFile},
		chapter{"settings roll out, and bad ones are taken back", l.changeSettings},
		chapter{"a dead control plane is replaced", l.replaceDead},
		chapter{"a reinstalled control plane comes back", l.reinstall},
		chapter{"certificates are renewed, also too late", l.renew},
	)
}

func (l lifecycle) layout(t *testing.T, planes string, nodes ...string) layout {
	return layout{image: checkout(t, "dist", "edge-v1.36.tar"), planes: planes, nodes: append([]string{"edge1 pool: one"}, nodes...)}
}

func (l lifecycle) create(t *testing.T) {
	l.noteState(t, "edge3")
	file := l.file(t, l.layout(t, "cp1", "edge2 pool: one, labels: {floor: '1'}"))
	require.Len(t, l.plan(t, file).Changes, 4)
	l.on(t, "cp1", "test ! -e /etc/yurtadm")
	l.stranger(t).yurtadm(t, "apply", "-f", file, "--yes")
	l.reconnect(t, file)
	require.Empty(t, l.plan(t, file).Changes)
	l.joinByToken(t, file, "token1")
	l.startTraffic(t, file, "token1")
}

func (l lifecycle) requireWayIn(t *testing.T, node string, planes ...string) {
	var want []string
	for _, plane := range planes {
		want = append(want, l.addresses(plane)+":6443")
	}
	l.until(t, node, fmt.Sprintf(`[ "$(sed -n 's/^- //p' /etc/yurtadm/node.yaml | xargs)" = %q ]`, strings.Join(want, " ")))
}

func (l lifecycle) grow(t *testing.T) {
	edge2 := l.lab.Host("edge2")
	require.NoError(t, edge2.Disconnect())
	require.Contains(t, l.change(t, l.layout(t, "cp1 cp2 cp3", "edge2 pool: one, labels: {floor: '1'}"), "cp1 cp2 cp3"), edge2.Address+" is skipped")
	require.NoError(t, edge2.Reconnect())
	for _, node := range []string{"edge1", "edge2", "token1"} {
		l.requireWayIn(t, node, "cp1", "cp2", "cp3")
	}
	l.awaitNode(t, "edge2", corev1.ConditionTrue)
	l.requireEtcd(t, "cp1", "cp2", "cp3")
	l.requireTraffic(t)
}

func (s shops) requireEtcd(t *testing.T, want ...string) {
	var voters []string
	for _, member := range s.stranger(t).status(t, "-f", s.home+"/Clusterfile").Etcd {
		require.True(t, member.Voting && member.Healthy, "%+v", member)
		voters = append(voters, member.Name)
	}
	require.Equal(t, want, voters)
}

func (l lifecycle) drift(t *testing.T) {
	l.on(t, "edge2", `rm "$(readlink -f /usr/local/bin/runc)" /usr/local/bin/ctr
		sed -i 's|bin/containerd$|& --log-level=debug|' /etc/systemd/system/containerd.service; systemctl daemon-reload; systemctl restart containerd`)
	l.on(t, "cp2", "systemctl stop konnectivity-server; rm /etc/kubernetes/manifests/kube-scheduler.yaml")
	l.change(t, l.layout(t, "cp1 cp2 cp3", "edge2 pool: one, labels: {floor: '1'}"), "cp2 edge2")
	l.on(t, "edge2", "runc --version; ctr version; ! grep -q debug /proc/$(systemctl show -p MainPID --value containerd)/cmdline")
	l.on(t, "cp2", "systemctl is-active konnectivity-server; curl -skf https://127.0.0.1:10259/healthz")
	l.requireTraffic(t)
}

const movedEdge2 = "edge2 pool: two, labels: {till: 'yes'}, taints: ['shop=a:PreferNoSchedule']"

func (l lifecycle) addAndMove(t *testing.T) {
	l.kubectl(t, "label", "node", "edge2", "theirs=kept", "--overwrite")
	l.change(t, l.layout(t, "cp1 cp2 cp3", movedEdge2, "edge3 pool: two"), "edge2 edge3")
	edge2 := l.node(t, "edge2")
	require.Subset(t, edge2.Labels, map[string]string{"apps.openyurt.io/nodepool": "two", "till": "yes", "theirs": "kept"})
	require.NotContains(t, edge2.Labels, "floor")
	require.Equal(t, []corev1.Taint{{Key: "shop", Value: "a", Effect: corev1.TaintEffectPreferNoSchedule}}, edge2.Spec.Taints)
	l.awaitNode(t, "edge3", corev1.ConditionTrue)
	l.requireTraffic(t)
}

func (l lifecycle) removeNode(t *testing.T) {
	l.runPod(t, "guarded", "edge3")
	l.apply(t, `{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: guard}, spec: {minAvailable: 1, selector: {matchLabels: {app.kubernetes.io/name: guarded}}}}`)
	without := l.layout(t, "cp1 cp2 cp3", movedEdge2)
	file := l.file(t, without)
	require.Equal(t, "--prune", l.plan(t, file).find(t, "remove-node", "edge3").Needs)
	require.Contains(t, l.stranger(t).yurtadm(t, "apply", "-f", file), "(skipped: needs --prune)")
	l.stranger(t).refused(t, []string{"apply", "-f", file, "--prune", "--yes", "--drain-timeout", "3s"}, "disruption budget guard", "default/guarded")
	l.awaitPods(t, 1, named("guarded"))

	l.kubectl(t, "delete", "pdb", "guard")
	l.change(t, without, "edge3", "--prune")
	require.Equal(t, "cp1 cp2 cp3 edge1 edge2 token1", l.kubectl(t, "get", "nodes", "-o", "jsonpath={.items[*].metadata.name}"))
	l.requireAsBefore(t, "edge3")
	l.requireTraffic(t)
}

func (l lifecycle) oldFile(t *testing.T) {
	old := l.layout(t, "cp1 cp2 cp3", movedEdge2)
	file := l.file(t, old)
	l.stranger(t).yurtadm(t, "join", "-f", file, "--pool", "three", "--hosts", l.addresses("edge3"))
	l.stranger(t).yurtadm(t, "upgrade", "-f", file, "--pool", "two", "--image", checkout(t, "dist", "demo-v2.tar"), "--soak", "0")
	out := l.change(t, old, "", "--prune")
	require.Contains(t, out, "host "+l.addresses("edge3")+" is left unchanged")
	require.Equal(t, "2", l.answer(t, "hello", "edge2"))

	exported := l.stranger(t).read(t, "config", "export", "-f", file)
	require.Empty(t, l.plan(t, l.write(t, "Exported", exported), "--prune").Changes)
	var unpinned strings.Builder
	for line := range strings.Lines(exported) {
		if !strings.Contains(line, "demo-v2.tar") {
			unpinned.WriteString(line)
		}
	}
	l.stranger(t).yurtadm(t, "apply", "-f", l.write(t, "Exported", unpinned.String()))
	l.awaitPods(t, 0, named("hello"))

	for _, filter := range [][]string{{"--hosts", ""}, {"--hosts", l.addresses("cp4")}, {"--pool", "thre"}, {"--pool", ""}, {}} {
		l.stranger(t).refused(t, append([]string{"reset", "--yes", "-f", file}, filter...))
	}
	// A volume that is still mounted keeps its data.
	l.on(t, "edge3", "mkdir -p /root/volume /var/lib/kubelet/plugins/disk; echo data >/root/volume/file; mount --bind /root/volume /var/lib/kubelet/plugins/disk")
	l.stranger(t).yurtadm(t, "reset", "--yes", "-f", file, "--pool", "three")
	require.Equal(t, "data", l.on(t, "edge3", "cat /root/volume/file"))
	l.requireAsBefore(t, "edge3")
	l.requireTraffic(t)
}

func (l lifecycle) withSettings(t *testing.T, planes string) layout {
	changed := l.layout(t, planes, movedEdge2)
	changed.more = settings
	return changed
}

func (l lifecycle) changeSettings(t *testing.T) {
	bad := l.withSettings(t, "cp1 cp2 cp3")
	bad.more = "  networking: {podSubnet: 10.200.0.0/16}\n"
	l.stranger(t).refused(t, []string{"apply", "-f", l.file(t, bad)}, "settings are immutable", "pod range  is 10.208.0.0/12, not 10.200.0.0/16")

	bad.more = "---\nkind: ClusterConfiguration\napiServer: {extraArgs: [{name: no-such-flag, value: x}]}\n"
	apply, untouched := []string{"apply", "-f", l.file(t, bad)}, l.fingerprint(t, "cp2")
	first := l.stranger(t).command(t.Context(), checkout(t, "bin", "yurtadm"), apply...)
	var out strings.Builder
	first.Stdout, first.Stderr = &out, &out
	require.NoError(t, first.Start())
	l.until(t, "cp1", "grep -q no-such-flag /etc/kubernetes/manifests/kube-apiserver.yaml")
	l.stranger(t).refused(t, apply, "another run is changing this cluster: root on")
	require.Error(t, first.Wait())
	t.Log(out.String())
	require.Contains(t, out.String(), "unknown flag: --no-such-flag")
	require.Contains(t, out.String(), "was rolled back to its previous configuration")
	require.Equal(t, untouched, l.fingerprint(t, "cp2"))

	l.change(t, l.withSettings(t, "cp1 cp2 cp3"), "cp1 cp2 cp3")
	for _, plane := range []string{"cp1", "cp2", "cp3"} {
		l.on(t, plane, `grep -qz -- --event-ttl=2h /proc/$(pidof kube-apiserver)/cmdline
			curl -sf --cacert /etc/kubernetes/pki/ca.crt --resolve api.shops.example:6443:127.0.0.1 https://api.shops.example:6443/readyz`)
	}
	l.kubectl(t, "wait", "nodes", "--all", "--for=jsonpath={.status.capacity.pods}=77")
	require.LessOrEqual(t, l.requireTraffic(t), 5.0)
}

func (l lifecycle) replaceDead(t *testing.T) {
	cp1 := l.lab.Host("cp1")
	require.NoError(t, errors.Join(cp1.Disconnect(), cp1.PowerOff()))
	next := l.withSettings(t, "cp2 cp3 cp4")
	l.reconnect(t, l.file(t, next))
	require.Contains(t, l.stranger(t).read(t, "status", "-f", l.file(t, next)), "Problem: cannot log in to cp1 to check its etcd member")
	l.stranger(t).refused(t, []string{"apply", "-f", l.file(t, next)}, "cannot add "+l.addresses("cp4"), "quorum", "Nothing was changed")
	l.stranger(t).refused(t, []string{"apply", "--prune", "--yes", "-f", l.file(t, l.withSettings(t, "cp1 cp2"))}, "cannot remove cp3", "quorum", "Nothing was changed")

	// The first try dies and leaves a learner.
	l.stranger(t).killWhen(t, stepEnd{id: "add-etcd-learner"}, []string{"apply", "--prune", "--yes", "-f", l.file(t, next)}, func() {})
	l.until(t, "cp2", "flock -n /run/yurtadm.lock true")
	l.change(t, next, "cp4", "--prune")
	l.requireEtcd(t, "cp2", "cp3", "cp4")
	l.requireWayIn(t, "token1", "cp2", "cp3", "cp4")
	l.requireTraffic(t)
}

func (l lifecycle) reinstall(t *testing.T) {
	require.NoError(t, l.lab.Host("cp2").Reinstall(t.Context()))
	l.reconnect(t, l.file(t, l.withSettings(t, "cp2 cp3 cp4")))
	l.plan(t, l.file(t, l.withSettings(t, "cp2 cp3 cp4"))).find(t, "remove-etcd-member", "cp2")
	l.change(t, l.withSettings(t, "cp2 cp3 cp4"), "cp2")
	l.requireEtcd(t, "cp2", "cp3", "cp4")
	l.requireTraffic(t)
}

func (l lifecycle) renew(t *testing.T) {
	file, planes := l.file(t, l.withSettings(t, "cp2 cp3 cp4")), []string{"cp2", "cp3", "cp4"}
	reissue := func(host, life string) {
		l.on(t, host, `echo '{apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration, kubernetesVersion: v1.36.8, certificateValidityPeriod: `+life+`}' |
			sed 's/^{//; s/}$//; s/, /\n/g' | kubeadm certs renew all --config /dev/stdin`)
	}
	requireFresh := func() {
		require.NotRegexp(t, `expired| \d\d?d\n`, l.stranger(t).read(t, "certs", "check", "-f", file))
		require.NotContains(t, l.stranger(t).read(t, "status", "-f", file), "Warning")
	}
	for _, plane := range planes {
		l.on(t, plane, "systemctl stop yurt-maintenance") // It would renew them first.
	}
	reissue("cp3", "480h")
	require.Regexp(t, `Warning: \S+ on `+l.addresses("cp3")+` expires on`, l.stranger(t).read(t, "status", "-f", file))
	before := l.workloads(t)
	l.stranger(t).yurtadm(t, "certs", "renew", "-f", file)
	requireFresh()
	require.LessOrEqual(t, l.requireTraffic(t), 5.0)

	for _, plane := range planes {
		reissue(plane, "1s")
	}
	time.Sleep(2 * time.Second)
	for _, plane := range planes {
		l.on(t, plane, "kill -9 $(pidof etcd kube-apiserver kube-controller-manager kube-scheduler)")
	}
	l.stranger(t).refused(t, []string{"status", "-f", file})
	require.Contains(t, l.stranger(t).read(t, "certs", "check", "-f", file), "expired")
	l.stranger(t).yurtadm(t, "certs", "renew", "-f", file)
	l.reconnect(t, file)
	requireFresh()
	l.requireTunnel(t, "server")
	require.Equal(t, before, l.workloads(t))
	l.requireTraffic(t)
}
