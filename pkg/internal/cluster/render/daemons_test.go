package render

import (
	"testing"

	"github.com/stretchr/testify/require"
	kubelet "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func TestKubeletSettingsReachNodesAsTyped(t *testing.T) {
	img := &image.Image{Kubernetes: "v1.36.8", Containers: []image.Container{{Name: state.YurtNodeImage + ":1"}, {Name: state.SandboxImage + ":1"}}}
	spec := &clusterfile.Cluster{Kubelet: &kubelet.KubeletConfiguration{ProviderID: "$(POD_UID) $$ \"'\n{{.}} 杭州"}}
	spec.Default()
	manifest, err := programsDaemon(img, spec)
	require.NoError(t, err)
	var daemon apps.UnitedDaemonSet
	require.NoError(t, yaml.UnmarshalStrict([]byte(manifest.YAML), &daemon))
	variable := daemon.Spec.Template.Spec.InitContainers[0].Env[1]
	require.NotContains(t, variable.Value, "$")
	offer, err := release.Parse[release.Offer]([]byte(variable.Value))
	require.NoError(t, err)
	var arrived kubelet.KubeletConfiguration
	require.NoError(t, yaml.Unmarshal([]byte(offer.Settings[0].Text), &arrived))
	require.Equal(t, spec.Kubelet.ProviderID, arrived.ProviderID)
}
