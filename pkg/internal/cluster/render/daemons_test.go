package render

import (
	"path"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"
	kubelet "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func TestKubeletSettingsReachNodesUnchanged(t *testing.T) {
	img := &image.Image{Kubernetes: "v1.36.8", Containers: []image.ContainerImage{{Name: state.YurtNodeImage + ":1"}, {Name: state.SandboxImage + ":1"}}}
	spec := &clusterfile.Cluster{Kubelet: &kubelet.KubeletConfiguration{ProviderID: "$(POD_UID) $$ \"'\n{{.}} 杭州"}}
	spec.Default()
	manifest, err := programsDaemon(img, spec)
	require.NoError(t, err)
	var daemon apps.UnitedDaemonSet
	require.NoError(t, yaml.UnmarshalStrict([]byte(manifest.YAML), &daemon))
	variable := daemon.Spec.Template.Spec.InitContainers[0].Env[1] // It has the release, as JSON.
	require.NotContains(t, variable.Value, "$")
	multiArch, err := release.Parse[release.MultiArch]([]byte(variable.Value))
	require.NoError(t, err)
	var received kubelet.KubeletConfiguration
	require.NoError(t, yaml.Unmarshal([]byte(multiArch.Settings[0].Text), &received))
	require.Equal(t, spec.Kubelet.ProviderID, received.ProviderID)
}

func TestUsersStatusReportFrequencyReplacesThatOfTheImage(t *testing.T) {
	require.FileExists(t, "../../../../cluster-images/base/"+path.Base(statusReportDropIn))
	img, spec := imageWithFiles(statusReportDropIn), clusterfile.Cluster{Kubelet: &kubelet.KubeletConfiguration{}}
	r, _ := releaseOf(t, img, spec, image.Nodes)
	require.Equal(t, img.Files["amd64"], r.Files)

	spec.Kubelet.NodeStatusReportFrequency.Duration = time.Minute
	r, _ = releaseOf(t, img, spec, image.Nodes)
	require.Equal(t, img.Files["amd64"][1:], r.Files) // All but the drop-in.
}

func TestDaemonIsCreatedWithPinnedVersionsOfPools(t *testing.T) {
	imageOf := func(tag string) *image.Image {
		return &image.Image{Daemons: []image.Manifest{{YAML: `{apiVersion: apps.yurtadm.io/v1alpha1, kind: UnitedDaemonSet,
 metadata: {name: agent, namespace: shop}, spec: {template: {spec: {containers: [{name: agent, image: "agent:` + tag + `"}]}}}}`}}}
	}
	objects, err := daemonsWithPinnedVersions(&state.Desired{
		Record: &state.Record{Spec: &clusterfile.Cluster{Pools: []clusterfile.Pool{{Name: "ahead"}, {Name: "same"}, {Name: "unpinned"}}}},
		Image:  imageOf("1"), PinnedImages: map[string]*source.ClusterImage{"ahead": {Image: imageOf("2")}, "same": {Image: imageOf("1")}},
	})
	require.NoError(t, err)
	require.Len(t, objects, 1)
	d := daemons.NewReference("", "")
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(objects[0].Object, d.UnitedDaemonSet))
	d.BaseTemplate = d.Spec.Template
	for pool, version := range map[string]string{"ahead": "2", "same": "1", "unpinned": "1"} {
		template, err := d.Template(daemons.Pool{Name: pool})
		require.NoError(t, err)
		require.Equal(t, version, apps.Version(template), pool)
		require.False(t, d.HasUserPatch(daemons.Pool{Name: pool}), pool)
	}
}

func TestNodePortsAreOnEveryAddressUnlessTheUserChooses(t *testing.T) {
	for want, set := range map[string][]string{"0.0.0.0/0": nil, "primary": {"primary"}} {
		spec := &clusterfile.Cluster{KubeProxy: &kubeproxy.KubeProxyConfiguration{NodePortAddresses: set}}
		spec.Default()
		stored, err := KubeProxyConfig(spec)
		require.NoError(t, err)
		var config kubeproxy.KubeProxyConfiguration
		require.NoError(t, yaml.Unmarshal([]byte(stored.Data["config.conf"]), &config))
		require.Equal(t, []string{want}, config.NodePortAddresses)
	}
}
