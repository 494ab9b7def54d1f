package pools

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

func controlPlaneNode(name string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{constants.LabelNodeRoleControlPlane: ""}}}
}

func TestPoolCommandsProtectControlPlanes(t *testing.T) {
	r := &state.Record{
		Spec: &clusterfile.Cluster{
			Hosts: []clusterfile.Host{{Address: "a", ControlPlane: true}, {Address: "b", ControlPlane: true, Schedulable: true, Pool: "shop"}},
			Pools: []clusterfile.Pool{{Name: "shop"}, {Name: "near"}, {Name: "far", Site: "east"}, {Name: "pinned"}},
		},
		HostEntries: []state.HostEntry{{Address: "a", Node: "dedicated"}, {Address: "b", Node: "box"}},
		PinnedPools: []state.PinnedVersions{{Name: "pinned", Daemons: []string{"ns/agent"}}},
	}
	require.NoError(t, checkControlPlaneMove(r, controlPlaneNode("box"), "near"))
	require.NoError(t, checkControlPlaneMove(r, &corev1.Node{}, "far"))
	require.NoError(t, checkControlPlaneMove(nil, controlPlaneNode("box"), "far"))
	require.ErrorContains(t, checkControlPlaneMove(r, controlPlaneNode("dedicated"), "near"), "runs no workloads")
	require.ErrorContains(t, checkControlPlaneMove(r, controlPlaneNode("unknown"), "near"), "is not in the cluster's spec")
	require.ErrorContains(t, checkControlPlaneMove(r, controlPlaneNode("box"), "far"), "must stay in the control planes' site")
	require.ErrorContains(t, checkControlPlaneMove(r, controlPlaneNode("box"), "pinned"), "has its own versions")

	require.ErrorContains(t, checkSiteChange(r, clusterfile.Pool{Name: "shop", Site: "east"}), "must stay in the control planes' site")
	require.NoError(t, checkSiteChange(r, clusterfile.Pool{Name: "near", Site: "east"}))
	require.ErrorContains(t, checkHasNoControlPlane(r, "shop"), "still has control plane box")
	require.NoError(t, checkHasNoControlPlane(r, "near"))
}

func TestAnOlderPoolImageIsNoDowngradeOfAControlPlane(t *testing.T) {
	const allowDowngrade = false
	node, older := controlPlaneNode("box"), &image.Image{}
	node.Status.NodeInfo.KubeletVersion, older.Kubernetes = "v1.37.0", "v1.36.0"
	require.NoError(t, CheckImage("shop", []corev1.Node{*node}, older, allowDowngrade))
	node.Labels = nil
	require.ErrorContains(t, CheckImage("shop", []corev1.Node{*node}, older, allowDowngrade), "--allow-downgrade")
}
