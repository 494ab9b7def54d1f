package pool

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func taint(key, value string) corev1.Taint {
	return corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffectNoSchedule}
}

func TestANodeKeepsItsOwnAttributesThroughEveryPool(t *testing.T) {
	original := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"own": "1"}, Annotations: map[string]string{"own": "2"}},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{taint("own", "3")}},
	}
	node := original.DeepCopy()
	first := attributes{
		Labels: map[string]string{"site": "a", "camera": ""}, Annotations: map[string]string{"owner": "a"},
		Taints: []corev1.Taint{taint("site", "a"), taint("thin", "")},
	}
	second := attributes{Labels: map[string]string{"site": "b"}, Taints: []corev1.Taint{taint("site", "b")}}

	require.NoError(t, first.apply(node))
	require.Equal(t, map[string]string{"own": "1", "site": "a", "camera": ""}, node.Labels)
	again := node.DeepCopy()
	require.NoError(t, first.apply(again))
	require.False(t, hasRelevantChange(node, again))

	require.NoError(t, second.apply(node))
	require.Equal(t, map[string]string{"own": "1", "site": "b"}, node.Labels)
	require.NotContains(t, node.Annotations, "owner")
	require.Equal(t, []corev1.Taint{taint("own", "3"), taint("site", "b")}, node.Spec.Taints)

	require.NoError(t, attributes{}.apply(node))
	require.Equal(t, original, node)
}

func TestValueChangedByOthersIsNotRemoved(t *testing.T) {
	node := &corev1.Node{}
	require.NoError(t, attributes{Labels: map[string]string{"site": "a"}, Taints: []corev1.Taint{taint("site", "a")}}.apply(node))
	node.Labels["site"], node.Spec.Taints[0].Value = "mine", "mine"
	require.NoError(t, attributes{}.apply(node))
	require.Equal(t, map[string]string{"site": "mine"}, node.Labels)
	require.Equal(t, []corev1.Taint{taint("site", "mine")}, node.Spec.Taints)
}

func TestAttributesAppliedByOpenYurtAreRemoved(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Labels:      map[string]string{"region": "north"},
		Annotations: map[string]string{"nodepool.openyurt.io/previous-attributes": `{"labels":{"region":"north"}}`},
	}}
	require.NoError(t, attributes{}.apply(node))
	require.Empty(t, node.Labels)
	require.Empty(t, node.Annotations)
}

func TestPoolCannotSetReservedKeys(t *testing.T) {
	wanted, reserved := attributesOf(&openyurt.NodePool{Spec: openyurt.NodePoolSpec{
		Labels:      map[string]string{openyurt.NodePoolLabel: "other", v1alpha1.NodeLabelPrefix + "agent": "x", "site": "a"},
		Annotations: map[string]string{appliedAnnotation: "{}"},
	}})
	require.Equal(t, map[string]string{"site": "a"}, wanted.Labels)
	require.Empty(t, wanted.Annotations)
	require.Equal(t, []string{openyurt.NodePoolLabel, v1alpha1.NodeLabelPrefix + "agent", appliedAnnotation}, reserved)
}

func TestAPoolCannotChangeTheSiteTypeOrProgramsOfAControlPlane(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{controlPlaneLabel: "", openyurt.EdgeWorkerLabel: "false"}}}
	wanted := attributes{Labels: map[string]string{"camera": "1", nodeconfig.SiteLabel: "east", openyurt.EdgeWorkerLabel: "true", nodeconfig.ManagedProgramsLabel: "managed"}}
	require.NoError(t, wanted.apply(node))
	require.Equal(t, map[string]string{controlPlaneLabel: "", openyurt.EdgeWorkerLabel: "false", "camera": "1"}, node.Labels)
	require.Len(t, wanted.Labels, 4, "the pool's other nodes get all of them")
}
