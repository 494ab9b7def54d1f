//go:build e2e

package yurtadm

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/test/kwok"
)

func TestCommandsAreRecordedInARealCluster(t *testing.T) {
	t.Setenv("YURTADM_HOME", t.TempDir())
	cluster, err := kwok.Start(t.Context(), kwok.Options{})
	require.NoError(t, err)
	t.Cleanup(func() {
		cluster.Stop()
		require.NoError(t, os.RemoveAll(cluster.Dir))
	})
	run := func(kubeconfig, line string) (string, error) {
		var out strings.Builder
		cmd := NewCommand()
		cmd.SetArgs(append(strings.Fields(line), "--kubeconfig", kubeconfig))
		cmd.SetOut(&out)
		cmd.SetErr(t.Output())
		err := cmd.ExecuteContext(t.Context())
		return out.String(), err
	}
	mustRun := func(kubeconfig, line string) string {
		out, err := run(kubeconfig, line)
		require.NoError(t, err, line)
		require.NotContains(t, out, "not recorded")
		return out
	}
	admin := cluster.Kubeconfig
	list := func(kubeconfig, flags string) []string {
		var changes []listedChange
		require.NoError(t, json.Unmarshal([]byte(mustRun(kubeconfig, "history -o json "+flags)), &changes))
		return lists.Map(changes, func(c listedChange) string {
			return c.User + ": " + strings.Replace(c.Command, " --kubeconfig "+admin, "", 1) + ": " + c.Result.Text()
		})
	}
	require.Equal(t, "No change has been recorded.\n", mustRun(admin, "history"))
	require.Equal(t, "[]\n", mustRun(admin, "history -o json"))

	objects, err := kube.Decode(`---
{apiVersion: apps.yurtadm.io/v1alpha1, kind: UnitedDaemonSet, metadata: {name: agent, namespace: kube-system}, spec: {template: {spec: {containers: [{name: agent, image: "agent:1"}]}}}}`)
	require.NoError(t, err)
	require.NoError(t, cluster.Create(t.Context(), objects[0]))
	const upgrade = "upgrade --daemon agent --no-wait --pool one --set agent=agent:2"
	for _, line := range []string{
		"pool create one", "pool create two", "pool list", upgrade + " --dry-run", upgrade, "rollout status --pool one --wait", upgrade,
		"rollout pause --pool one", "rollout resume --pool one", "pool delete two",
	} {
		mustRun(admin, line)
	}
	_, err = run(admin, "rollout pause --pool missing")
	require.Error(t, err)
	all := []string{
		"system:admin: yurtadm pool create one: succeeded", "system:admin: yurtadm pool create two: succeeded",
		"system:admin: yurtadm " + upgrade + ": rollout started", "system:admin: yurtadm rollout pause --pool one: succeeded",
		"system:admin: yurtadm rollout resume --pool one: succeeded", "system:admin: yurtadm pool delete two: succeeded",
	}
	require.Equal(t, all, list(admin, ""))
	require.Equal(t, []string{all[1], all[5]}, list(admin, "--pool two"))
	_, err = run(admin, "history --pool missing")
	require.ErrorContains(t, err, `pool "missing" not found`)
	require.Regexp(t, `agent +\d +2 .* system:admin +- +rollout started +yurtadm upgrade`, mustRun(admin, "rollout history --pool one"))

	t.Log("One RBAC rule is enough to read the history, and a user who cannot write it gets a warning.")
	name := metav1.ObjectMeta{Name: "alice"}
	require.NoError(t, cluster.Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: name, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{corev1.GroupName}, Resources: []string{"configmaps"}, ResourceNames: []string{history.Name}, Verbs: []string{"get"}},
		{APIGroups: []string{"apps.openyurt.io"}, Resources: []string{"nodepools"}, Verbs: []string{"create"}},
	}}))
	require.NoError(t, cluster.Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name.Name}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: name.Name}},
	}))
	config, err := clientcmd.LoadFromFile(admin)
	require.NoError(t, err)
	config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo].Impersonate = name.Name
	alice := t.TempDir() + "/alice.conf"
	require.NoError(t, clientcmd.WriteToFile(*config, alice))
	require.NoError(t, cluster.Await(t.Context(), "the role", func() error {
		_, err := run(alice, "history")
		return err
	}))
	require.Equal(t, all, list(alice, ""))
	out, err := run(alice, "pool create three")
	require.NoError(t, err)
	require.Contains(t, out, `this change was not recorded in the history: configmaps "yurtadm-history" is forbidden: User "alice"`)

	t.Log("status reports a corrupt history.")
	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: history.Namespace, Name: history.Name}}
	require.NoError(t, cluster.Update(t.Context(), stored))
	require.Contains(t, mustRun(admin, "status -o json"), `"code": "HistoryUnreadable"`)
}
