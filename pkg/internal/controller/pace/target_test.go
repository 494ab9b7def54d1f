package pace

import (
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// StopsFirst is whether an update stops old pods before their replacements are available.
func TestStopsFirstRoundsLikeTheDeploymentController(t *testing.T) {
	for _, c := range []struct {
		replicas           int32
		unavailable, surge string
		want               bool
	}{
		{4, "25%", "25%", true},
		{3, "25%", "25%", false},
		{3, "25%", "0", true},
		{100, "0", "1", false},
		{0, "0", "25%", false},
	} {
		var d appsv1.Deployment
		d.Spec.Replicas = &c.replicas
		d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.Parse(c.unavailable)), MaxSurge: new(intstr.Parse(c.surge))}
		require.Equal(t, c.want, fromDeployment(&d).StopsFirst, "%+v", c)
	}
	recreate := &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Strategy: appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType}}}
	require.True(t, fromDeployment(recreate).StopsFirst)
}

func TestAnOnDeleteDaemonSetWithOldPodsIsNotUpdating(t *testing.T) {
	set := &appsv1.DaemonSet{Status: appsv1.DaemonSetStatus{CurrentNumberScheduled: 5, UpdatedNumberScheduled: 2}}
	set.Spec.UpdateStrategy = appsv1.DaemonSetUpdateStrategy{Type: appsv1.RollingUpdateDaemonSetStrategyType, RollingUpdate: &appsv1.RollingUpdateDaemonSet{}}
	require.True(t, fromDaemonSet(set).Updating)
	set.Spec.UpdateStrategy.Type = appsv1.OnDeleteDaemonSetStrategyType
	require.False(t, fromDaemonSet(set).Updating)
}

func TestOnlyOwnedActivePodsCount(t *testing.T) {
	newPod := func(name, replicaSet string, phase corev1.PodPhase) *pod {
		p := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "offline"}, Status: corev1.PodStatus{Phase: phase}}
		p.Name, p.Labels = name, map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: "abc"}
		if replicaSet != "" {
			p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: replicaSet, Controller: new(true)}}
		}
		return stripPod(p)
	}
	pods := []*pod{
		newPod("own", "web-abc", corev1.PodPending), newPod("evicted", "web-abc", corev1.PodFailed),
		newPod("similar-name", "web-other-abc", corev1.PodRunning), newPod("orphan", "", corev1.PodRunning),
	}
	web := &target{ref: v1alpha1.WorkloadReference{Kind: v1alpha1.WorkloadDeployment, Name: "web"}}
	workload, unowned := web.workloadWithPods(pods, func(node string) bool { return node == "offline" })
	require.Len(t, workload.Pods, 1)
	require.Equal(t, "own", workload.Pods[0].Name)
	require.True(t, workload.Pods[0].Offline)
	require.Equal(t, pods[2:], unowned)
}
