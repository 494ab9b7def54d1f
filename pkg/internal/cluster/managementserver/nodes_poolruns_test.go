package managementserver

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const inRun, notInRun = true, false

// newReadyNode returns a node that is active in a PoolRun named "patch" if isInRun is set.
func newReadyNode(name string, set labels.Set, isInRun bool) *corev1.Node {
	if isInRun {
		set = labels.Merge(set, labels.Set{apps.ActivePoolRunLabel: "patch"})
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: set},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
}

func TestAControlPlaneDoesNotRebootWhileAnotherIsInARun(t *testing.T) {
	api := fake.NewClientBuilder().WithObjects(newReadyNode("cp1", labels.Set{constants.LabelNodeRoleControlPlane: ""}, inRun), newReadyNode("box1", nil, inRun)).Build()
	require.ErrorContains(t, checkNoOtherControlPlaneInPoolRun(t.Context(), api, "cp2"), "the PoolRun patch is active on the control plane cp1")
	require.NoError(t, checkNoOtherControlPlaneInPoolRun(t.Context(), api, "cp1"))
}

func TestTheLastNodeOfASiteDoesNotRebootDuringARun(t *testing.T) {
	for _, shop := range []labels.Set{{openyurt.NodePoolLabel: "shop"}, {openyurt.NodePoolLabel: "shop", nodeconfig.SiteLabel: "oslo"}} {
		box1, box2 := newReadyNode("box1", shop, inRun), newReadyNode("box2", shop, notInRun)
		elsewhere := newReadyNode("elsewhere", labels.Set{openyurt.NodePoolLabel: "shop", nodeconfig.SiteLabel: "bergen"}, notInRun)
		api := fake.NewClientBuilder().WithObjects(box1, box2, elsewhere).Build()
		require.ErrorContains(t, checkSiteStaysUpDuringPoolRun(t.Context(), api, box2), "the PoolRun patch is active on box1")
		require.NoError(t, checkSiteStaysUpDuringPoolRun(t.Context(), api, box1))
		require.NoError(t, checkSiteStaysUpDuringPoolRun(t.Context(), api, elsewhere))
		require.NoError(t, api.Create(t.Context(), newReadyNode("box3", shop, notInRun)))
		require.NoError(t, checkSiteStaysUpDuringPoolRun(t.Context(), api, box2))
	}
}
