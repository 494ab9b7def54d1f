//go:build e2e

package kwok_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
)

// It is not parallel, because the other tests' commands would find its daemon "programs".
func TestPoolRunStopsAtAFailureAndNeedsThePermissionForNodeShell(t *testing.T) {
	s := &scenario{T: t, name: "pool-run"}
	kubeconfig, file := cluster.Kubeconfig, filepath.Join(t.TempDir(), "patch.sh")
	s.must(os.WriteFile(file, []byte("exit 3\r\n"), 0o600))
	yurtadm := func(args ...string) (string, error) {
		out, err := cluster.Yurtadm(t.Context(), append(args, "--kubeconfig", kubeconfig)...)
		return string(out), err
	}
	programs := &v1alpha1.UnitedDaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "programs"}}
	programs.Spec.Template = s.template("pause")
	programs.Spec.Template.Spec.NodeSelector[scenarioLabel] = "nowhere"
	// The script's pods use the image of this daemon's first init container.
	programs.Spec.Template.Spec.InitContainers = []corev1.Container{{Name: "stage", Image: "yurt-node"}}
	s.create(programs)
	for pool, allowsShell := range map[string]string{"run-a": "true", "run-b": "true", "run-off": "false"} {
		s.create(&openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: pool, Annotations: map[string]string{"apps.yurtadm.io/remote-shell": allowsShell}}})
		s.addNodes(1, pool)
	}

	_, err := yurtadm("pool", "run", "--pool", "run-a,run-off", "--script", file)
	require.ErrorContains(t, err, "remoteShell is off in 1 pool: run-off")
	_, err = yurtadm("pool", "run", "--pool", "run-a,run-b", "--script", file, "--no-wait")
	s.must(err)
	var runs v1alpha1.PoolRunList
	s.must(cluster.List(t.Context(), &runs))
	run := &runs.Items[0]
	for retries := range 2 {
		s.endScript(retries)
		s.await("the failure", func() error {
			if s.must(read(s, run)); run.Status.Phase != v1alpha1.PhaseFailed {
				return errors.New(run.Status.Message)
			}
			return nil
		})
		require.Equal(t, []int32{2, 1, 0}, []int32{run.Status.Desired, run.Status.Failed, run.Status.Active})
		out, err := yurtadm("pool", "runs", "show", run.Name)
		s.must(err)
		require.Regexp(t, `Failed +\S+ +3 +the script exited with status 3`, out)
		_, err = yurtadm("pool", "runs", "retry", run.Name, "--no-wait")
		s.must(err)
	}
	s.requireRunsNeedExecOnHosts(kubeconfig, run)

	s.must(errors.Join(cluster.Delete(t.Context(), run), cluster.Delete(t.Context(), programs)))
	s.await("the cleanup", func() error {
		var nodes corev1.NodeList
		if s.must(cluster.List(t.Context(), &nodes, client.HasLabels{v1alpha1.ActivePoolRunLabel})); len(nodes.Items) > 0 || read(s, programs) == nil {
			return errors.New("a node is still labelled, or the daemon still exists")
		}
		return nil
	})
	s.must(cluster.DeleteNodes(t.Context(), s.nodes...))
}

// endScript reports the exit status 3 for the script's pod, once that is running.
func (s *scenario) endScript(retries int) {
	s.await("the script's pod", func() error {
		var pods corev1.PodList
		s.must(cluster.List(s.Context(), &pods, client.InNamespace(v1alpha1.PoolRunNamespace)))
		for _, pod := range pods.Items {
			if slices.Contains(pod.Spec.Containers[0].Command, fmt.Sprint("--retries=", retries)) && len(pod.Status.ContainerStatuses) > 0 {
				pod.Status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: `{"format":1,"exitStatus":3}`}}
				return cluster.Status().Update(s.Context(), &pod)
			}
		}
		return errors.New("it is not running")
	})
}

func (s *scenario) requireRunsNeedExecOnHosts(kubeconfig string, like *v1alpha1.PoolRun) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	s.must(err)
	createAs := func(user rest.ImpersonationConfig) error {
		config.Impersonate = user
		api, err := client.New(config, client.Options{Scheme: cluster.Scheme(), Mapper: cluster.RESTMapper()})
		s.must(err)
		return api.Create(s.Context(), &v1alpha1.PoolRun{ObjectMeta: metav1.ObjectMeta{Name: "by-hand"}, Spec: like.Spec}, client.DryRunAll)
	}
	write := rbacv1.PolicyRule{APIGroups: []string{v1alpha1.GroupVersion.Group}, Resources: []string{"*"}, Verbs: []string{"*"}}
	exec := rbacv1.PolicyRule{APIGroups: []string{"management.yurtadm.io"}, Resources: []string{"hosts"}, Verbs: []string{"exec"}}
	for user, rules := range map[string][]rbacv1.PolicyRule{"run-editor": {write}, "run-operator": {write, exec}} {
		s.create(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: user}, Rules: rules})
		s.create(&rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: user}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: user}, Subjects: []rbacv1.Subject{{Kind: "User", Name: user}},
		})
	}
	s.await("the roles", func() error { return createAs(rest.ImpersonationConfig{UserName: "run-operator"}) })
	require.ErrorContains(s, createAs(rest.ImpersonationConfig{UserName: "run-editor"}), `"exec hosts"`)
	pod := rest.ImpersonationConfig{UserName: "run-operator", Extra: map[string][]string{"authentication.kubernetes.io/pod-name": {"web"}}}
	require.ErrorContains(s, createAs(pod), "a node or a pod may not")
}
