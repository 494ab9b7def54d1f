//go:build e2e

package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

type upgradeSuite struct{ clusterfileSetup }

func testUpgradeAndRestore(t *testing.T) {
	u := upgradeSuite{clusterfileSetup{newTestSetup(t, "cp1", "cp2", "cp3", "cp4", "cp5", "edge1", "edge2")}}
	runInOrder(t,
		subtest{"apply creates the cluster", u.create},
		subtest{"Kubernetes is upgraded to the next minor version", u.upgrade},
		subtest{"restore recovers from the loss of two etcd members", u.restoreInPlace},
		subtest{"restore moves to new hosts", u.restoreOnNewHosts},
	)
}

func (u upgradeSuite) clusterfileWith(t *testing.T, image, controlPlanes string) clusterfileContent {
	return clusterfileContent{
		image: repoPath(t, "dist", image), controlPlanes: controlPlanes, nodes: []string{"edge1 pool: one", "edge2 pool: pinned"},
		extraYAML: "  pools:\n  - {name: pinned, image: " + repoPath(t, "dist", "edge-v1.36.tar") + "}\n",
	}
}

func (u upgradeSuite) create(t *testing.T) {
	file := u.writeClusterfile(t, u.clusterfileWith(t, "edge-v1.36.tar", "cp1 cp2 cp3"))
	u.newOperator(t).yurtadm(t, "apply", "-f", file)
	u.reconnect(t, file)
	const serverNode = "edge2"
	u.startTraffic(t, file, serverNode)
}

func (u upgradeSuite) upgrade(t *testing.T) {
	old, next := u.clusterfileWith(t, "edge-v1.36.tar", "cp1 cp2 cp3"), u.clusterfileWith(t, "edge-v1.37.tar", "cp1 cp2 cp3")
	all := []string{"upgrade", "--all", "-f", u.writeClusterfile(t, old), "--image"}
	u.newOperator(t).requireFailure(t, append(all, u.deriveImage(t, next.image, "KUBERNETES v1.38.0", nil)), "skip a minor version")
	require.Contains(t, u.newOperator(t).yurtadm(t, append(all, next.image, "--dry-run")...), "v1.37.3")

	pinned, workloads := podAndContainerIDs(u.pods(t, onNode("edge2"))), u.defaultNamespacePodIDs(t)
	const changedHosts = "cp1 cp2 cp3"
	require.Contains(t, u.applyAndVerify(t, next, changedHosts), "To roll back, run yurtadm restore pre-upgrade-")
	const maxAPIOutageSeconds = 5.0
	require.LessOrEqual(t, u.requireNoTrafficLost(t), maxAPIOutageSeconds)
	require.Equal(t, pinned, podAndContainerIDs(u.pods(t, onNode("edge2"))))
	require.Equal(t, workloads, u.defaultNamespacePodIDs(t))
	require.Equal(t, "v1.37.3 v1.37.3 v1.37.3 v1.37.3 v1.36.8", u.kubectl(t, "get", "nodes", "-o", "jsonpath={..kubeletVersion}"))
	status := u.newOperator(t).yurtadmOutput(t, "status", "-f", u.writeClusterfile(t, next))
	const newEtcdVersion = " 3.7."
	require.Equal(t, 3, strings.Count(status, newEtcdVersion), status)
	require.Contains(t, u.kubectl(t, "get", "--raw", "/version"), "v1.37.3")
	require.Contains(t, u.pods(t, withAppName("kube-proxy"), onNode("edge1"))[0].Spec.Containers[0].Image, "v1.37.3")
	u.newOperator(t).requireFailure(t, []string{"apply", "-f", u.writeClusterfile(t, old)}, "downgrade")
}

// objects lists what a restore must recover. It omits Nodes and control plane pods, which depend on the hosts.
func (u upgradeSuite) objects(t *testing.T) string {
	return u.kubectl(t, "get", "namespaces,secrets,services,serviceaccounts,deployments,daemonsets,uniteddaemonsets,nodepools,clusterrolebindings,crds", "-A",
		"-o", "custom-columns=:.metadata.name,:.metadata.uid") + u.kubectl(t, "get", "configmaps,pods", "-o", "custom-columns=:.metadata.name,:.metadata.uid")
}

func (u upgradeSuite) requireRestored(t *testing.T, file, objects string, controlPlanes ...string) {
	u.reconnect(t, file)
	require.Equal(t, objects, u.objects(t))
	require.Equal(t, "dmFsdWU=", u.kubectl(t, "get", "secret", "prices", "-o", "jsonpath={.data.key}"))
	u.requireEtcd(t, controlPlanes...)
	for _, node := range []string{"edge1", "edge2"} {
		u.awaitNode(t, node, corev1.ConditionTrue)
		u.runPod(t, "after-"+node, node)
		u.requireTunnel(t, "after-"+node)
		u.kubectl(t, "delete", "pod", "after-"+node)
	}
}

func (u upgradeSuite) restoreInPlace(t *testing.T) {
	u.runOn(t, "edge1", "systemctl stop write || true") // The unit "write" sends the API writes of startTraffic.
	u.kubectlApply(t, `{apiVersion: v1, kind: Secret, metadata: {name: prices}, stringData: {key: value}}`)
	file, saved := u.writeClusterfile(t, u.clusterfileWith(t, "edge-v1.37.tar", "cp1 cp2 cp3")), filepath.Join(u.home, "shops.backup")
	passphrase := []string{"--passphrase-file", u.writeFile(t, "passphrase", "open sesame\n")}
	objects := u.objects(t)
	u.newOperator(t).yurtadm(t, append([]string{"backup", "-f", file, "-o", saved}, passphrase...)...)
	info, err := os.Stat(saved)
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode())
	u.kubectl(t, "create", "configmap", "too-late")

	for _, controlPlane := range []string{"cp2", "cp3"} {
		u.runOn(t, controlPlane, "rm /etc/kubernetes/manifests/etcd.yaml; kill -9 $(pidof etcd); rm -rf /var/lib/etcd/member")
	}
	u.newOperator(t).requireFailure(t, []string{"apply", "-f", file, "--dry-run"}, "quorum")
	u.newOperator(t).requireFailure(t, []string{"restore", saved, "-f", file}, "encrypted")
	u.newOperator(t).yurtadm(t, append([]string{"restore", saved, "--yes", "-f", file}, passphrase...)...)
	u.requireRestored(t, file, objects, "cp1", "cp2", "cp3")
	require.Empty(t, u.plan(t, file).Changes)
}

func (u upgradeSuite) restoreOnNewHosts(t *testing.T) {
	saved := filepath.Join(u.home, "shops.backup")
	objects, workloads := u.objects(t), u.defaultNamespacePodIDs(t)
	u.newOperator(t).yurtadm(t, "backup", "-f", u.writeClusterfile(t, u.clusterfileWith(t, "edge-v1.37.tar", "cp1 cp2 cp3")), "-o", saved, "--overwrite")
	require.NoError(t, errors.Join(u.lab.Host("cp1").PowerOff(), u.lab.Host("cp2").PowerOff(), u.lab.Host("cp3").Reinstall(t.Context())))
	// After this, only the backup contains the workload's image.
	u.runOn(t, "edge1", "ctr -n k8s.io images ls -q | grep example.com/web | xargs -r ctr -n k8s.io images rm --sync")

	restore := append([]string{"restore", saved, "--yes"}, u.sshFlags()...)
	image := []string{"--image", repoPath(t, "dist", "edge-v1.37.tar")}
	u.newOperator(t).requireFailure(t, append(restore, "--control-plane", u.addresses("cp3", "cp4", "cp5")), "provide it with --image")
	u.newOperator(t).requireFailure(t, append(append(restore, image...), "--control-plane", u.addresses("cp4")), "none of the new hosts has one of these addresses")
	u.newOperator(t).yurtadm(t, append(append(restore, image...), "--control-plane", u.addresses("cp3", "cp4", "cp5"))...)
	file := u.writeClusterfile(t, u.clusterfileWith(t, "edge-v1.37.tar", "cp3 cp4 cp5"))
	u.requireRestored(t, file, objects, "cp3", "cp4", "cp5")
	require.Equal(t, workloads, u.defaultNamespacePodIDs(t))
	require.Empty(t, u.plan(t, file).Changes)
}
