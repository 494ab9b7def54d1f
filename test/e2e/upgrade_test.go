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

type upgrade struct{ shops }

func testUpgradeAndRestore(t *testing.T) {
	u := upgrade{shops{newSite(t, "cp1", "cp2", "cp3", "cp4", "cp5", "edge1", "edge2")}}
	tell(t,
		chapter{"apply creates the cluster", u.create},
		chapter{"Kubernetes moves to the next release", u.upgrade},
		chapter{"restore mends a lost quorum", u.restoreInPlace},
		chapter{"restore moves to new hosts", u.restoreElsewhere},
	)
}

func (u upgrade) layout(t *testing.T, image, planes string) layout {
	return layout{
		image: checkout(t, "dist", image), planes: planes, nodes: []string{"edge1 pool: one", "edge2 pool: pinned"},
		more: "  pools:\n  - {name: pinned, image: " + checkout(t, "dist", "edge-v1.36.tar") + "}\n",
	}
}

func (u upgrade) create(t *testing.T) {
	file := u.file(t, u.layout(t, "edge-v1.36.tar", "cp1 cp2 cp3"))
	u.stranger(t).yurtadm(t, "apply", "-f", file)
	u.reconnect(t, file)
	u.startTraffic(t, file, "edge2")
}

func (u upgrade) upgrade(t *testing.T) {
	old, next := u.layout(t, "edge-v1.36.tar", "cp1 cp2 cp3"), u.layout(t, "edge-v1.37.tar", "cp1 cp2 cp3")
	all := []string{"upgrade", "--all", "-f", u.file(t, old), "--image"}
	u.stranger(t).refused(t, append(all, u.derive(t, next.image, "KUBERNETES v1.38.0", nil)), "skip a minor version")
	require.Contains(t, u.stranger(t).yurtadm(t, append(all, next.image, "--dry-run")...), "v1.37.3")

	pinned, workloads := lives(u.pods(t, onNode("edge2"))), u.workloads(t)
	require.Contains(t, u.change(t, next, "cp1 cp2 cp3"), "To roll back, run yurtadm restore pre-upgrade-")
	require.LessOrEqual(t, u.requireTraffic(t), 5.0)
	require.Equal(t, pinned, lives(u.pods(t, onNode("edge2"))))
	require.Equal(t, workloads, u.workloads(t))
	require.Equal(t, "v1.37.3 v1.37.3 v1.37.3 v1.37.3 v1.36.8", u.kubectl(t, "get", "nodes", "-o", "jsonpath={..kubeletVersion}"))
	status := u.stranger(t).read(t, "status", "-f", u.file(t, next))
	require.Equal(t, 3, strings.Count(status, " 3.7."), status)
	require.Contains(t, u.kubectl(t, "get", "--raw", "/version"), "v1.37.3")
	require.Contains(t, u.pods(t, named("kube-proxy"), onNode("edge1"))[0].Spec.Containers[0].Image, "v1.37.3")
	u.stranger(t).refused(t, []string{"apply", "-f", u.file(t, old)}, "downgrade")
}

// objects lists what a restore must bring back. Nodes and pods of control planes follow their hosts.
func (u upgrade) objects(t *testing.T) string {
	return u.kubectl(t, "get", "namespaces,secrets,services,serviceaccounts,deployments,daemonsets,uniteddaemonsets,nodepools,clusterrolebindings,crds", "-A",
		"-o", "custom-columns=:.metadata.name,:.metadata.uid") + u.kubectl(t, "get", "configmaps,pods", "-o", "custom-columns=:.metadata.name,:.metadata.uid")
}

func (u upgrade) requireBack(t *testing.T, file, objects string, planes ...string) {
	u.reconnect(t, file)
	require.Equal(t, objects, u.objects(t))
	require.Equal(t, "dmFsdWU=", u.kubectl(t, "get", "secret", "prices", "-o", "jsonpath={.data.key}"))
	u.requireEtcd(t, planes...)
	for _, node := range []string{"edge1", "edge2"} {
		u.awaitNode(t, node, corev1.ConditionTrue)
		u.runPod(t, "after-"+node, node)
		u.requireTunnel(t, "after-"+node)
		u.kubectl(t, "delete", "pod", "after-"+node)
	}
}

func (u upgrade) restoreInPlace(t *testing.T) {
	u.on(t, "edge1", "systemctl stop write || true")
	u.apply(t, `{apiVersion: v1, kind: Secret, metadata: {name: prices}, stringData: {key: value}}`)
	file, saved := u.file(t, u.layout(t, "edge-v1.37.tar", "cp1 cp2 cp3")), filepath.Join(u.home, "shops.backup")
	passphrase := []string{"--passphrase-file", u.write(t, "passphrase", "open sesame\n")}
	objects := u.objects(t)
	u.stranger(t).yurtadm(t, append([]string{"backup", "-f", file, "-o", saved}, passphrase...)...)
	info, err := os.Stat(saved)
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode())
	u.kubectl(t, "create", "configmap", "too-late")

	for _, plane := range []string{"cp2", "cp3"} {
		u.on(t, plane, "rm /etc/kubernetes/manifests/etcd.yaml; kill -9 $(pidof etcd); rm -rf /var/lib/etcd/member")
	}
	u.stranger(t).refused(t, []string{"apply", "-f", file, "--dry-run"}, "quorum")
	u.stranger(t).refused(t, []string{"restore", saved, "-f", file}, "encrypted")
	u.stranger(t).yurtadm(t, append([]string{"restore", saved, "--yes", "-f", file}, passphrase...)...)
	u.requireBack(t, file, objects, "cp1", "cp2", "cp3")
	require.Empty(t, u.plan(t, file).Changes)
}

func (u upgrade) restoreElsewhere(t *testing.T) {
	saved := filepath.Join(u.home, "shops.backup")
	objects, workloads := u.objects(t), u.workloads(t)
	u.stranger(t).yurtadm(t, "backup", "-f", u.file(t, u.layout(t, "edge-v1.37.tar", "cp1 cp2 cp3")), "-o", saved, "--overwrite")
	require.NoError(t, errors.Join(u.lab.Host("cp1").PowerOff(), u.lab.Host("cp2").PowerOff(), u.lab.Host("cp3").Reinstall(t.Context())))
	// Only the backup now holds the image that the workload was added with.
	u.on(t, "edge1", "ctr -n k8s.io images ls -q | grep example.com/web | xargs -r ctr -n k8s.io images rm --sync")

	restore := append([]string{"restore", saved, "--yes"}, u.sshFlags()...)
	image := []string{"--image", checkout(t, "dist", "edge-v1.37.tar")}
	u.stranger(t).refused(t, append(restore, "--control-plane", u.addresses("cp3", "cp4", "cp5")), "provide it with --image")
	u.stranger(t).refused(t, append(append(restore, image...), "--control-plane", u.addresses("cp4")), "none of the new hosts has one of these addresses")
	u.stranger(t).yurtadm(t, append(append(restore, image...), "--control-plane", u.addresses("cp3", "cp4", "cp5"))...)
	file := u.file(t, u.layout(t, "edge-v1.37.tar", "cp3 cp4 cp5"))
	u.requireBack(t, file, objects, "cp3", "cp4", "cp5")
	require.Equal(t, workloads, u.workloads(t))
	require.Empty(t, u.plan(t, file).Changes)
}
