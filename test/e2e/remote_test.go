//go:build e2e

package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/test/lab"
)

// remoteSuite has the control plane cp1, and the node shop1, which has joined the pool shop by token from behind NAT.
type remoteSuite struct{ *testSetup }

func testRemote(t *testing.T) {
	s := remoteSuite{newTestSetup(t, "cp1")}
	runInOrder(t,
		subtest{"a node joins by token behind NAT", s.create},
		subtest{"its journal shows why it is down, and a shell repairs it", s.repair},
		subtest{"a daemon outlives its shell and yurt-node", s.backgroundProcessSurvives},
		subtest{"a viewer, another node and a pod are refused", s.othersAreRefused},
		subtest{"remoteShell turns the shell off", s.shellIsTurnedOff},
		subtest{"a support bundle has the node's logs", s.bundle},
		subtest{"the node reboots", s.reboot},
		subtest{"the history has each use", s.history},
	)
}

func (s remoteSuite) shell(t *testing.T, node, script string) string {
	return s.yurtadmOutput(t, "node", "shell", node, "--", "sh", "-c", script)
}

func (s remoteSuite) awaitLink(t *testing.T) {
	eventually(t, s.timeout(2*time.Minute), func() error {
		_, err := s.tryYurtadm(t, "node", "logs", "shop1", "--tail", "1")
		return err
	})
}

func (s remoteSuite) create(t *testing.T) {
	s.yurtadm(t, "init", "-f", s.writeSimpleClusterfile(t, repoPath(t, "dist", "edge-v1.36.tar")))
	s.connect(t)
	controlPlanes := []string{"cp1"}
	nat := s.addNATSite(t, lab.SiteOptions{Name: "shop"}, controlPlanes, "shop1")
	s.runOn(t, "shop1", nat.joinCommand(s.createToken(t, "--pool", "shop")))
	s.awaitLink(t)
	require.Equal(t, "cp1\n", s.shell(t, "cp1", "uname -n"))
}

func (s remoteSuite) repair(t *testing.T) {
	const units = "kubelet containerd yurthub konnectivity-agent"
	s.runOn(t, "shop1", "systemctl stop "+units)
	require.Contains(t, s.yurtadmOutput(t, "node", "logs", "shop1", "--unit", "kubelet", "--since", "10m"), "Stopped kubelet")
	status, _ := s.exitStatus(t, "node", "shell", "shop1", "--", "systemctl", "is-active", "kubelet")
	require.Equal(t, 3, status)
	require.Equal(t, "$HOME ${HOME} %n\n", s.yurtadmOutput(t, "node", "shell", "shop1", "--", "echo", "$HOME", "${HOME}", "%n"))
	stdin := "systemctl start " + units + " # typed-secret\n"
	s.run(t, stdin, repoPath(t, "bin", "yurtadm"), "node", "shell", "shop1")
	require.Equal(t, strings.Fields("active active active active"), strings.Fields(s.runOn(t, "shop1", "systemctl is-active "+units)))
	s.awaitNode(t, "shop1", corev1.ConditionTrue)
}

func (s remoteSuite) backgroundProcessSurvives(t *testing.T) {
	pid := strings.TrimSpace(s.shell(t, "shop1", "setsid sleep 600 >/dev/null 2>&1 & echo $!"))
	s.runOn(t, "shop1", "systemctl restart yurt-node")
	s.awaitLink(t)
	require.Contains(t, s.shell(t, "shop1", "cat /proc/"+pid+"/cgroup"), ".scope")
	// The process must not inherit yurt-node's protection from the OOM killer.
	require.NotEqual(t, "-999\n", s.shell(t, "shop1", "cat /proc/"+pid+"/oom_score_adj"))
}

func (s remoteSuite) othersAreRefused(t *testing.T) {
	viewer := s.writeFile(t, "viewer.conf", s.yurtadmOutput(t, "user", "add", "victor", "--role", "viewer"))
	s.requireFailure(t, []string{"node", "logs", "shop1", "--kubeconfig", viewer}, `"read journals"`)
	s.requireFailure(t, []string{"node", "shell", "shop1", "--kubeconfig", viewer}, `"exec hosts"`)

	const nodeCertificate = " --cert /var/lib/kubelet/pki/kubelet-client-current.pem"
	// 7447 is the image store's port. A node or a pod is refused "whatever its role", even if RBAC allows the request.
	curl := "curl -sk --noproxy '*' https://" + s.addresses("cp1") + ":7447/yurtadm/"
	require.Contains(t, s.runOn(t, "cp1", curl+"remote/v1/nodes/shop1/host"+nodeCertificate), "only a control plane")
	require.Contains(t, s.runOn(t, "cp1", curl+"management/v1/nodes/shop1/host"+nodeCertificate), "whatever its role")

	s.kubectl(t, "run", "caller", "--image=example.com/none", "--overrides", `{"spec":{"nodeSelector":{"no":"node"}}}`)
	token := strings.TrimSpace(s.kubectl(t, "create", "token", "default", "--bound-object-kind", "Pod", "--bound-object-name", "caller"))
	s.kubectl(t, "config", "set-credentials", "pod", "--token", token, "--kubeconfig", viewer)
	s.kubectl(t, "config", "set-context", "--current", "--user", "pod", "--kubeconfig", viewer)
	s.requireFailure(t, []string{"node", "shell", "shop1", "--kubeconfig", viewer}, "whatever its role")
	s.kubectl(t, "delete", "pod", "caller")
}

func (s remoteSuite) shellIsTurnedOff(t *testing.T) {
	for _, pool := range []string{"{name: shop, remoteShell: false}", "{name: shop}"} {
		text, err := os.ReadFile(s.writeSimpleClusterfile(t, repoPath(t, "dist", "edge-v1.36.tar")))
		require.NoError(t, err)
		s.yurtadm(t, "apply", "-f", s.writeFile(t, "Clusterfile", string(text)+"  pools: ["+pool+"]\n"))
		s.requireFailure(t, []string{"node", "shell", "shop1", "--", "true"}, "the shell is turned off in pool shop")
	}
}

func (s remoteSuite) bundle(t *testing.T) {
	archive := filepath.Join(t.TempDir(), "bundle.tar.gz")
	require.Contains(t, s.yurtadm(t, "support-bundle", "--pool", "shop", "-o", archive), "2 hosts")
	require.Contains(t, s.run(t, "", "tar", "-xzOf", archive, "nodes/shop1/kubelet.log"), "Started kubelet")
}

func (s remoteSuite) reboot(t *testing.T) {
	s.requireFailure(t, []string{"node", "reboot", "cp1"}, "etcd would lose quorum")
	reboot := s.start(t, "node", "reboot", "shop1")
	reboot.awaitOutput(t, "is rebooting")
	ctx, cancel := context.WithTimeout(t.Context(), s.timeout(4*time.Minute))
	defer cancel()
	require.NoError(t, s.lab.Host("shop1").CompleteReboot(ctx))
	status, out := reboot.awaitExit(t, s.timeout(2*time.Minute))
	require.Zero(t, status, out)
	require.Contains(t, out, "has booted")
}

func (s remoteSuite) history(t *testing.T) {
	recorded := s.yurtadmOutput(t, "history", "--pool", "shop")
	for _, command := range []string{"node logs shop1 --unit kubelet", "node shell shop1 -- systemctl (hidden)", "support-bundle", "node reboot shop1"} {
		require.True(t, hasLineWithAll(recorded, "kubernetes-admin", command), recorded)
	}
	require.NotContains(t, recorded, "typed-secret")
}
