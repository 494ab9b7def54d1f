//go:build e2e && linux

package managementserver

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/nodeaccess"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/remotehost"
	"github.com/yurtadm/yurtadm/pkg/internal/node/remotelink"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/remote"
)

func TestRemoteAccess(t *testing.T) {
	c := startCluster(t)
	require.NoError(t, c.Join(t.Context(), map[string]string{}, "cp1"))
	c.startRemoteAccessLink("north-1")
	c.startRemoteAccessLink("cp1")
	for _, test := range []struct {
		name string
		run  func()
	}{
		{"an administrator uses it, and the history shows that", c.testRemoteUse},
		{"RBAC decides, and nodes and pods are refused", c.testRemoteRights},
		{"only a new pool allows the shell by default", c.testRemoteShellSetting},
		{"a control plane reboots only with the maintenance lock", c.testControlPlaneReboot},
	} {
		t.Run(test.name, func(sub *testing.T) {
			c.T = sub
			defer func() { c.T = t }()
			test.run()
		})
	}
}

// reserveReboot stands in for taking the maintenance lock. It returns the function that releases the lock.
func (c *testCluster) reserveReboot(context.Context, string, bool) (func(), error) {
	if c.refuseReboots.Load() {
		return nil, errors.New("etcd would lose quorum")
	}
	c.reservations.Add(1)
	return func() { c.reservations.Add(-1) }, nil
}

func (c *testCluster) nodeCertificate(name string) string {
	return c.ca.ClientCertFile(time.Hour, nodeconfig.NodeUserPrefix+name, "system:nodes")
}

func (c *testCluster) startRemoteAccessLink(name string) {
	path, controlPlanes := nodetest.FakeSystemdPath(c.T), []nodeconfig.Endpoint{{Host: c.address, Port: nodeconfig.APIServerPort}}
	go (&remotelink.Agent{
		ControlPlanes: func() []nodeconfig.Endpoint { return controlPlanes }, IsUnreachable: func(nodeconfig.Endpoint) bool { return false },
		Transport: &trust.Transport{CAFile: c.ca.File, Identity: trust.KubeletIdentity{CertFile: c.nodeCertificate(name)}}, Log: nodetest.Log(),
		Handler: remotehost.Host{Path: path, BootIDFile: filepath.Join(path, "boot-id"), Log: nodetest.Log()}.Handler(),
	}).Run(c.Context())
	api := c.connect(c.admin)
	require.NoError(c, c.Await(c.Context(), "the link", func() error {
		_, err := api.DescribeHost(c.Context(), name)
		return err
	}))
}

func (c *testCluster) shell(kubeconfig, node string, command ...string) (string, error) {
	out, err := c.Yurtadm(c.Context(), append([]string{"node", "shell", node, "--kubeconfig", kubeconfig, "--"}, command...)...)
	return string(out), err
}

func (c *testCluster) testRemoteUse() {
	ada := c.addUser("ada", "--role", "admin")
	require.Contains(c, c.succeed(ada, "node", "logs", "north-1", "--unit", "kubelet"), "--lines=1000 --unit=kubelet")
	out, err := c.shell(ada, "north-1", "sh", "-c", `printf '[%s]' "$@"; exit 7`, "sh", "", plantedSecret)
	require.Equal(c, "[]["+plantedSecret+"]", out)
	exit, hasExited := errors.AsType[*exec.ExitError](err)
	require.True(c, hasExited, "%v", err)
	require.Equal(c, 7, exit.ExitCode())

	var head bytes.Buffer
	streams := remote.Streams{Stdin: rand.Reader, Stdout: &head, Stderr: io.Discard}
	require.NoError(c, nodeaccess.Shell(c.Context(), c.open(ada), "north-1", remote.Shell{Command: []string{"head", "-c", "3000000"}}, streams))
	require.Equal(c, 3000000, head.Len())

	require.Contains(c, c.succeed(ada, "node", "reboot", "north-1"), "has booted")
	c.requireRefused(ada, "no link for remote access", "node", "logs", "south-1")
	c.requireRefused(ada, `node "nowhere" not found`, "node", "logs", "nowhere")
	results := map[string]management.NodeDiagnostics{}
	require.NoError(c, c.connect(ada).CollectDiagnostics(c.Context(), management.DiagnosticsRequest{Nodes: []string{"north-1", "south-1"}}, func(result management.NodeDiagnostics) {
		results[result.Node] = result
	}))
	require.Len(c, results["north-1"].Files, len(remote.Diagnostics()))
	require.Contains(c, results["south-1"].Error, "no link")

	recorded := c.succeed(c.admin, "history", "--pool", "north")
	for _, entry := range []string{
		`succeeded +yurtadm node logs north-1 --unit kubelet`, `failed +yurtadm node shell north-1 -- sh \(hidden\)`, `succeeded +yurtadm node reboot north-1`, `yurtadm support-bundle`,
	} {
		require.Regexp(c, "ada .*"+entry, recorded)
	}
	require.NotContains(c, recorded, plantedSecret)
}

func (c *testCluster) grant(user string, rules ...rbacv1.PolicyRule) {
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}, Rules: rules}
	require.NoError(c, c.Create(c.Context(), role))
	c.bind(role.Name, rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: nodeconfig.UsersNamespace, Name: user})
}

func (c *testCluster) podKubeconfig() string {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "operator"}}
	pod := &corev1.Pod{ObjectMeta: account.ObjectMeta, Spec: corev1.PodSpec{ServiceAccountName: account.Name, Containers: []corev1.Container{{Name: "a", Image: "a"}}}}
	require.NoError(c, errors.Join(c.Create(c.Context(), account), c.Create(c.Context(), pod)))
	c.bind("cluster-admin", rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: account.Namespace, Name: account.Name})
	token := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name}}}
	require.NoError(c, c.SubResource("token").Create(c.Context(), account, token))
	return c.writeKubeconfig(clientcmdapi.AuthInfo{Token: token.Status.Token})
}

func (c *testCluster) testRemoteRights() {
	rita := c.addUser("rita", "--role", "releaser")
	c.grant("rita", rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"get", "list", "watch", "create", "update", "patch", "delete"}})
	c.requireRefused(rita, `"read journals"`, "node", "logs", "north-1")
	c.requireRefused(rita, `"exec hosts"`, "node", "shell", "north-1")

	sam := c.addUser("sam", "--role", "viewer")
	c.grant("sam", access.ReadJournals.Rule("north-1"))
	require.NoError(c, c.Await(c.Context(), "the role", func() error {
		return nodeaccess.Journal(c.Context(), c.open(sam), "north-1", nodeaccess.JournalOptions{}, io.Discard)
	}))
	c.requireRefused(sam, `"read journals"`, "node", "logs", "cp1")
	c.requireRefused(sam, `"exec hosts"`, "node", "shell", "north-1")
	c.requireRefused(sam, `"exec hosts"`, "node", "reboot", "north-1")
	reboot := remote.Request{Reboot: &remote.Reboot{}}
	requireCode(c, http.StatusForbidden, c.connect(sam).RunOnNode(c.Context(), "north-1", reboot, remote.Streams{}))
	requireCode(c, http.StatusForbidden, c.connect(sam).CollectDiagnostics(c.Context(), management.DiagnosticsRequest{Nodes: []string{"cp1"}}, nil))

	c.requireRefused(c.podKubeconfig(), "whatever its role", "node", "shell", "north-1")
	certificate := c.nodeCertificate("south-1")
	config := &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAFile: c.ca.File, CertFile: certificate, KeyFile: certificate}}
	asNode, err := management.Connect(c.Context(), config, []nodeconfig.Endpoint{{Host: c.address, Port: nodeconfig.StorePort}})
	require.NoError(c, err)
	require.ErrorContains(c, asNode.RunOnNode(c.Context(), "north-1", reboot, remote.Streams{}), "whatever its role")

	err = nodeaccess.Journal(c.Context(), c.open(sam), "north-1", nodeaccess.JournalOptions{Follow: true}, onOutput(func() { c.succeed(c.admin, "user", "remove", "sam") }))
	require.ErrorContains(c, err, "the session was closed")
}

// onOutput is a writer that calls a function.
type onOutput func()

func (f onOutput) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func (c *testCluster) testRemoteShellSetting() {
	pool := &openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "north"}}
	require.NoError(c, c.Patch(c.Context(), pool, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"annotations":null}}`))), "as an earlier yurtadm has left it")
	c.succeed(c.admin, "pool", "create", "north", "--labels", "a=b")
	c.requireRefused(c.admin, "the shell is turned off in pool north", "node", "shell", "north-1")
	c.succeed(c.admin, "node", "logs", "north-1")

	c.succeed(c.admin, "pool", "create", "north", "--remote-shell")
	turnOff := onOutput(func() { c.succeed(c.admin, "pool", "create", "north", "--remote-shell=false") })
	err := nodeaccess.Shell(c.Context(), c.open(c.admin), "north-1", remote.Shell{Command: []string{"sh", "-c", "echo open; sleep 60"}}, remote.Streams{Stdout: turnOff, Stderr: io.Discard})
	require.ErrorContains(c, err, "the session was closed: the shell is turned off")
	require.Contains(c, c.succeed(c.admin, "config", "export"), "remoteShell: false")
}

func (c *testCluster) testControlPlaneReboot() {
	c.requireRefused(c.admin, "the shell is turned off on node cp1", "node", "shell", "cp1")
	allow := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"annotations":{"`+nodeconfig.RemoteShellAnnotation+`":"true"}}}`))
	require.NoError(c, c.Patch(c.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "cp1"}}, allow))
	_, err := c.shell(c.admin, "cp1", "true")
	require.NoError(c, err)
	c.refuseReboots.Store(true)
	c.requireRefused(c.admin, "would lose quorum", "node", "reboot", "cp1")
	host, err := c.connect(c.admin).DescribeHost(c.Context(), "cp1")
	require.NoError(c, err)
	require.Empty(c, host.BootID, "it was rebooted")
	c.refuseReboots.Store(false)
	require.Contains(c, c.succeed(c.admin, "node", "reboot", "cp1"), "has booted")
	require.Eventually(c, func() bool { return c.reservations.Load() == 0 }, time.Minute, 50*time.Millisecond)
}
