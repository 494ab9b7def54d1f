package status

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

func TestLocalVolumeOfAnOfflineNodeIsNotReported(t *testing.T) {
	o := &observed{now: time.Now(), nodesListed: true, nodes: []corev1.Node{
		{ObjectMeta: metav1.ObjectMeta{Name: "online"}, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}},
		{ObjectMeta: metav1.ObjectMeta{Name: "offline"}},
	}}
	for _, node := range []string{"online", "offline", "removed"} {
		for _, phase := range []corev1.PersistentVolumePhase{corev1.VolumeBound, corev1.VolumeReleased} {
			volume := session.LocalVolume{Node: node}
			volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
			volume.Status = corev1.PersistentVolumeStatus{Phase: phase, LastPhaseTransitionTime: &metav1.Time{Time: o.now.Add(-time.Hour)}}
			o.localVolumes = append(o.localVolumes, volume)
		}
	}
	require.Equal(t, []string{"VolumeNotDeleted online", "VolumeNodeMissing removed"}, lists.Map(o.checkLocalVolumes(), func(f Finding) string { return string(f.Code) + " " + f.Node }))
}
