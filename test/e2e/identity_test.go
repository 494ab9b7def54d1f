//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// identity is a cluster on which no edit, stale file or lost lock may destroy anything.
type identity struct{ shops }

const (
	etcdDataDir = "/var/etcd-data"
	// secondAddress and freeAddress are no lab host's at first.
	secondAddress, freeAddress = "10.77.0.199", "10.77.0.101"
)

func planes() []string { return []string{"cp1", "cp2", "cp3"} }

func testIdentity(t *testing.T) {
	i := identity{shops{newSite(t, "cp1", "cp2", "cp3", "edge1", "edge2")}}
	i.runIndependently(t, i.create,
		chapter{"an alias or a second IP is an update", i.aliasIsAnUpdate},
		chapter{"an inherited address is refused", i.inheritedAddress},
		chapter{"a blocked drain is undone", i.blockedDrain},
		chapter{"a lost lock stops a drain", i.lostLockStopsDrain},
		chapter{"a lost lock keeps an etcd member", i.lostLockKeepsMember},
		chapter{"a failed stage is repeated", i.failedStage},
		chapter{"a deleted record is restored", i.deletedRecord},
		chapter{"a deleted Node works again", i.deletedNode},
		chapter{"a deleted CRD is restored", i.deletedCRD},
		chapter{"no means no while the API is down", i.declinedWhileAPIDown},
		chapter{"a control plane gets another IP", i.controlPlaneMoves},
		chapter{"another cluster takes the hosts", i.replacedCluster},
	)
}

func (i identity) layout(t *testing.T) layout {
	sshConfig := fmt.Sprintf("Host office\nHostName %s\nHostKeyAlias %[1]s\nHost till\nHostName %s\nHostKeyAlias %[2]s\nHost %s\nHostKeyAlias %s\n",
		i.addresses("cp2"), i.addresses("edge1"), secondAddress, i.addresses("edge2"))
	return layout{
		image: checkout(t, "dist", "edge-v1.36.tar"), planes: "cp1 cp2 cp3", nodes: []string{"edge1 pool: one", "edge2 pool: one"},
		sshConfig: i.write(t, "ssh_config", sshConfig),
		more:      "---\nkind: ClusterConfiguration\netcd: {local: {dataDir: " + etcdDataDir + "}}\n",
	}
}

func (i identity) create(t *testing.T) {
	i.yurtadm(t, "init", "-f", i.file(t, i.layout(t)))
	i.connect(t)
	i.yurtadm(t, "image", "add", shellImage(t, "example.com/web:7", serveVersion))
	i.apply(t, webPod("server", "server", "edge1"))
	i.kubectl(t, "expose", "pod", "server", "--port=80", "--target-port=8080")
	i.awaitPods(t, 1, named("server"))
	i.awaitWell(t)
}

// converge applies a file, after which nothing may be left to do.
func (s shops) converge(t *testing.T, e *exported, flags ...string) {
	t.Helper()
	file := s.save(t, e)
	s.yurtadm(t, append([]string{"apply", "--yes", "-f", file}, flags...)...)
	s.connect(t)
	require.Empty(t, s.plan(t, file, flags...).Changes)
}

type etcdMember struct {
	ID       uint64
	Name     string
	PeerURLs []string
}

// etcdMembers asks the member on a host, whose peer certificate must be valid for the host's address.
func (i identity) etcdMembers(t *testing.T, host string) (members []etcdMember) {
	t.Helper()
	answer := i.on(t, host, "cd /etc/kubernetes/pki/etcd; curl -sSf --http1.1 -m 10 --cacert ca.crt --cert peer.crt --key peer.key https://"+i.addresses(host)+":2380/members")
	require.NoError(t, json.Unmarshal([]byte(answer), &members))
	slices.SortFunc(members, func(a, b etcdMember) int { return strings.Compare(a.Name, b.Name) })
	return members
}

// membership changes if a Node or an etcd member is removed or replaced, or a host is reset.
func (i identity) membership(t *testing.T) []string {
	all := []string{i.kubectl(t, "get", "nodes", "-o", "custom-columns=:.metadata.name,:.metadata.uid"), fmt.Sprint(i.etcdMembers(t, "cp1"))}
	for _, host := range i.lab.Hosts() {
		all = append(all, i.on(t, host.Name, "cat /etc/yurtadm/identity.yaml; systemctl is-active kubelet"))
	}
	return all
}

// requireUpdate checks that a file's plan updates the addresses of some nodes, and removes nothing.
func (s shops) requireUpdate(t *testing.T, e *exported, nodes ...string) {
	t.Helper()
	planned := s.plan(t, s.save(t, e), "--prune")
	for _, node := range nodes {
		planned.find(t, "update-address", node)
	}
	for _, c := range planned.Changes {
		require.NotRegexp(t, `^(remove|drain|reset)-`, c.ID)
	}
}

func (i identity) aliasIsAnUpdate(t *testing.T) {
	i.on(t, "edge2", "ip address add "+secondAddress+"/24 dev eth0")
	members, pods := i.membership(t), lives(i.pods(t))
	nodes := []string{"cp2", "edge1", "edge2"}
	own, other := strings.Split(i.addresses(nodes...), ","), []string{"office", "till", secondAddress}
	rename := func(from, to []string) {
		file := i.export(t)
		for n := range from {
			file.replaceAddress(t, from[n], to[n])
		}
		i.requireUpdate(t, file, nodes...)
		i.converge(t, file, "--prune")
		require.ElementsMatch(t, file.addresses(), i.export(t).addresses())
		require.Equal(t, members, i.membership(t))
		require.Equal(t, pods, lives(i.pods(t)))
	}
	rename(own, other)
	rename(other, own)
	i.on(t, "edge2", "ip address delete "+secondAddress+"/24 dev eth0")
}

func (s *site) setAddress(t *testing.T, host, address string) {
	t.Helper()
	require.NoError(t, s.lab.Host(host).SetAddress(t.Context(), address))
}

func (i identity) inheritedAddress(t *testing.T) {
	members, workloads := i.membership(t), i.workloads(t)
	own, inherited := i.addresses("edge1"), i.addresses("edge2")
	without := i.export(t)
	without.removeHost(t, inherited)

	// The lab's known_hosts follows, so the host key gives no warning.
	i.setAddress(t, "edge2", freeAddress)
	i.setAddress(t, "edge1", inherited)
	i.refused(t, []string{"reset", "--yes", "--hosts", inherited}, "is now node edge1")
	i.refused(t, []string{"apply", "--prune", "--yes", "-f", i.save(t, without)}, "is now node edge1")
	i.setAddress(t, "edge1", own)
	i.setAddress(t, "edge2", inherited)

	require.Equal(t, members, i.membership(t))
	require.Equal(t, workloads, i.workloads(t))
	require.False(t, i.node(t, "edge1").Spec.Unschedulable || i.node(t, "edge2").Spec.Unschedulable, "a node was cordoned")
}

// blockDrain starts the pod "guarded", which a disruption budget keeps on its node until unblock.
func (i identity) blockDrain(t *testing.T, node string) (unblock func()) {
	i.apply(t, `{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: guard}, spec: {minAvailable: 1, selector: {matchLabels: {app.kubernetes.io/name: guarded}}}}`)
	i.apply(t, webPod("guarded", "guarded", node))
	i.awaitPods(t, 1, named("guarded"))
	return func() { i.kubectl(t, "delete", "pod/guarded", "pdb/guard") }
}

// deployment is a Deployment of one pod. podSpec and container are more fields in YAML, each with a comma at its end.
func deployment(name, image, podSpec, container string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s, namespace: default, labels: {app.kubernetes.io/name: %[1]s}}, spec: {
		selector: {matchLabels: {app.kubernetes.io/name: %[1]s}}, template: {metadata: {labels: {app.kubernetes.io/name: %[1]s}},
		spec: {%[3]s terminationGracePeriodSeconds: 1, containers: [{%[4]s name: main, image: %[2]q}]}}}}`, name, image, podSpec, container)
}

// scheduledOn is a field for deployment. Unlike nodeName, it respects cordons and taints.
func scheduledOn(node string) string { return "nodeSelector: {kubernetes.io/hostname: " + node + "}," }

func (i identity) blockedDrain(t *testing.T) {
	i.apply(t, webPod("ownerless", "ownerless", "edge2"))
	i.apply(t, deployment("scratch", "example.com/web:7", scheduledOn("edge2")+"volumes: [{name: data, emptyDir: {}}],", "volumeMounts: [{name: data, mountPath: /data}],"))
	unblock := i.blockDrain(t, "edge2")
	scratch := i.awaitPods(t, 1, named("scratch"))[0]
	members, with, without := i.membership(t), i.export(t), i.export(t)
	without.removeHost(t, i.addresses("edge2"))
	prune := []string{"apply", "--prune", "--yes", "-f", i.save(t, without)}

	planned := i.dryRun(t, prune...)
	planned.find(t, "delete-unmanaged-pod", "default/ownerless")
	planned.find(t, "delete-emptydir-data", "default/"+scratch.Name)
	i.refused(t, append(prune, "--drain-timeout", "3s"), "default/guarded")
	require.True(t, i.node(t, "edge2").Spec.Unschedulable)

	i.plan(t, i.save(t, with)).find(t, "uncordon-node", "edge2")
	i.converge(t, with)
	require.False(t, i.node(t, "edge2").Spec.Unschedulable)
	require.Equal(t, members, i.membership(t))
	i.awaitPods(t, 1, named("scratch"))
	i.kubectl(t, "delete", "deployment/scratch", "pod/ownerless", "--ignore-not-found", "--cascade=foreground")
	unblock()
}

// startPrune starts to remove a node whose drain is blocked, and returns once it is cordoned.
func (i identity) startPrune(t *testing.T, node string) *process {
	without := i.export(t)
	without.removeHost(t, i.addresses(node))
	prune := i.start(t, "apply", "--prune", "--yes", "-f", i.save(t, without))
	prune.await(t, func() error {
		if !i.node(t, node).Spec.Unschedulable {
			return fmt.Errorf("%s is not cordoned", node)
		}
		return nil
	})
	return prune
}

// loseLock leaves the control planes as if the lock's holder had lost its link, and another run had come and gone.
func (i identity) loseLock(t *testing.T) {
	for _, host := range planes() {
		i.on(t, host, `holders=$(find /proc/[0-9]*/fd -lname /run/yurtadm.lock 2>/dev/null | cut -d/ -f3 | sort -u)
			test -n "$holders"
			echo 'ops on elsewhere, process 7, since 2026-01-01T00:00:00Z' >/run/yurtadm.lock
			kill -9 $holders || true`)
	}
}

func requireLostLock(t *testing.T, p *process) {
	t.Helper()
	status, out := p.finish(t, 45*time.Second)
	require.NotZero(t, status)
	require.Regexp(t, `(?s)Error:.*\block`, out)
}

func (i identity) lostLockStopsDrain(t *testing.T) {
	unblock := i.blockDrain(t, "edge2")
	members, with := i.membership(t), i.export(t)
	prune := i.startPrune(t, "edge2")
	// Otherwise it would free the other locks as soon as it has lost the first.
	require.True(t, hold(t, prune.Process))
	i.loseLock(t)
	require.NoError(t, prune.Process.Signal(syscall.SIGCONT))
	requireLostLock(t, prune)
	require.Equal(t, members, i.membership(t))

	unblock()
	i.converge(t, with)
	require.False(t, i.node(t, "edge2").Spec.Unschedulable)
}

func (i identity) lostLockKeepsMember(t *testing.T) {
	unblock := i.blockDrain(t, "cp3")
	members, with := i.membership(t), i.export(t)
	prune := i.startPrune(t, "cp3")

	// When yurtadm goes on, the drain is over and the member's removal is its next action.
	require.True(t, hold(t, prune.Process))
	unblock()
	i.loseLock(t)
	require.NoError(t, prune.Process.Signal(syscall.SIGCONT))
	requireLostLock(t, prune)
	require.Equal(t, members, i.membership(t))

	i.converge(t, with)
	require.False(t, i.node(t, "cp3").Spec.Unschedulable)
}

// keepFloorLabel makes the API servers refuse to take the label "floor" off a Node.
const keepFloorLabel = `
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: floor}, spec: {
 matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]},
 validations: [{expression: "!('floor' in oldObject.metadata.labels) || 'floor' in object.metadata.labels", message: the label floor must stay}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: floor}, spec: {policyName: floor, validationActions: [Deny]}}`

func (i identity) failedStage(t *testing.T) {
	// Each API server takes up a policy in its own time.
	awaitPolicy := func(condition string) {
		for _, host := range planes() {
			i.until(t, host, fmt.Sprintf("%s%s--server https://%s:6443 label node cp1 floor- --dry-run=server", condition, adminKubectl, i.addresses(host)))
		}
	}
	labelled := i.export(t)
	labelled.entryOf(t, i.addresses("cp1")).Labels = map[string]string{"floor": "1"}
	i.converge(t, labelled)
	require.Contains(t, i.node(t, "cp1").Labels, "floor")
	i.apply(t, keepFloorLabel)
	awaitPolicy("! ")

	// Only the stored spec tells that the label is yurtadm's to remove, so a stage that is recorded too early is never repeated.
	plain := i.export(t)
	plain.entryOf(t, i.addresses("cp1")).Labels = nil
	i.refused(t, []string{"apply", "-f", i.save(t, plain)}, "the label floor must stay")

	i.kubectl(t, "delete", "validatingadmissionpolicybinding/floor", "validatingadmissionpolicy/floor")
	awaitPolicy("")
	i.converge(t, plain)
	for _, node := range planes() {
		require.NotContains(t, i.node(t, node).Labels, "floor", node)
	}
}

func (i identity) deletedRecord(t *testing.T) {
	members, pods, before := i.membership(t), lives(i.pods(t)), i.export(t)
	i.kubectl(t, "-n", "kube-system", "delete", "secret", "yurtadm-cluster")
	// An operator with an empty home folder has no copy, so it must come from the control planes.
	i.stranger(t).yurtadm(t, "apply", "-f", i.save(t, before))

	i.kubectl(t, "-n", "kube-system", "get", "secret", "yurtadm-cluster")
	after := i.export(t)
	require.Equal(t, before.addresses(), after.addresses())
	require.Equal(t, before.documents, after.documents)
	require.Empty(t, i.plan(t, i.save(t, after), "--prune").Changes)
	require.Equal(t, members, i.membership(t))
	require.Equal(t, pods, lives(i.pods(t)))
}

// requireNetwork checks that a new pod on a node reaches the pod "server", also by name.
func (i identity) requireNetwork(t *testing.T, node string) {
	t.Helper()
	i.apply(t, webPod("client", "client", node))
	i.awaitPods(t, 1, named("client"))
	i.until(t, node, inPod("client", "timeout 5 wget -qO- http://server.default.svc.cluster.local"))
	i.requireTunnel(t, "client")
	i.kubectl(t, "delete", "pod", "client")
}

func (i identity) deletedNode(t *testing.T) {
	i.apply(t, deployment("resident", "example.com/web:7", scheduledOn("edge2"), ""))
	i.awaitPods(t, 1, named("resident"))
	file := i.export(t)
	i.kubectl(t, "delete", "node", "edge2")
	i.converge(t, file)

	require.Equal(t, "one", i.node(t, "edge2").Labels["apps.openyurt.io/nodepool"])
	podCIDR, err := netip.ParsePrefix(i.node(t, "edge2").Spec.PodCIDR)
	require.NoError(t, err)
	eventually(t, 2*time.Minute, func() error {
		for _, pod := range i.pods(t, onNode("edge2")) {
			if ip, _ := netip.ParseAddr(pod.Status.PodIP); !pod.Spec.HostNetwork && !podCIDR.Contains(ip) {
				return fmt.Errorf("pod %s has the address %q, outside %s", pod.Name, pod.Status.PodIP, podCIDR)
			}
		}
		return nil
	})
	i.until(t, "edge1", "curl -sSf -m 2 http://"+i.awaitPods(t, 1, named("resident"))[0].Status.PodIP+":8080/")
	i.requireNetwork(t, "edge2")
	i.kubectl(t, "delete", "deployment", "resident", "--cascade=foreground")
}

func (i identity) deletedCRD(t *testing.T) {
	const listDaemons = "jsonpath={.items[*].metadata.name}"
	file, workloads := i.export(t), i.workloads(t)
	daemons := i.kubectl(t, "get", "uniteddaemonsets", "-A", "-o", listDaemons)
	i.kubectl(t, "delete", "crd", "uniteddaemonsets.apps.yurtadm.io", "--timeout=2m")
	i.converge(t, file)

	require.Equal(t, daemons, i.kubectl(t, "get", "uniteddaemonsets", "-A", "-o", listDaemons))
	i.kubectl(t, "wait", "uniteddaemonsets", "-A", "--all", "--for=condition=Ready", "--timeout=3m")
	i.requireNetwork(t, "edge2")
	require.Equal(t, workloads, i.workloads(t))
}

func (i identity) declinedWhileAPIDown(t *testing.T) {
	file := i.export(t)
	hosts := func() (all []string) {
		for _, host := range planes() {
			all = append(all, i.fingerprint(t, host))
		}
		return all
	}
	for _, host := range planes() {
		i.on(t, host, "rm /etc/kubernetes/manifests/kube-apiserver.yaml")
	}
	for _, host := range planes() {
		i.until(t, host, "! pidof kube-apiserver || { kill -9 $(pidof kube-apiserver); false; }")
	}
	before := hosts()

	apply, keyboard := i.startOnTerminal(t, "apply", "-f", i.save(t, file))
	apply.awaitOutput(t, "[y/N]")
	_, err := keyboard.WriteString("n\n")
	require.NoError(t, err)
	status, out := apply.finish(t, time.Minute)
	require.Equal(t, 1, status)
	require.Contains(t, out, "Nothing was changed")
	require.Equal(t, before, hosts())

	i.converge(t, file)
}

func (i identity) controlPlaneMoves(t *testing.T) {
	file, workloads, old := i.export(t), i.workloads(t), i.addresses("cp3")
	i.setAddress(t, "cp3", freeAddress)
	file.replaceAddress(t, old, freeAddress)
	i.plan(t, i.save(t, file), "--prune").find(t, "update-address", "cp3")
	i.converge(t, file, "--prune")

	for _, host := range []string{"cp1", "cp3"} {
		members := i.etcdMembers(t, host)
		require.Len(t, members, 3)
		require.Equal(t, []string{"https://" + freeAddress + ":2380"}, members[2].PeerURLs, "%+v", members)
	}
	i.on(t, "edge1", "curl -sSf -m 10 --cacert /etc/kubernetes/pki/ca.crt https://"+freeAddress+":6443/readyz")
	i.kubectl(t, "wait", "node/cp3", "--for=jsonpath={.status.addresses[0].address}="+freeAddress)
	i.until(t, "edge1", fmt.Sprintf("grep -qF %s:6443 /etc/yurtadm/node.yaml && ! grep -qF %s:6443 /etc/yurtadm/node.yaml", freeAddress, old))
	eventually(t, time.Minute, func() error {
		return i.status(t).healthy(map[string]string{"cp1": "", "cp2": "", "cp3": "", "edge1": "one", "edge2": "one"})
	})
	require.Equal(t, workloads, i.workloads(t))
	i.requireNetwork(t, "cp3")
}

// replacedCluster ends the cluster "shops", and makes the cluster "masts" on its first host.
func (i identity) replacedCluster(t *testing.T) {
	stale, staleFile := i.stranger(t), i.save(t, i.export(t))
	i.run(t, "", "cp", "-a", filepath.Join(i.home, ".yurtadm"), stale.home)
	i.on(t, "cp1", "cp -a "+etcdDataDir+" /root/leftover || test -d /root/leftover/member")
	i.yurtadm(t, "reset", "--all", "--yes")
	i.kubeconfig = ""
	next := i.layout(t)
	next.name, next.planes, next.nodes = "masts", "cp1", nil
	file := i.file(t, next)

	t.Run("reset removes etcd's dataDir", func(t *testing.T) {
		for _, host := range planes() {
			require.Empty(t, i.on(t, host, "ls -A "+etcdDataDir+" 2>/dev/null || true"), host)
			i.requireClean(t, host)
		}
	})
	t.Run("preflight refuses a leftover dataDir", func(t *testing.T) {
		i.on(t, "cp1", fmt.Sprintf("rm -rf %s; mv /root/leftover %[1]s", etcdDataDir))
		i.refused(t, []string{"preflight", "-f", file}, etcdDataDir)
		i.refused(t, []string{"init", "-f", file}, etcdDataDir, "Nothing was changed")
		i.on(t, "cp1", "test ! -e /etc/yurtadm")
	})
	i.on(t, "cp1", "rm -rf "+etcdDataDir)
	i.yurtadm(t, "init", "-f", file)
	i.connect(t)

	t.Run("a stale home folder or file is refused", func(t *testing.T) {
		before := i.fingerprint(t, "cp1")
		for _, args := range [][]string{{"reset", "--all", "--yes"}, {"reset", "--all", "--yes", "-f", staleFile}, {"apply", "--prune", "--yes", "-f", staleFile}} {
			stale.refused(t, args, "belongs to cluster masts", "shops", "Nothing was changed")
		}
		require.Equal(t, before, i.fingerprint(t, "cp1"))
		i.requireClean(t, "edge1")
	})
}
