//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// fromReleaseSuite creates a cluster with the released yurtadm, and then manages that cluster with the current
// build and the same home directory. The host token1 joins by token, into the pool "far". The images demo-v1 and
// demo-v2 have versions 1 and 2 of the example daemon "hello".
type fromReleaseSuite struct {
	clusterfileSetup
	// releaseDir contains the bin and dist directories of the released yurtadm.
	releaseDir string
}

func testFromRelease(t *testing.T) {
	releaseDir := runRepoScript(t, "build-release.sh")
	r := fromReleaseSuite{clusterfileSetup{newTestSetup(t, "cp1", "edge1", "edge2", "edge3", "token1")}, releaseDir}
	runInOrder(t,
		subtest{"the release creates a cluster and a backup", r.create},
		subtest{"status shows the released cluster", r.showStatus},
		subtest{"restore reads the released backup", r.restore},
		subtest{"upgrade --all restarts no user pod", r.upgradeAll},
		subtest{"the unfinished rollout continues", r.finishRollout},
		subtest{"the offline node is updated when it reconnects", r.updateOfflineNode},
		subtest{"the released chart is upgraded as a Helm release", r.upgradeChart},
		subtest{"a node follows the Services after a rollback to the released programs", r.rollBackPrograms},
	)
}

// runReleased runs the released yurtadm, and returns its standard output.
func (r fromReleaseSuite) runReleased(t *testing.T, args ...string) string {
	t.Helper()
	return r.run(t, "", filepath.Join(r.releaseDir, "bin", "yurtadm"), args...)
}

func (r fromReleaseSuite) backupFile() string { return filepath.Join(r.home, "released.backup") }

// addChart builds an image that adds the chart in site/shop to base, and returns its path.
func (r fromReleaseSuite) addChart(t *testing.T, yurtadm func(*testing.T, ...string) string, base string) string {
	kubefile := r.writeFile(t, "site/Kubefile", "FROM "+base+"\nCONTAINER --archive=shop.tar example.com/shop:1\nAPP shop local://shop\nLAUNCH shop\n")
	archive := filepath.Join(r.home, "site-"+filepath.Base(base))
	yurtadm(t, "image", "build", filepath.Dir(kubefile), "-o", archive)
	return archive
}

func (r fromReleaseSuite) create(t *testing.T) {
	v1, v2 := filepath.Join(r.releaseDir, "dist", "demo-v1.tar"), filepath.Join(r.releaseDir, "dist", "demo-v2.tar")
	require.NoError(t, os.CopyFS(filepath.Join(r.home, "site", "shop"), os.DirFS("testdata/shop")))
	require.NoError(t, os.Rename(writeShellImage(t, "example.com/shop:1", serveVersionScript), filepath.Join(r.home, "site", "shop.tar")))
	r.writeFile(t, "site/shop/serve.sh", serveVersionScript)
	v1 = r.addChart(t, r.runReleased, v1)
	t.Log(r.runReleased(t, "init", "-f", r.writeClusterfile(t, clusterfileContent{
		image: v1, controlPlanes: "cp1", nodes: []string{"edge1 pool: one", "edge2 pool: one", "edge3 pool: pinned"},
		extraYAML: "  pools:\n  - {name: pinned, image: " + v2 + "}\n",
	})))
	r.useKubeconfig(t, r.runReleased(t, "kubeconfig"))
	require.NoError(t, r.lab.Host("token1").Put(filepath.Join(r.releaseDir, "bin", "yurtadm"), "/root/yurtadm"))
	r.runOn(t, "token1", "/root/"+r.runReleased(t, "token", "create", "--pool", "far", "--print-join-command"))

	r.runReleased(t, "image", "add", writeShellImage(t, "example.com/web:7", serveVersionScript))
	for _, node := range []string{"edge1", "edge2", "edge3", "token1"} {
		r.kubectlApply(t, webPodYAML("on-"+node, "user", node))
	}
	r.awaitPods(t, 4, withAppName("user"))
	r.awaitPods(t, 1, withAppName("shop"))
	require.Equal(t, []string{"1", "1", "2", "1"}, r.servedVersions(t, "hello", "edge1", "edge2", "edge3", "token1"))
	require.NoError(t, r.lab.Host("token1").Disconnect())

	// The rollout updates one node of the pool, and then waits for approval.
	r.kubectl(t, "-n", "kube-system", "patch", "uniteddaemonset", "hello", "--type=json", "-p", `[{"op": "add", "path": "/spec/subsets/-",
		"value": {"name": "one", "pool": "one", "strategy": {"waves": [{"upTo": 1}, {"upTo": "100%", "approval": true}]}}}]`)
	r.runReleased(t, "upgrade", "--pool", "one", "--daemon", "hello", "--image", v2, "--no-wait")
	r.kubectl(t, "-n", "kube-system", "wait", "uniteddaemonset/hello", "--timeout=3m", `--for=jsonpath={.status.subsets[?(@.name=="one")].phase}=WaitingForApproval`)
	require.ElementsMatch(t, []string{"1", "2"}, r.servedVersions(t, "hello", "edge1", "edge2"))
	r.awaitNode(t, "token1", corev1.ConditionUnknown)

	r.kubectl(t, "create", "secret", "generic", "prices", "--from-literal=key=value")
	t.Log(r.runReleased(t, "backup", "-o", r.backupFile()))
	// Later subtests compare the state with this file.
	r.writeFile(t, "undisturbed", r.protectedState(t))
}

// webPodYAML is a pod that serves its name over HTTP.
func webPodYAML(name, app, node string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %[1]s, labels: {app.kubernetes.io/name: %[2]s}}, spec: {
		nodeName: %[3]s, terminationGracePeriodSeconds: 1,
		containers: [{name: web, image: "example.com/web:7", command: [sh, -c, %[4]q, %[1]s]}]}}`, name, app, node, serveVersionScript)
}

// protectedState returns a value that changes if a user's pod restarts, or the pinned pool is updated.
func (r fromReleaseSuite) protectedState(t *testing.T) string {
	return strings.Join(slices.Concat(r.defaultNamespacePodIDs(t), podAndContainerIDs(r.pods(t, withAppName("hello"), onNode("edge3"))), []string{r.runOn(t, "edge3", runningProgramsScript)}), "\n")
}

func (r fromReleaseSuite) requireProtectedStateUnchanged(t *testing.T) {
	t.Helper()
	before, err := os.ReadFile(filepath.Join(r.home, "undisturbed"))
	require.NoError(t, err)
	require.Equal(t, string(before), r.protectedState(t))
	// A pod's status in the API can be stale, and always is for an offline node.
	for _, pod := range r.pods(t, client.InNamespace("default")) {
		require.Equal(t, pod.Name, r.runOn(t, pod.Spec.NodeName, "curl -sSf -m 10 http://"+pod.Status.PodIP+":8080/"))
	}
}

// requireUnfinishedRollout checks that pool one is still between its two waves.
func (r fromReleaseSuite) requireUnfinishedRollout(t *testing.T) {
	t.Helper()
	r.awaitRollout(t, "one", "hello", func(subset subsetStatus) bool { return subset.Phase == "WaitingForApproval" })
	require.ElementsMatch(t, []string{"1", "2"}, r.servedVersions(t, "hello", "edge1", "edge2"))
}

// subsetStatus is a part of the JSON of yurtadm rollout status.
type subsetStatus struct{ Phase, TargetVersion string }

func (s *testSetup) awaitRollout(t *testing.T, pool, daemon string, reached func(subsetStatus) bool) {
	t.Helper()
	eventually(t, 3*time.Minute, func() error {
		var all []struct {
			Current bool // whether the daemon controller has seen the latest spec
			Subset  subsetStatus
		}
		require.NoError(t, json.Unmarshal([]byte(s.yurtadmOutput(t, "rollout", "status", "--pool", pool, "--daemon", daemon, "-o", "json")), &all))
		require.Len(t, all, 1)
		if !all[0].Current || !reached(all[0].Subset) {
			return fmt.Errorf("the rollout of %s in pool %s is at %+v", daemon, pool, all[0])
		}
		return nil
	})
}

func (r fromReleaseSuite) showStatus(t *testing.T) {
	require.Contains(t, r.yurtadm(t, "status"), "Cluster shops")
	st := r.awaitFindings(t, expectedFinding{code: "NodeNotReady", subject: "token1"}, expectedFinding{code: "MaintenanceNotRunning", subject: "cp1"})
	require.Len(t, st.Nodes, 5)
	for _, node := range st.Nodes {
		require.Equal(t, node.Name != "token1", node.Ready, node.Name)
	}
	for _, found := range st.Findings {
		require.NotContains(t, []string{"RecordMissing", "NodeMissing", "NodePoolMissing", "CheckFailed"}, found.Code, "%+v", found)
	}
	require.Equal(t, []string{"2", "2", "1"}, []string{st.version("one", "hello"), st.version("pinned", "hello"), st.version("far", "hello")})
	require.Equal(t, "demo-v2", st.image("pinned"))
	r.requireUnfinishedRollout(t)
}

// image returns the name of the image that a pool is pinned to.
func (st status) image(pool string) string {
	for _, p := range st.Pools {
		if p.Name == pool {
			return p.Image.Name
		}
	}
	return ""
}

func (r fromReleaseSuite) restore(t *testing.T) {
	r.kubectl(t, "delete", "secret", "prices")
	r.kubectl(t, "create", "configmap", "too-late")
	r.yurtadm(t, "restore", r.backupFile(), "--yes")
	r.connect(t)
	require.Equal(t, "dmFsdWU=", r.kubectl(t, "get", "secret", "prices", "-o", "jsonpath={.data.key}"))
	require.Empty(t, r.kubectl(t, "get", "configmap", "too-late", "--ignore-not-found", "-o", "name"))

	// The restored Node objects show Ready even if their kubelets are not connected. A new pod shows that a kubelet has reconnected.
	for _, node := range []string{"edge1", "edge2", "edge3"} {
		r.kubectlApply(t, webPodYAML("after-"+node, "after", node))
	}
	r.awaitPods(t, 3, withAppName("after"))
	r.kubectl(t, "delete", "pods", "-l", "app.kubernetes.io/name=after")
	r.requireUnfinishedRollout(t)
	r.requireProtectedStateUnchanged(t)
}

// requireCurrentYurtNode checks the running process, not the installed file.
func (r fromReleaseSuite) requireCurrentYurtNode(t *testing.T, host string) {
	t.Helper()
	built, err := os.ReadFile(repoPath(t, "dist", "parts", "amd64", "yurtadm", "yurt-node"))
	require.NoError(t, err)
	require.Equal(t, sha256sumOutput(built), r.runOn(t, host, "sha256sum </proc/$(systemctl show -p MainPID --value yurt-node)/exe"), host)
}

func (r fromReleaseSuite) upgradeAll(t *testing.T) {
	before := r.leafCertificates(t, "cp1")
	r.kubectlApply(t, `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: jobs}, spec: {podSelector: {matchLabels: {app: job}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: pending}, spec: {type: LoadBalancer, selector: {app.kubernetes.io/name: user}, ports: [{port: 81, targetPort: 8080}]}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/own, metadata: {name: own, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`)
	// This upgrade keeps the default soak, which most other cases turn off.
	upgrade := []string{"upgrade", "--all", "--image", r.addChart(t, r.yurtadmOutput, repoPath(t, "dist", "demo-v2.tar"))}
	r.requireFailure(t, upgrade, "begin to enforce NetworkPolicy default/jobs", "begin to serve LoadBalancer Service default/pending", "--yes")
	out := r.yurtadm(t, append(upgrade, "--yes")...)
	require.Regexp(t, `(?m)^local +yurtadm`, r.kubectl(t, "get", "storageclass"), "it must not be a second default")
	require.NotContains(t, out, "skipped")
	require.Contains(t, r.kubectl(t, "-n", "kube-system", "get", "service", "kube-dns", "--show-labels"), "yurtadm.io/local-dns=true")
	r.awaitScript(t, "edge3", "curl -sf -m 2 http://"+r.addresses("edge1")+":81/")
	r.kubectl(t, "delete", "networkpolicy/jobs", "service/pending")
	require.Contains(t, out, "will be updated after reconnecting: token1")
	require.Contains(t, out, "create a Helm release for application shop")
	r.connect(t)
	for _, host := range []string{"cp1", "edge1", "edge2"} {
		r.requireCurrentYurtNode(t, host)
		r.requireCNIPluginVersion(t, host, "1.9")
	}
	r.requireCNIPluginVersion(t, "token1", "1.8")
	require.Equal(t, "demo-v2", r.status(t).image("pinned"))
	r.requireProtectedStateUnchanged(t)

	for _, host := range []string{"cp1", "edge1", "edge2", "edge3"} {
		// identity.yaml identifies the host and its cluster.
		r.runOn(t, host, "test -s /etc/yurtadm/identity.yaml")
	}
	// record.json is the control plane's copy of the cluster record.
	r.runOn(t, "cp1", "test -s /var/lib/yurtadm/record.json")
	r.requireRenewed(t, "cp1", before)
	r.awaitBackups(t, "pre-upgrade", 1)
	r.awaitBackups(t, "scheduled", 1)
	require.NoDirExists(t, filepath.Join(r.home, ".yurtadm", "backups"))
	require.NotEmpty(t, r.export(t).Metadata.CACertHash)
}

func (r fromReleaseSuite) finishRollout(t *testing.T) {
	r.requireUnfinishedRollout(t)
	r.yurtadm(t, "rollout", "approve", "--pool", "one", "--daemon", "hello")
	r.yurtadm(t, "rollout", "status", "--pool", "one", "--daemon", "hello", "--wait")
	require.Equal(t, []string{"2", "2"}, r.servedVersions(t, "hello", "edge1", "edge2"))
}

func (r fromReleaseSuite) updateOfflineNode(t *testing.T) {
	require.NoError(t, r.lab.Host("token1").Reconnect())
	r.awaitNode(t, "token1", corev1.ConditionTrue)
	// Until the controller has seen the node return, rollout status skips that node and reports a complete rollout.
	eventually(t, 3*time.Minute, func() error {
		if out := r.yurtadm(t, "rollout", "status", "--pool", "far", "--wait"); !strings.Contains(out, "Pool far is up to date.") {
			return errors.New(out)
		}
		return nil
	})
	require.Equal(t, "2", r.servedVersion(t, "hello", "token1"))
	r.requireCNIPluginVersion(t, "token1", "1.9")
	r.requireCurrentYurtNode(t, "token1")
	// Only the pinned pool still runs the released programs, so it lacks the fixes of the current build (FixMissing).
	eventually(t, 3*time.Minute, func() error {
		if found := r.status(t).Findings; len(found) != 1 || found[0].Code != "FixMissing" || found[0].Pool != "pinned" {
			time.Sleep(2 * time.Second)
			return fmt.Errorf("status has %+v", found)
		}
		return nil
	})
	require.Contains(t, r.runOn(t, "token1", "cat /proc/$(systemctl show -p MainPID --value yurthub)/cmdline"), "control-plane.yurtadm.internal")
	// An unprivileged user ("kiosk") must get no response from the unauthenticated loopback ports.
	require.Empty(t, r.runOn(t, "token1", loopbackProbeFunctions+"answers kiosk"))
	r.requireProtectedStateUnchanged(t)
	require.Empty(t, r.plan(t, r.saveClusterfile(t, r.export(t)), "--prune").Changes)
}

func (r fromReleaseSuite) upgradeChart(t *testing.T) {
	require.Empty(t, r.kubectl(t, "get", "jobs", "-o", "name"), "creating the release runs no hook")
	r.yurtadm(t, "apply", "-f", r.writeFile(t, "exported", r.yurtadmOutput(t, "config", "export")+
		"---\nkind: Config\nmetadata: {name: greeting}\nspec: {appName: shop, path: values.yaml, strategy: merge, data: 'greeting: hi'}\n"))
	require.Equal(t, "1", r.kubectl(t, "get", "job", "migrate", "-o", "jsonpath={.status.succeeded}"), "apply waits for the hook")
	require.Equal(t, "hi", r.kubectl(t, "get", "deployment", "shop", "-o", "jsonpath={.spec.template.metadata.annotations.greeting}"))
	require.Regexp(t, `shop\s+default\s+2\s.*deployed`, r.run(t, "", runRepoScript(t, "tool.sh", "helm"), "list"))
}

// rollBackPrograms restarts neither kube-proxy nor yurthub's clients, so they must resume their watches elsewhere.
func (r fromReleaseSuite) rollBackPrograms(t *testing.T) {
	// yurt-node listens on 127.0.0.2 as yurthub's proxy to the API. The released yurt-node has no such proxy.
	require.NotEmpty(t, r.runOn(t, "token1", "ss -Htn state established dst 127.0.0.2"), "yurthub uses its proxy")
	r.yurtadm(t, "upgrade", "--pool", "far", "--daemon", "programs", "--image", filepath.Join(r.releaseDir, "dist", "demo-v2.tar"))
	require.Empty(t, r.runOn(t, "token1", "ss -Hltn src 127.0.0.2"))
	r.kubectlApply(t, webPodYAML("later", "later", "token1"))
	r.kubectl(t, "expose", "pod", "later", "--port=80", "--target-port=8080")
	r.awaitScript(t, "token1", "("+podExecScript("on-token1", "timeout 3 wget -qO- http://later")+")")
}
