//go:build e2e

package objects

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/feature"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

const storageNamespace = "yurtadm-local-storage"

func TestLocalStorageIsInstalledProvisionsAndIsRemoved(t *testing.T) {
	c, ctx := newChartCluster(t, metav1.NamespaceDefault), t.Context()
	root := c.session.StoredRecord.Image.Root
	img := &image.Image{Containers: []image.ContainerImage{{Name: "yurtadm.local/local-path-provisioner:v1", Root: root}, {Name: "yurtadm.local/volume-helper:v1", Root: root}}}
	current := &state.Desired{Record: &state.Record{Spec: &clusterfile.Cluster{}}, Image: &image.Image{}}
	apply := func(spec clusterfile.Cluster) []stepid.ID {
		b, p := Builder{Session: c.session, Desired: &state.Desired{Record: &state.Record{Spec: &spec}, Image: img}}, steps.NewPlan("shops")
		require.NoError(t, b.PlanFeatureLabels(ctx, p, current.Record.Spec))
		require.NoError(t, b.PlanLocalStorage(ctx, p, ApplyOptions{Current: current}))
		require.NoError(t, p.Run(ctx, c.session.Out))
		require.Empty(t, p.Summary.Notes)
		current = b.Desired
		return lists.Map(p.Summary.Changes, func(c plan.Change) stepid.ID { return c.ID })
	}
	// No scheduler selects the node here.
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "receipts", Annotations: map[string]string{"volume.kubernetes.io/selected-node": "till"}},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Mi")}},
		},
	}
	require.NoError(t, c.cluster.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "till"}}))
	require.NoError(t, c.cluster.Create(ctx, claim))

	require.Equal(t, []stepid.ID{stepid.InstallLocalProvisioner, stepid.SetLocalStorageClass, stepid.BindPendingClaim}, apply(clusterfile.Cluster{}))
	require.Empty(t, apply(clusterfile.Cluster{}))
	require.Equal(t, []stepid.ID{stepid.InstallLocalProvisioner}, apply(clusterfile.Cluster{LocalStoragePath: "/mnt/data"}))

	// This is what the PersistentVolume controller does, if it runs.
	require.NoError(t, c.cluster.Patch(ctx, claim, client.RawPatch("application/merge-patch+json",
		[]byte(`{"metadata": {"annotations": {"volume.kubernetes.io/storage-provisioner": "yurtadm.io/local-path"}}, "spec": {"storageClassName": "local"}}`))))
	c.startProvisioner()
	helper := &corev1.Pod{}
	require.NoError(t, c.cluster.Await(ctx, "the helper pod", func() error {
		return c.cluster.Get(ctx, client.ObjectKey{Namespace: storageNamespace, Name: "volume-helper-create-pvc-" + string(claim.UID)}, helper)
	}))
	dir := "/mnt/data/pvc-" + string(claim.UID) + "_default_receipts"
	require.Equal(t, "/usr/local/bin/volume-helper -p "+dir+" -s 1048576 -m Filesystem -a create", strings.Join(append(helper.Spec.Containers[0].Command, helper.Spec.Containers[0].Args...), " "))
	require.NoError(t, c.cluster.Status().Patch(ctx, helper, client.RawPatch("application/merge-patch+json", []byte(`{"status": {"phase": "Succeeded"}}`))))
	require.NoError(t, c.cluster.Await(ctx, "the volume", func() error {
		return c.cluster.Get(ctx, client.ObjectKey{Name: "pvc-" + string(claim.UID)}, &corev1.PersistentVolume{})
	}))

	disabled := clusterfile.Cluster{Disable: []feature.Name{feature.LocalStorage}}
	require.Equal(t, []stepid.ID{stepid.SetFeatureLabels, stepid.RemoveLocalProvisioner, stepid.SetLocalStorageClass}, apply(disabled))
	require.Empty(t, apply(disabled))
	volumes, err := c.session.ListLocalVolumes(ctx)
	require.NoError(t, err)
	require.Len(t, volumes, 1)
	require.Equal(t, []string{"default/receipts", "till", dir}, []string{volumes[0].Claim, volumes[0].Node, volumes[0].Dir})
	require.NotNil(t, volumes[0].Spec.Local)
}

// startProvisioner runs the upstream program with its Deployment's arguments and ServiceAccount.
func (c *chartCluster) startProvisioner() {
	ctx, key := c.Context(), client.ObjectKey{Namespace: storageNamespace, Name: "local-path-provisioner"}
	var deployment appsv1.Deployment
	require.NoError(c, c.cluster.Get(ctx, key, &deployment))
	require.NoError(c, client.IgnoreAlreadyExists(c.cluster.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: storageNamespace, Name: "default"}})))
	var token authenticationv1.TokenRequest
	require.NoError(c, c.cluster.SubResource("token").Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}, &token))
	config, err := clientcmd.LoadFromFile(c.cluster.Kubeconfig)
	require.NoError(c, err)
	config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo] = &clientcmdapi.AuthInfo{Token: token.Status.Token}
	kubeconfig, helperPod := filepath.Join(c.TempDir(), "kubeconfig"), filepath.Join(c.TempDir(), "pod.yaml")
	require.NoError(c, clientcmd.WriteToFile(*config, kubeconfig))
	require.NoError(c, os.WriteFile(helperPod, []byte(deployment.Spec.Template.Annotations["yurtadm.io/helper-pod"]), 0o600))

	dir, err := exec.CommandContext(ctx, "../../../../../scripts/build-upstream.sh", key.Name).Output()
	require.NoError(c, err)
	args := lists.Map(deployment.Spec.Template.Spec.Containers[0].Args, func(arg string) string { return strings.Replace(arg, "/etc/helper/pod.yaml", helperPod, 1) })
	provisioner := exec.CommandContext(ctx, filepath.Join(strings.TrimSpace(string(dir)), key.Name), append([]string{"start", "--kubeconfig=" + kubeconfig}, args...)...)
	provisioner.Stderr = c.Output()
	require.NoError(c, provisioner.Start())
	c.Cleanup(func() { _ = provisioner.Wait() }) // The test's context kills it.
}
