//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// reportingSuite checks that yurtadm reports the actual state of the cluster.
type reportingSuite struct{ clusterfileSetup }

func testReporting(t *testing.T) {
	r := reportingSuite{clusterfileSetup{newTestSetup(t, "cp1", "edge1", "edge2", "edge3")}}
	r.runIndependently(t, r.create,
		subtest{"rollout status counts the pool's nodes", r.rolloutStatusCountsPool},
		subtest{"a missing permission is reported", r.missingPermission},
		subtest{"drift is reported, and missing objects are recreated", r.drift},
		subtest{"pool delete during an apply", r.poolDeleteDuringApply},
		subtest{"upgrade lists what it skips", r.upgradeListsSkipped},
		subtest{"a superseded upgrade fails", r.supersededUpgrade},
		subtest{"a file pins a pool that was unpinned", r.fileAfterUnpin},
		subtest{"pool list is correct after an undo", r.poolListAfterUndo},
		subtest{"an edited subset patch is kept", r.editedPatchIsKept},
		subtest{"apply waits for every kube-proxy", r.kubeProxySettings},
		subtest{"status reports an unfinished apply", r.unfinishedApply},
		subtest{"status reports faults of nodes and workloads", r.faults},
		subtest{"status reports a kubelet in a crash loop", r.crashingKubelet},
		subtest{"status reports deleted objects", r.deletedObjects},
	)
}

// buildImage adds to demo-v1 the ConfigMap "prices", the application "catalog" and a plain file. Only the
// last two depend on the variant.
func (r reportingSuite) buildImage(t *testing.T, variant string) string {
	configMap := func(name, value string) string {
		return fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, namespace: default}\ndata: {key: %s}\n", name, value)
	}
	catalog, err := yaml.JSONToYAML([]byte(deploymentYAML("catalog", "registry.k8s.io/pause:3.10.2", nodeSelectorFor("edge1"), "")))
	require.NoError(t, err)
	return r.deriveImage(t, repoPath(t, "dist", "demo-v1.tar"),
		"LABEL org.opencontainers.image.title=edition-"+variant+"\nMANIFEST prices.yaml\nCOPY --role=control-plane till.conf /etc/\nAPP catalog local://catalog.yaml\nLAUNCH catalog",
		map[string][]byte{
			"prices.yaml":  []byte(configMap("prices", "first")),
			"catalog.yaml": []byte(configMap("opening-hours", variant) + "---\n" + string(catalog)),
			"till.conf":    []byte(variant + "\n"),
		})
}

func (r reportingSuite) image() string { return filepath.Join(r.home, "first.tar") }

// baseClusterfile is the file as a user wrote it, with no generation.
func (r reportingSuite) baseClusterfile() clusterfileContent {
	return clusterfileContent{image: r.image(), controlPlanes: "cp1", nodes: []string{"edge1 pool: one", "edge2 pool: one", "edge3 pool: two"}}
}

func (r reportingSuite) create(t *testing.T) {
	require.NoError(t, os.Rename(r.buildImage(t, "first"), r.image()))
	r.yurtadm(t, "init", "-f", r.writeClusterfile(t, r.baseClusterfile()))
	r.connect(t)
	r.yurtadm(t, "image", "add", writeShellImage(t, "example.com/web:7", serveVersionScript))
	r.awaitPods(t, 1, withAppName("catalog"))
	r.awaitHealthy(t)
	r.yurtadm(t, "status", "--exit-code")
}

func (r reportingSuite) rolloutStatusCountsPool(t *testing.T) {
	status := []string{"rollout", "status", "--pool", "one", "--daemon", "kube-proxy"}
	require.Contains(t, r.yurtadm(t, append(status, "--wait")...), "2 of 2 nodes")
	require.Regexp(t, `kube-proxy .* 2/2 +2 `, r.yurtadm(t, status...))
}

// readerRBAC allows reading everything that these commands need, except Secrets.
const readerRBAC = `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: reader}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: reader}, rules: [
 {apiGroups: [""], resources: [nodes, pods, configmaps, namespaces, events], verbs: [get, list, watch]},
 {apiGroups: [apps, apps.yurtadm.io, apps.openyurt.io], resources: ["*"], verbs: [get, list, watch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: reader},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reader}, subjects: [{kind: ServiceAccount, name: reader, namespace: default}]}`

func (r reportingSuite) missingPermission(t *testing.T) {
	r.kubectlApply(t, readerRBAC)
	config, err := clientcmd.LoadFromFile(r.kubeconfig)
	require.NoError(t, err)
	token := strings.TrimSpace(r.kubectl(t, "create", "token", "reader"))
	for name := range config.AuthInfos {
		config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: token}
	}
	user := r.newOperator(t)
	kubeconfig := filepath.Join(user.home, "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(*config, kubeconfig))

	for _, args := range [][]string{{"pool", "list"}, {"config", "export"}, {"upgrade", "--pool", "two", "--image", repoPath(t, "dist", "demo-v2.tar")}} {
		out, err := user.tryYurtadm(t, append(args, "--kubeconfig", kubeconfig)...)
		assert.Contains(t, out, "permission denied", args)
		assert.Contains(t, out, "Secret kube-system/yurtadm-cluster", args)
		assert.NotRegexp(t, `cluster record .* was not found|yurtadm init|while it starts`, out, args)
		// pool list may still print what it could read.
		assert.True(t, err != nil || args[0] == "pool", "%s succeeded", args)
	}
}

func hasLineWithAll(text string, words ...string) bool {
	return slices.ContainsFunc(strings.Split(text, "\n"), func(line string) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) })
	})
}

func (r reportingSuite) drift(t *testing.T) {
	edited := []string{"prices", "opening-hours"}
	values := func() string {
		return r.kubectl(t, "get", "configmaps", edited[0], edited[1], "-o", "jsonpath={.items[*].data.key}")
	}
	r.kubectl(t, "delete", "deployment", "catalog", "--cascade=foreground")
	for _, name := range edited {
		r.kubectl(t, "patch", "configmap", name, "-p", `{"data": {"key": "edited"}}`)
	}
	file := r.saveClusterfile(t, r.export(t))
	r.dryRun(t, "apply", "-f", file).find(t, "create-missing-object", "catalog")

	out := r.yurtadm(t, "apply", "-f", file)
	r.kubectl(t, "get", "deployment", "catalog")
	require.Equal(t, "edited edited", values())
	for _, name := range edited {
		assert.True(t, hasLineWithAll(out, name, "--force-conflicts"), "the edit of %s is not reported", name)
	}

	r.yurtadm(t, "apply", "-f", file, "--force-conflicts")
	require.Equal(t, "first first", values())
	require.Zero(t, r.plan(t, file).exitStatus)
	r.awaitPods(t, 1, withAppName("catalog"))
}

func (r reportingSuite) poolDeleteDuringApply(t *testing.T) {
	r.yurtadm(t, "pool", "create", "spare")
	file := r.export(t)
	file.hostsItem(t, r.addresses("edge3")).Labels = map[string]string{"floor": "1"}

	// apply has read the spec, and waits at its prompt until pool delete has exited or is waiting for the lock.
	apply, terminalInput := r.startOnTerminal(t, "apply", "-f", r.saveClusterfile(t, file))
	apply.awaitOutput(t, "[y/N]")
	deletion := r.start(t, "pool", "delete", "spare")
	deletion.exitsWithin(5 * time.Second)
	_, err := terminalInput.WriteString("y\n")
	require.NoError(t, err)
	applyStatus, _ := apply.awaitExit(t, 2*time.Minute)
	deleteStatus, _ := deletion.awaitExit(t, 2*time.Minute)
	require.True(t, applyStatus == 0 || deleteStatus == 0, "both commands failed")

	inCluster := r.kubectl(t, "get", "nodepool", "spare", "--ignore-not-found", "-o", "name") != ""
	inSpec := slices.ContainsFunc(r.export(t).Spec.Pools, func(pool exportedPool) bool { return pool.Name == "spare" })
	require.Equal(t, inCluster, inSpec, "the cluster and its spec disagree on whether the pool exists")
	require.Equal(t, deleteStatus != 0, inCluster, "pool delete exited %d", deleteStatus)

	if inCluster {
		r.yurtadm(t, "pool", "delete", "spare")
	}
	file = r.export(t)
	file.hostsItem(t, r.addresses("edge3")).Labels = nil
	r.applyAndRequireEmptyPlan(t, file)
}

func (r reportingSuite) upgradeListsSkipped(t *testing.T) {
	out := r.yurtadm(t, "upgrade", "--pool", "two", "--image", r.buildImage(t, "second"), "--soak", "0")
	for _, text := range []string{"does not install", "catalog", "/etc/till.conf"} {
		assert.Contains(t, out, text)
	}
	require.Equal(t, "first", r.runOn(t, "cp1", "cat /etc/till.conf"))
	require.Equal(t, "first", r.kubectl(t, "get", "configmap", "opening-hours", "-o", "jsonpath={.data.key}"))
	r.yurtadm(t, "upgrade", "--pool", "two", "--unpin")
}

func upgradeHelloArgs(pool string, flags ...string) []string {
	return append([]string{"upgrade", "--pool", pool, "--daemon", "hello", "--soak", "0"}, flags...)
}

func (r reportingSuite) supersededUpgrade(t *testing.T) {
	// The pause keeps the first upgrade from finishing before the second starts.
	r.yurtadm(t, "rollout", "pause", "--pool", "one", "--daemon", "hello")
	first := r.start(t, upgradeHelloArgs("one", "--image", repoPath(t, "dist", "demo-v2.tar"))...)
	r.awaitRollout(t, "one", "hello", func(subset subsetStatus) bool { return subset.TargetVersion == "2" })
	r.awaitScript(t, "cp1", "flock -n /run/yurtadm.lock true")
	r.yurtadm(t, upgradeHelloArgs("one", "--image", r.image(), "--no-wait")...)
	r.yurtadm(t, "rollout", "resume", "--pool", "one", "--daemon", "hello")

	status, out := first.awaitExit(t, time.Minute)
	require.Equal(t, 1, status)
	require.Contains(t, out, "superseded")
	require.NotContains(t, out, "up to date")
	require.Equal(t, []string{"1", "1"}, r.servedVersions(t, "hello", "edge1", "edge2"))
	r.yurtadm(t, upgradeHelloArgs("one", "--unpin")...)
}

func (r reportingSuite) fileAfterUnpin(t *testing.T) {
	v2 := repoPath(t, "dist", "demo-v2.tar")
	r.yurtadm(t, "upgrade", "--pool", "two", "--image", v2, "--soak", "0")
	unpinned := r.baseClusterfile()
	unpinned.extraYAML = "  pools:\n  - {name: two}\n"
	status, out := r.exitStatus(t, "apply", "-f", r.writeClusterfile(t, unpinned), "--dry-run", "--exit-code")
	assert.Equal(t, 2, status, "the file lists the pool without an image, and apply skips that difference")
	assert.Contains(t, out, "the image of pool two is left unchanged")

	r.yurtadm(t, "upgrade", "--pool", "two", "--unpin")
	require.Equal(t, "1", r.servedVersion(t, "hello", "edge3"))
	pinned := r.baseClusterfile()
	pinned.extraYAML = "  pools:\n  - {name: two, image: " + v2 + "}\n"
	file := r.writeClusterfile(t, pinned)
	r.yurtadm(t, "apply", "-f", file)
	require.Equal(t, "2", r.servedVersion(t, "hello", "edge3"))
	require.Equal(t, "demo-v2", r.status(t).image("two"))
	require.Zero(t, r.plan(t, file).exitStatus)
	r.yurtadm(t, "upgrade", "--pool", "two", "--unpin")
}

func (r reportingSuite) poolListAfterUndo(t *testing.T) {
	r.yurtadm(t, "upgrade", "--pool", "two", "--image", repoPath(t, "dist", "demo-v2.tar"), "--soak", "0")
	require.Regexp(t, `two +1/1 +demo-v2`, r.yurtadm(t, "pool", "list"))
	r.yurtadm(t, "rollout", "undo", "--pool", "two")
	require.Equal(t, "1", r.servedVersion(t, "hello", "edge3"))
	require.NotContains(t, r.yurtadm(t, "pool", "list"), "demo-v2")
	require.NotEqual(t, "demo-v2", r.status(t).image("two"))
	r.yurtadm(t, "upgrade", "--pool", "two", "--unpin")
}

func (r reportingSuite) editedPatchIsKept(t *testing.T) {
	r.yurtadm(t, upgradeHelloArgs("two", "--image", repoPath(t, "dist", "demo-v2.tar"))...)
	var hello apps.UnitedDaemonSet
	require.NoError(t, r.api.Get(t.Context(), client.ObjectKey{Namespace: "kube-system", Name: "hello"}, &hello))
	subset := slices.IndexFunc(hello.Spec.Subsets, func(subset apps.Subset) bool { return subset.Pool == "two" })
	require.NotEqual(t, -1, subset)
	r.kubectl(t, "-n", "kube-system", "patch", "uniteddaemonset", "hello", "--type=json", "-p",
		fmt.Sprintf(`[{"op": "add", "path": "/spec/subsets/%d/patch/spec/volumes", "value": [{"name": "mine", "emptyDir": {}}]}]`, subset))

	r.yurtadm(t, upgradeHelloArgs("two", "--image", r.image())...)
	require.Equal(t, "1", r.servedVersion(t, "hello", "edge3"))
	volumes := r.awaitPods(t, 1, withAppName("hello"), onNode("edge3"))[0].Spec.Volumes
	require.Len(t, volumes, 1)
	require.Equal(t, "mine", volumes[0].Name)
	r.yurtadm(t, upgradeHelloArgs("two", "--unpin")...)
}

func (r reportingSuite) kubeProxySettings(t *testing.T) {
	const metrics = "127.0.0.1:10349"
	file := r.export(t)
	file.laterDocuments += "---\nkind: KubeProxyConfiguration\nmetricsBindAddress: " + metrics + "\n"
	path := r.saveClusterfile(t, file)
	r.dryRun(t, "apply", "-f", path).find(t, "update-daemon", "kube-proxy")
	out := r.yurtadm(t, "apply", "-f", path)
	require.Contains(t, out, `+"metricsBindAddress: `+metrics)
	require.Contains(t, out, "up to date")
	for _, host := range r.lab.Hosts() {
		require.Equal(t, "nftables", r.runOn(t, host.Name, "curl -sSf -m 5 http://"+metrics+"/proxyMode"))
	}
	require.Empty(t, r.plan(t, path).Changes)
}

// expectedFinding describes a finding: its code, and a substring of its pool, node, object or cause.
type expectedFinding struct{ code, subject string }

func (e expectedFinding) findIn(st status) *finding {
	for _, f := range st.Findings {
		if f.Code == e.code && strings.Contains(strings.Join([]string{f.Pool, f.Node, f.Object, f.Cause}, " "), e.subject) {
			return &f
		}
	}
	return nil
}

// awaitFindings returns the first status that has all the findings. Its timeout exceeds the grace period for transient states.
func (s *testSetup) awaitFindings(t *testing.T, all ...expectedFinding) (st status) {
	t.Helper()
	eventually(t, 3*time.Minute, func() error {
		st = s.status(t)
		if missing := slices.DeleteFunc(slices.Clone(all), func(want expectedFinding) bool { return want.findIn(st) != nil }); len(missing) > 0 {
			time.Sleep(2 * time.Second)
			return fmt.Errorf("status is missing %+v, and has %+v", missing, st.Findings)
		}
		return nil
	})
	for _, found := range st.Findings {
		require.True(t, found.Severity != "" && found.Cause != "" && found.NextStep != "", "the finding is missing its severity, cause or next step: %+v", found)
	}
	return st
}

// requireFindings also checks the text and the exit status.
func (r reportingSuite) requireFindings(t *testing.T, all ...expectedFinding) status {
	st := r.awaitFindings(t, all...)
	assert.NotEmpty(t, st.Problems)
	status, out := r.exitStatus(t, "status", "--exit-code")
	assert.Equal(t, 2, status)
	assert.NotContains(t, out, "Nothing is wrong")
	return st
}

func (r reportingSuite) unfinishedApply(t *testing.T) {
	programs := []string{"--pool", "one", "--daemon", "programs"}
	r.yurtadm(t, append([]string{"rollout", "pause"}, programs...)...)
	file := r.export(t)
	file.laterDocuments += "---\nkind: KubeletConfiguration\nmaxPods: 77\n"
	apply := r.start(t, "apply", "-f", r.saveClusterfile(t, file))
	apply.awaitOutput(t, "programs in one:")
	require.NoError(t, apply.Process.Kill())
	r.awaitScript(t, "cp1", "flock -n /run/yurtadm.lock true")
	require.EqualValues(t, 110, r.node(t, "edge1").Status.Capacity.Pods().Value())
	r.requireFindings(t, expectedFinding{code: "ApplyUnfinished"}, expectedFinding{code: "KubeletConfigStale"})

	r.yurtadm(t, append([]string{"rollout", "resume"}, programs...)...)
	r.applyAndRequireEmptyPlan(t, file)
	r.kubectl(t, "wait", "nodes", "--all", "--for=jsonpath={.status.capacity.pods}=77")
}

const kubeletDropIn = "/etc/kubernetes/kubelet.conf.d/99-test.conf"

func (r reportingSuite) setKubeletConfig(t *testing.T, host, field string) {
	r.runOn(t, host, fmt.Sprintf("printf '%%s\\n' 'apiVersion: kubelet.config.k8s.io/v1beta1' 'kind: KubeletConfiguration' '%s' >%s; systemctl restart kubelet", field, kubeletDropIn))
}

func (r reportingSuite) resetKubeletConfig(t *testing.T, host string) {
	r.runOn(t, host, "rm "+kubeletDropIn+"; systemctl restart kubelet")
}

func (r reportingSuite) crashingKubelet(t *testing.T) {
	// The kubelet detects that this exceeds the disk's capacity only after it has renewed its Lease.
	r.setKubeletConfig(t, "edge2", "evictionHard: {nodefs.available: 1000Ti}")
	r.requireFindings(t, expectedFinding{"KubeletCrashing", "edge2"})
	r.resetKubeletConfig(t, "edge2")
}

func (r reportingSuite) faults(t *testing.T) {
	const (
		web = "example.com/web:7"
		// containerd creates a directory here for each container, and none for a sandbox.
		containerState = "/run/containerd/io.containerd.grpc.v1.cri/containers"
		superAdmin     = "/etc/kubernetes/super-admin.conf"
	)
	r.kubectlApply(t, deploymentYAML("evicted", web, nodeSelectorFor("edge2"), ""))
	r.awaitPods(t, 1, withAppName("evicted"))
	file, oldAddress := r.export(t), r.addresses("edge1")

	r.kubectlApply(t, deploymentYAML("crashing", web, "nodeName: cp1,", "command: [sh, -c, 'exit 1'],"))
	r.kubectlApply(t, deploymentYAML("misspelled", "example.com/web:typo", "nodeName: cp1,", ""))
	r.kubectlApply(t, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: receipts},
		spec: {storageClassName: absent, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}`)
	r.runOn(t, "cp1", "cp -p "+superAdmin+` /root/super-admin.conf
		printf '%s\n' 'apiVersion: kubeadm.k8s.io/v1beta4' 'kind: ClusterConfiguration' 'kubernetesVersion: v1.36.8' 'certificateValidityPeriod: 480h' |
			kubeadm certs renew super-admin.conf --config /dev/stdin`)
	r.kubectl(t, "cordon", "edge1")
	r.setAddress(t, "edge1", freeAddress)
	r.setKubeletConfig(t, "edge2", "evictionHard: {nodefs.available: 99.9%}")
	r.runOn(t, "edge3", "mount -t tmpfs -o nr_inodes=1 none "+containerState)
	r.kubectl(t, "delete", "pods", "-A", "--field-selector=spec.nodeName=edge3", "--wait=false")
	r.kubectlApply(t, deploymentYAML("uncreatable", web, "nodeName: edge3,", ""))

	st := r.requireFindings(t,
		expectedFinding{"ContainerCreateFailing", "uncreatable"},
		expectedFinding{"SystemPodNotRunning", "edge3"},
		expectedFinding{"NodePressure", "edge2"},
		expectedFinding{"WorkloadUnschedulable", "evicted"},
		expectedFinding{"WorkloadCrashing", "crashing"},
		expectedFinding{"ImagePullFailing", "misspelled"},
		expectedFinding{"ClaimPending", "receipts"},
		expectedFinding{"NodeCordoned", "edge1"},
		expectedFinding{"NodeAddressStale", "edge1"},
		expectedFinding{"CertificateExpiring", "super-admin.conf"},
	)
	pressure := expectedFinding{"NodePressure", "edge2"}.findIn(st)
	assert.Equal(t, []string{"one", "edge2"}, []string{pressure.Pool, pressure.Node})
	assert.Contains(t, pressure.Cause, "DiskPressure")
	assert.NotEmpty(t, pressure.Since)

	r.runOn(t, "cp1", "mv /root/super-admin.conf "+superAdmin)
	r.resetKubeletConfig(t, "edge2")
	r.runOn(t, "edge3", "umount "+containerState)
	r.kubectl(t, "delete", "deployment/evicted", "deployment/crashing", "deployment/misspelled", "deployment/uncreatable", "pvc/receipts")
	r.kubectl(t, "uncordon", "edge1")
	r.kubectl(t, "wait", "node/edge2", "--for=condition=DiskPressure=False", "--timeout=2m")
	// A DaemonSet would replace its evicted pods only after a back-off.
	r.kubectl(t, "delete", "pods", "-A", "--field-selector=status.phase=Failed")

	file.replaceAddress(t, oldAddress, freeAddress)
	r.requireAddressUpdate(t, file, "edge1")
	r.applyAndRequireEmptyPlan(t, file, "--prune")
	r.kubectl(t, "wait", "node/edge1", "--for=jsonpath={.status.addresses[0].address}="+freeAddress)
}

func (r reportingSuite) deletedObjects(t *testing.T) {
	file := r.export(t)
	r.kubectl(t, "-n", "kube-system", "delete", "uniteddaemonset/coredns", "node/edge3", "--timeout=1m")
	// The API refuses to delete a pool whose status lists a node.
	eventually(t, time.Minute, func() error {
		if nodes := r.kubectl(t, "get", "nodepool", "two", "-o", "jsonpath={.status.nodes[*]}"); nodes != "" {
			return fmt.Errorf("pool two still has %s", nodes)
		}
		return nil
	})
	r.kubectl(t, "delete", "nodepool", "two", "--timeout=1m")
	r.requireFindings(t, expectedFinding{"ObjectMissing", "coredns"}, expectedFinding{"NodeMissing", "edge3"}, expectedFinding{"NodePoolMissing", "two"})
	r.kubectl(t, "-n", "kube-system", "delete", "uniteddaemonsets", "--all", "--timeout=1m")
	r.requireFindings(t, expectedFinding{"ObjectMissing", "kube-proxy"}, expectedFinding{"ObjectMissing", "pod-network"}, expectedFinding{"ObjectMissing", "hello"})
	r.kubectl(t, "-n", "kube-system", "delete", "secret", "yurtadm-cluster")
	r.requireFindings(t, expectedFinding{code: "RecordMissing"})

	r.applyAndRequireEmptyPlan(t, file)
	r.kubectl(t, "wait", "uniteddaemonsets", "-A", "--all", "--for=condition=Ready", "--timeout=3m")
	require.Equal(t, "1", r.servedVersion(t, "hello", "edge3"))
	r.awaitPods(t, 4, withAppName("coredns"))
}
