package daemons

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
)

func TestAPoolThatSharesASubsetCountsItsOwnNodes(t *testing.T) {
	d, pool := newDaemon(t, "subsets: [{name: picked, nodeNames: [picked]}]"), Pool{Name: "one"}
	d.Status.Subsets = []apps.SubsetStatus{{
		Name: apps.DefaultSubset, TargetRevision: "new", Phase: apps.PhaseOnlyOfflineLeft, Counts: apps.Counts{Desired: 40, Updated: 30, OfflineBehind: 10},
	}}
	var nodes []corev1.Node
	pods := map[string][]corev1.Pod{}
	add := func(name, revision string, ready corev1.ConditionStatus) {
		nodes = append(nodes, corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels.Set{openyurt.NodePoolLabel: pool.Name}},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}},
		})
		pods[name] = append(pods[name], corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Labels: labels.Set{apps.RevisionLabel: revision}}, Spec: corev1.PodSpec{NodeName: name},
			Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
		})
	}
	add("online", "new", corev1.ConditionTrue)
	add("picked", "other", corev1.ConditionTrue)
	status := d.countPool(pool, nodes, pods)
	require.Equal(t, apps.Counts{Desired: 1, Updated: 1, Available: 1}, status.Counts)
	require.Equal(t, apps.PhaseDone, status.Phase)

	add("offline", "old", corev1.ConditionUnknown)
	status = d.countPool(pool, nodes, pods)
	require.Equal(t, apps.Counts{Desired: 2, Updated: 1, Available: 1, Offline: 1, OfflineBehind: 1}, status.Counts)
	require.Equal(t, []string{"offline"}, status.OfflineNodes)
	require.Equal(t, apps.PhaseOnlyOfflineLeft, status.Phase)
}
