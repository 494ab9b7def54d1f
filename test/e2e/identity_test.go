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

// identitySuite checks that yurtadm recognizes its hosts and its cluster, so that no edit, outdated Clusterfile
// or lost cluster lock destroys anything.
type identitySuite struct{ clusterfileSetup }

const (
	etcdDataDir = "/var/etcd-data"
	// secondAddress and freeAddress are initially not assigned to any lab host.
	secondAddress, freeAddress = "10.77.0.199", "10.77.0.101"
)

func controlPlanes() []string { return []string{"cp1", "cp2", "cp3"} }

func testIdentity(t *testing.T) {
	i := identitySuite{clusterfileSetup{newTestSetup(t, "cp1", "cp2", "cp3", "edge1", "edge2")}}
	i.runIndependently(t, i.create,
		subtest{"an alias or a second IP is an update", i.aliasIsAnUpdate},
		subtest{"an address reused by another node is rejected", i.reusedAddress},
		subtest{"a node is uncordoned after a blocked drain", i.blockedDrain},
		subtest{"a lost lock stops a drain", i.lostLockStopsDrain},
		subtest{"a lost lock keeps an etcd member", i.lostLockKeepsMember},
		subtest{"a failed stage is retried", i.failedStage},
		subtest{"a deleted record is restored", i.deletedRecord},
		subtest{"a deleted Node works again", i.deletedNode},
		subtest{"a deleted CRD is restored", i.deletedCRD},
		subtest{"a declined prompt changes nothing while the API is down", i.declinedWhileAPIDown},
		subtest{"a control plane gets another IP", i.controlPlaneChangesIP},
		subtest{"another cluster reuses the hosts", i.replacedCluster},
	)
}

func (i identitySuite) baseClusterfile(t *testing.T) clusterfileContent {
	sshConfig := fmt.Sprintf("Host office\nHostName %s\nHostKeyAlias %[1]s\nHost till\nHostName %s\nHostKeyAlias %[2]s\nHost %s\nHostKeyAlias %s\n",
		i.addresses("cp2"), i.addresses("edge1"), secondAddress, i.addresses("edge2"))
	return clusterfileContent{
		image: repoPath(t, "dist", "edge-v1.36.tar"), controlPlanes: "cp1 cp2 cp3", nodes: []string{"edge1 pool: one", "edge2 pool: one"},
		sshConfig: i.writeFile(t, "ssh_config", sshConfig),
		extraYAML: "---\nkind: ClusterConfiguration\netcd: {local: {dataDir: " + etcdDataDir + "}}\n",
	}
}

func (i identitySuite) create(t *testing.T) {
	i.yurtadm(t, "init", "-f", i.writeClusterfile(t, i.baseClusterfile(t)))
	i.connect(t)
	i.yurtadm(t, "image", "add", writeShellImage(t, "example.com/web:7", serveVersionScript))
	i.kubectlApply(t, webPodYAML("server", "server", "edge1"))
	i.kubectl(t, "expose", "pod", "server", "--port=80", "--target-port=8080")
	i.awaitPods(t, 1, withAppName("server"))
	i.awaitHealthy(t)
}

// applyAndRequireEmptyPlan applies a file, after which nothing may be left to do.
func (s clusterfileSetup) applyAndRequireEmptyPlan(t *testing.T, e *exportedClusterfile, flags ...string) {
	t.Helper()
	file := s.saveClusterfile(t, e)
	s.yurtadm(t, append([]string{"apply", "--yes", "-f", file}, flags...)...)
	s.connect(t)
	require.Empty(t, s.plan(t, file, flags...).Changes)
}

type etcdMember struct {
	ID       uint64
	Name     string
	PeerURLs []string
}

// etcdMembers gets the member list from etcd on a host, whose peer certificate must be valid for the host's address.
func (i identitySuite) etcdMembers(t *testing.T, host string) (members []etcdMember) {
	t.Helper()
	response := i.runOn(t, host, "cd /etc/kubernetes/pki/etcd; curl -sSf --http1.1 -m 10 --cacert ca.crt --cert peer.crt --key peer.key https://"+i.addresses(host)+":2380/members")
	require.NoError(t, json.Unmarshal([]byte(response), &members))
	slices.SortFunc(members, func(a, b etcdMember) int { return strings.Compare(a.Name, b.Name) })
	return members
}

// membership returns a value that changes if a Node or an etcd member is removed or replaced, or a host is reset.
func (i identitySuite) membership(t *testing.T) []string {
	all := []string{i.kubectl(t, "get", "nodes", "-o", "custom-columns=:.metadata.name,:.metadata.uid"), fmt.Sprint(i.etcdMembers(t, "cp1"))}
	for _, host := range i.lab.Hosts() {
		all = append(all, i.runOn(t, host.Name, "cat /etc/yurtadm/identity.yaml; systemctl is-active kubelet"))
	}
	return all
}

// requireAddressUpdate checks that a file's plan updates the addresses of some nodes, and removes nothing.
func (s clusterfileSetup) requireAddressUpdate(t *testing.T, e *exportedClusterfile, nodes ...string) {
	t.Helper()
	planned := s.plan(t, s.saveClusterfile(t, e), "--prune")
	for _, node := range nodes {
		planned.find(t, "update-address", node)
	}
	for _, c := range planned.Changes {
		require.NotRegexp(t, `^(remove|drain|reset)-`, c.ID)
	}
}

func (i identitySuite) aliasIsAnUpdate(t *testing.T) {
	i.runOn(t, "edge2", "ip address add "+secondAddress+"/24 dev eth0")
	members, pods := i.membership(t), podAndContainerIDs(i.pods(t))
	nodes := []string{"cp2", "edge1", "edge2"}
	original, aliases := strings.Split(i.addresses(nodes...), ","), []string{"office", "till", secondAddress}
	rename := func(from, to []string) {
		file := i.export(t)
		for n := range from {
			file.replaceAddress(t, from[n], to[n])
		}
		i.requireAddressUpdate(t, file, nodes...)
		i.applyAndRequireEmptyPlan(t, file, "--prune")
		require.ElementsMatch(t, file.addresses(), i.export(t).addresses())
		require.Equal(t, members, i.membership(t))
		require.Equal(t, pods, podAndContainerIDs(i.pods(t)))
	}
	rename(original, aliases)
	rename(aliases, original)
	i.runOn(t, "edge2", "ip address delete "+secondAddress+"/24 dev eth0")
}

func (s *testSetup) setAddress(t *testing.T, host, address string) {
	t.Helper()
	require.NoError(t, s.lab.Host(host).SetAddress(t.Context(), address))
}

func (i identitySuite) reusedAddress(t *testing.T) {
	members, workloads := i.membership(t), i.defaultNamespacePodIDs(t)
	original, reused := i.addresses("edge1"), i.addresses("edge2")
	without := i.export(t)
	without.removeHost(t, reused)

	// The lab also updates known_hosts, so there is no host key mismatch.
	i.setAddress(t, "edge2", freeAddress)
	i.setAddress(t, "edge1", reused)
	i.requireFailure(t, []string{"reset", "--yes", "--hosts", reused}, "is now node edge1")
	i.requireFailure(t, []string{"apply", "--prune", "--yes", "-f", i.saveClusterfile(t, without)}, "is now node edge1")
	i.setAddress(t, "edge1", original)
	i.setAddress(t, "edge2", reused)

	require.Equal(t, members, i.membership(t))
	require.Equal(t, workloads, i.defaultNamespacePodIDs(t))
	require.False(t, i.node(t, "edge1").Spec.Unschedulable || i.node(t, "edge2").Spec.Unschedulable, "a node was cordoned")
}

// blockDrain starts the pod "guarded", which a disruption budget keeps on its node until unblock is called.
func (i identitySuite) blockDrain(t *testing.T, node string) (unblock func()) {
	i.kubectlApply(t, `{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: guard}, spec: {minAvailable: 1, selector: {matchLabels: {app.kubernetes.io/name: guarded}}}}`)
	i.kubectlApply(t, webPodYAML("guarded", "guarded", node))
	i.awaitPods(t, 1, withAppName("guarded"))
	return func() { i.kubectl(t, "delete", "pod/guarded", "pdb/guard") }
}

// deploymentYAML is a Deployment of one pod. podSpec and container are more fields in YAML, each with a comma at its end.
func deploymentYAML(name, image, podSpec, container string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s, namespace: default, labels: {app.kubernetes.io/name: %[1]s}}, spec: {
		selector: {matchLabels: {app.kubernetes.io/name: %[1]s}}, template: {metadata: {labels: {app.kubernetes.io/name: %[1]s}},
		spec: {%[3]s terminationGracePeriodSeconds: 1, containers: [{%[4]s name: main, image: %[2]q}]}}}}`, name, image, podSpec, container)
}

// nodeSelectorFor returns a podSpec field for deploymentYAML. Unlike nodeName, it respects cordons and taints.
func nodeSelectorFor(node string) string {
	return "nodeSelector: {kubernetes.io/hostname: " + node + "},"
}

func (i identitySuite) blockedDrain(t *testing.T) {
	i.kubectlApply(t, webPodYAML("ownerless", "ownerless", "edge2"))
	i.kubectlApply(t, deploymentYAML("scratch", "example.com/web:7", nodeSelectorFor("edge2")+"volumes: [{name: data, emptyDir: {}}],", "volumeMounts: [{name: data, mountPath: /data}],"))
	unblock := i.blockDrain(t, "edge2")
	scratch := i.awaitPods(t, 1, withAppName("scratch"))[0]
	members, with, without := i.membership(t), i.export(t), i.export(t)
	without.removeHost(t, i.addresses("edge2"))
	prune := []string{"apply", "--prune", "--yes", "-f", i.saveClusterfile(t, without)}

	planned := i.dryRun(t, prune...)
	planned.find(t, "delete-unmanaged-pod", "default/ownerless")
	planned.find(t, "delete-emptydir-data", "default/"+scratch.Name)
	i.requireFailure(t, append(prune, "--drain-timeout", "3s"), "default/guarded")
	require.True(t, i.node(t, "edge2").Spec.Unschedulable)

	i.plan(t, i.saveClusterfile(t, with)).find(t, "uncordon-node", "edge2")
	i.applyAndRequireEmptyPlan(t, with)
	require.False(t, i.node(t, "edge2").Spec.Unschedulable)
	require.Equal(t, members, i.membership(t))
	i.awaitPods(t, 1, withAppName("scratch"))
	i.kubectl(t, "delete", "deployment/scratch", "pod/ownerless", "--ignore-not-found", "--cascade=foreground")
	unblock()
}

// startPrune starts to remove a node whose drain is blocked, and returns once it is cordoned.
func (i identitySuite) startPrune(t *testing.T, node string) *process {
	without := i.export(t)
	without.removeHost(t, i.addresses(node))
	prune := i.start(t, "apply", "--prune", "--yes", "-f", i.saveClusterfile(t, without))
	prune.await(t, func() error {
		if !i.node(t, node).Spec.Unschedulable {
			return fmt.Errorf("%s is not cordoned", node)
		}
		return nil
	})
	return prune
}

// loseLock simulates that the run with the lock was disconnected, and that another run took and released the lock.
func (i identitySuite) loseLock(t *testing.T) {
	for _, host := range controlPlanes() {
		i.runOn(t, host, `holders=$(find /proc/[0-9]*/fd -lname /run/yurtadm.lock 2>/dev/null | cut -d/ -f3 | sort -u)
			test -n "$holders"
			echo 'ops on elsewhere, process 7, since 2026-01-01T00:00:00Z' >/run/yurtadm.lock
			kill -9 $holders || true`)
	}
}

func requireLostLock(t *testing.T, p *process) {
	t.Helper()
	status, out := p.awaitExit(t, 45*time.Second)
	require.NotZero(t, status)
	require.Regexp(t, `(?s)Error:.*\block`, out)
}

func (i identitySuite) lostLockStopsDrain(t *testing.T) {
	unblock := i.blockDrain(t, "edge2")
	members, with := i.membership(t), i.export(t)
	prune := i.startPrune(t, "edge2")
	// Suspend yurtadm, or it would release its locks on the other control planes as soon as it has lost the first.
	require.True(t, suspend(t, prune.Process))
	i.loseLock(t)
	require.NoError(t, prune.Process.Signal(syscall.SIGCONT))
	requireLostLock(t, prune)
	require.Equal(t, members, i.membership(t))

	unblock()
	i.applyAndRequireEmptyPlan(t, with)
	require.False(t, i.node(t, "edge2").Spec.Unschedulable)
}

func (i identitySuite) lostLockKeepsMember(t *testing.T) {
	unblock := i.blockDrain(t, "cp3")
	members, with := i.membership(t), i.export(t)
	prune := i.startPrune(t, "cp3")

	// When yurtadm continues, the drain is complete and the member's removal is its next action.
	require.True(t, suspend(t, prune.Process))
	unblock()
	i.loseLock(t)
	require.NoError(t, prune.Process.Signal(syscall.SIGCONT))
	requireLostLock(t, prune)
	require.Equal(t, members, i.membership(t))

	i.applyAndRequireEmptyPlan(t, with)
	require.False(t, i.node(t, "cp3").Spec.Unschedulable)
}

// keepFloorLabel makes the API servers reject the removal of the label "floor" from a Node.
const keepFloorLabel = `
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: floor}, spec: {
 matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]},
 validations: [{expression: "!('floor' in oldObject.metadata.labels) || 'floor' in object.metadata.labels", message: the label floor must stay}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: floor}, spec: {policyName: floor, validationActions: [Deny]}}`

func (i identitySuite) failedStage(t *testing.T) {
	// Each API server loads a policy after its own delay.
	awaitPolicy := func(condition string) {
		for _, host := range controlPlanes() {
			i.awaitScript(t, host, fmt.Sprintf("%s%s--server https://%s:6443 label node cp1 floor- --dry-run=server", condition, adminKubectl, i.addresses(host)))
		}
	}
	labelled := i.export(t)
	labelled.hostsItem(t, i.addresses("cp1")).Labels = map[string]string{"floor": "1"}
	i.applyAndRequireEmptyPlan(t, labelled)
	require.Contains(t, i.node(t, "cp1").Labels, "floor")
	i.kubectlApply(t, keepFloorLabel)
	awaitPolicy("! ")

	// Only the stored spec shows that yurtadm manages the label, so if apply stored the new spec
	// before the label was removed, the failed removal would never be retried.
	unlabelled := i.export(t)
	unlabelled.hostsItem(t, i.addresses("cp1")).Labels = nil
	i.requireFailure(t, []string{"apply", "-f", i.saveClusterfile(t, unlabelled)}, "the label floor must stay")

	i.kubectl(t, "delete", "validatingadmissionpolicybinding/floor", "validatingadmissionpolicy/floor")
	awaitPolicy("")
	i.applyAndRequireEmptyPlan(t, unlabelled)
	for _, node := range controlPlanes() {
		require.NotContains(t, i.node(t, node).Labels, "floor", node)
	}
}

func (i identitySuite) deletedRecord(t *testing.T) {
	members, pods, before := i.membership(t), podAndContainerIDs(i.pods(t)), i.export(t)
	i.kubectl(t, "-n", "kube-system", "delete", "secret", "yurtadm-cluster")
	// An operator with an empty home directory has no copy of the cluster record, so the record must come from the control planes.
	i.newOperator(t).yurtadm(t, "apply", "-f", i.saveClusterfile(t, before))

	i.kubectl(t, "-n", "kube-system", "get", "secret", "yurtadm-cluster")
	after := i.export(t)
	require.Equal(t, before.addresses(), after.addresses())
	require.Equal(t, before.laterDocuments, after.laterDocuments)
	require.Empty(t, i.plan(t, i.saveClusterfile(t, after), "--prune").Changes)
	require.Equal(t, members, i.membership(t))
	require.Equal(t, pods, podAndContainerIDs(i.pods(t)))
}

// requireNetwork checks that a new pod on a node reaches the pod "server", also by name.
func (i identitySuite) requireNetwork(t *testing.T, node string) {
	t.Helper()
	i.kubectlApply(t, webPodYAML("client", "client", node))
	i.awaitPods(t, 1, withAppName("client"))
	i.awaitScript(t, node, podExecScript("client", "timeout 5 wget -qO- http://server.default.svc.cluster.local"))
	i.requireTunnel(t, "client")
	i.kubectl(t, "delete", "pod", "client")
}

func (i identitySuite) deletedNode(t *testing.T) {
	i.kubectlApply(t, deploymentYAML("resident", "example.com/web:7", nodeSelectorFor("edge2"), ""))
	i.awaitPods(t, 1, withAppName("resident"))
	file := i.export(t)
	i.kubectl(t, "delete", "node", "edge2")
	i.applyAndRequireEmptyPlan(t, file)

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
	i.awaitScript(t, "edge1", "curl -sSf -m 2 http://"+i.awaitPods(t, 1, withAppName("resident"))[0].Status.PodIP+":8080/")
	i.requireNetwork(t, "edge2")
	i.kubectl(t, "delete", "deployment", "resident", "--cascade=foreground")
}

func (i identitySuite) deletedCRD(t *testing.T) {
	const listDaemons = "jsonpath={.items[*].metadata.name}"
	file, workloads := i.export(t), i.defaultNamespacePodIDs(t)
	daemons := i.kubectl(t, "get", "uniteddaemonsets", "-A", "-o", listDaemons)
	i.kubectl(t, "delete", "crd", "uniteddaemonsets.apps.yurtadm.io", "--timeout=2m")
	i.applyAndRequireEmptyPlan(t, file)

	require.Equal(t, daemons, i.kubectl(t, "get", "uniteddaemonsets", "-A", "-o", listDaemons))
	i.kubectl(t, "wait", "uniteddaemonsets", "-A", "--all", "--for=condition=Ready", "--timeout=3m")
	i.requireNetwork(t, "edge2")
	require.Equal(t, workloads, i.defaultNamespacePodIDs(t))
}

func (i identitySuite) declinedWhileAPIDown(t *testing.T) {
	file := i.export(t)
	hosts := func() (all []string) {
		for _, host := range controlPlanes() {
			all = append(all, i.hostStateFingerprint(t, host))
		}
		return all
	}
	for _, host := range controlPlanes() {
		i.runOn(t, host, "rm /etc/kubernetes/manifests/kube-apiserver.yaml")
	}
	for _, host := range controlPlanes() {
		i.awaitScript(t, host, "! pidof kube-apiserver || { kill -9 $(pidof kube-apiserver); false; }")
	}
	before := hosts()

	apply, terminalInput := i.startOnTerminal(t, "apply", "-f", i.saveClusterfile(t, file))
	apply.awaitOutput(t, "[y/N]")
	_, err := terminalInput.WriteString("n\n")
	require.NoError(t, err)
	status, out := apply.awaitExit(t, time.Minute)
	require.Equal(t, 1, status)
	require.Contains(t, out, "Nothing was changed")
	require.Equal(t, before, hosts())

	i.applyAndRequireEmptyPlan(t, file)
}

func (i identitySuite) controlPlaneChangesIP(t *testing.T) {
	file, workloads, old := i.export(t), i.defaultNamespacePodIDs(t), i.addresses("cp3")
	i.setAddress(t, "cp3", freeAddress)
	file.replaceAddress(t, old, freeAddress)
	i.plan(t, i.saveClusterfile(t, file), "--prune").find(t, "update-address", "cp3")
	i.applyAndRequireEmptyPlan(t, file, "--prune")

	for _, host := range []string{"cp1", "cp3"} {
		members := i.etcdMembers(t, host)
		require.Len(t, members, 3)
		require.Equal(t, []string{"https://" + freeAddress + ":2380"}, members[2].PeerURLs, "%+v", members)
	}
	i.runOn(t, "edge1", "curl -sSf -m 10 --cacert /etc/kubernetes/pki/ca.crt https://"+freeAddress+":6443/readyz")
	i.kubectl(t, "wait", "node/cp3", "--for=jsonpath={.status.addresses[0].address}="+freeAddress)
	// node.yaml is the configuration of yurt-node. It lists the API servers for the node's load balancer.
	i.awaitScript(t, "edge1", fmt.Sprintf("grep -qF %s:6443 /etc/yurtadm/node.yaml && ! grep -qF %s:6443 /etc/yurtadm/node.yaml", freeAddress, old))
	eventually(t, time.Minute, func() error {
		poolByNode := map[string]string{"cp1": "", "cp2": "", "cp3": "", "edge1": "one", "edge2": "one"}
		return i.status(t).checkHealthy(poolByNode)
	})
	require.Equal(t, workloads, i.defaultNamespacePodIDs(t))
	i.requireNetwork(t, "cp3")
}

// replacedCluster deletes the cluster "shops", and creates the cluster "markets" on its first host.
func (i identitySuite) replacedCluster(t *testing.T) {
	stale, staleFile := i.newOperator(t), i.saveClusterfile(t, i.export(t))
	const noInput = ""
	i.run(t, noInput, "cp", "-a", filepath.Join(i.home, ".yurtadm"), stale.home)
	i.runOn(t, "cp1", "cp -a "+etcdDataDir+" /root/leftover || test -d /root/leftover/member")
	i.yurtadm(t, "reset", "--all", "--yes")
	i.kubeconfig = "" // The cluster is gone, so a failure must not try to log its state.
	next := i.baseClusterfile(t)
	next.name, next.controlPlanes, next.nodes = "markets", "cp1", nil
	file := i.writeClusterfile(t, next)

	t.Run("reset removes etcd's dataDir", func(t *testing.T) {
		for _, host := range controlPlanes() {
			require.Empty(t, i.runOn(t, host, "ls -A "+etcdDataDir+" 2>/dev/null || true"), host)
			i.requireClean(t, host)
		}
	})
	t.Run("preflight rejects a leftover dataDir", func(t *testing.T) {
		i.runOn(t, "cp1", fmt.Sprintf("rm -rf %s; mv /root/leftover %[1]s", etcdDataDir))
		i.requireFailure(t, []string{"preflight", "-f", file}, etcdDataDir)
		i.requireFailure(t, []string{"init", "-f", file}, etcdDataDir, "Nothing was changed")
		i.runOn(t, "cp1", "test ! -e /etc/yurtadm")
	})
	i.runOn(t, "cp1", "rm -rf "+etcdDataDir)
	i.yurtadm(t, "init", "-f", file)
	i.connect(t)

	t.Run("a stale home directory or file is rejected", func(t *testing.T) {
		before := i.hostStateFingerprint(t, "cp1")
		for _, args := range [][]string{{"reset", "--all", "--yes"}, {"reset", "--all", "--yes", "-f", staleFile}, {"apply", "--prune", "--yes", "-f", staleFile}} {
			stale.requireFailure(t, args, "belongs to cluster markets", "shops", "Nothing was changed")
		}
		require.Equal(t, before, i.hostStateFingerprint(t, "cp1"))
		i.requireClean(t, "edge1")
	})
}
