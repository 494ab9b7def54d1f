package plan

import (
	"errors"
	"net/netip"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubelet "k8s.io/kubelet/config/v1beta1"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

func TestVersionRules(t *testing.T) {
	require.NoError(t, errors.Join(checkUpgradePath("v1.36.8", "v1.36.8"), checkUpgradePath("v1.36.8", "v1.37.0")))
	require.ErrorContains(t, checkUpgradePath("v1.36.8", "v1.36.7"), "downgrade")
	require.ErrorContains(t, checkUpgradePath("v1.36.8", "v1.38.0"), "upgrade to 1.37 first")

	for version, allowed := range map[string]bool{"v1.36.8": true, "v1.33.0": true, "v1.36.9": false, "v1.32.9": false, "": true} {
		require.Equal(t, allowed, CheckSkew("v1.36.8", &image.Image{Kubernetes: version}) == nil, version)
	}
	nodes := []corev1.Node{{}, {ObjectMeta: metav1.ObjectMeta{Name: "till"}, Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{KubeletVersion: "v1.33.5"}}}}
	require.NoError(t, errors.Join(checkKubeletSkew(nodes, "v1.36.8"), CheckNoDowngrade(nodes, &image.Image{Kubernetes: "v1.33.5"})))
	require.ErrorContains(t, checkKubeletSkew(nodes, "v1.37.0"), "node till runs kubelet v1.33.5")
	require.ErrorContains(t, CheckNoDowngrade(nodes, &image.Image{Kubernetes: "v1.33.4"}), "--allow-downgrade")
}

func recordWithTwoHosts() *state.Record {
	const seed, controlPlanes, nodes, hasHostIDs = 1, 1, 1, true
	return newFleet(seed, controlPlanes, nodes, hasHostIDs).record
}

func TestImmutableSettingsAreRejectedByName(t *testing.T) {
	stored := recordWithTwoHosts()
	stored.EnsurePool("one")
	file := state.CloneSpec(stored.Spec)
	// checkImmutable takes the user's input, and then the same spec with defaults applied.
	require.NoError(t, checkImmutable(stored, &clusterfile.Cluster{}, file))

	file.ServiceSubnet = netip.MustParsePrefix("10.97.0.0/16")
	file.Kubeadm = &kubeadm.ClusterConfiguration{
		Etcd:              kubeadm.Etcd{Local: &kubeadm.LocalEtcd{DataDir: "/data/etcd"}},
		ControllerManager: kubeadm.ControlPlaneComponent{ExtraArgs: []kubeadm.Arg{{Name: "node-cidr-mask-size", Value: "25"}}},
	}
	file.Hosts[1].ControlPlane, file.Pools[0].Cloud = true, true
	require.Regexp(t, `(?s)service subnet.*node-cidr-mask-size.*etcd's dataDir.*192.168.0.\d+ .*role.*pool one .*type`, checkImmutable(stored, file, file))
}

func TestInitKeepsOmittedSettingsAndRejectsDifferentOnes(t *testing.T) {
	const bootstrapping = true
	r, img := recordWithTwoHosts(), &image.Image{Name: "site-v1"}
	r.Image = state.NewImageRef(img)
	require.NoError(t, CheckInitMatches(r, &clusterfile.Cluster{}, r.Spec, img, !bootstrapping))

	requested := &clusterfile.Cluster{PodSubnet: netip.MustParsePrefix("10.0.0.0/8"), Kubelet: &kubelet.KubeletConfiguration{MaxPods: 7}, DefinedAt: "Clusterfile:1"}
	otherImage := &image.Image{Name: "other", Root: v1.Descriptor{Digest: v1.Hash{Hex: "9"}}}
	err := CheckInitMatches(r, requested, r.Spec, otherImage, !bootstrapping)
	require.Regexp(t, `(?s)image +is site-v1 .*, not other .*pod subnet +is 10.208.0.0/12, not 10.0.0.0/8.*KubeletConfiguration +differs`, err.Error())

	// While bootstrapping, a setting that prevented the control plane from starting can be corrected.
	requested.PodSubnet = r.Spec.PodSubnet
	require.NoError(t, CheckInitMatches(r, requested, r.Spec, img, bootstrapping))
	CopySettingsForRetry(r, requested, bootstrapping)
	require.EqualValues(t, 7, r.Spec.Kubelet.MaxPods)
}
