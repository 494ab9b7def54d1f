package rollout_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

func TestOnlyAReservedHostPortMakesMaxSurgeInvalid(t *testing.T) {
	withPort := func(hostPort int32) []corev1.Container {
		return []corev1.Container{{Name: "web", Ports: []corev1.ContainerPort{{ContainerPort: 80, HostPort: hostPort}}}}
	}
	sidecar := withPort(8080)
	sidecar[0].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	for name, c := range map[string]struct {
		pod     corev1.PodSpec
		message string
	}{
		"hostPort":                  {corev1.PodSpec{Containers: withPort(8080)}, "container web has hostPort 8080"},
		"sidecar":                   {corev1.PodSpec{InitContainers: sidecar}, "container web has hostPort 8080"},
		"hostNetwork":               {corev1.PodSpec{HostNetwork: true, Containers: withPort(0)}, "container web has port 80 with hostNetwork"},
		"containerPort":             {corev1.PodSpec{Containers: withPort(0)}, ""},
		"init container":            {corev1.PodSpec{InitContainers: withPort(8080)}, ""},
		"hostNetwork without ports": {corev1.PodSpec{HostNetwork: true, Containers: []corev1.Container{{}}}, ""},
	} {
		status := rollout.Plan(rollout.Input{
			Daemon:          &v1alpha1.UnitedDaemonSet{Spec: v1alpha1.UnitedDaemonSetSpec{Strategy: v1alpha1.Strategy{MaxSurge: intOrPercent("1")}}},
			TargetRevisions: map[string]rollout.Target{defaultSubset: {Revision: v1}},
			Revisions:       map[string]*rollout.Revision{v1: rollout.NewRevision(v1, &corev1.PodTemplateSpec{Spec: c.pod})},
		}, time.Now()).Status.Subsets[0]
		require.Equal(t, c.message != "", status.Phase == v1alpha1.PhaseInvalid, name)
		require.Contains(t, status.Message, c.message, name)
	}
}

func TestHostPortStopsOnlyASubsetThatSurgesUntilItIsFixed(t *testing.T) {
	one := intOrPercent("1")
	for name, strategy := range map[string]*v1alpha1.Strategy{
		"inherited":     nil,
		"in a wave":     {MaxUnavailable: one, Waves: []v1alpha1.Wave{{UpTo: *one}, {UpTo: *intOrPercent("100%"), MaxSurge: one}}},
		"in a rollback": {Waves: []v1alpha1.Wave{{UpTo: *intOrPercent("100%"), MaxUnavailable: one}}},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := byPool("a"), byPool("b") // Each is the subset of one pool.
			a.Strategy, b.Strategy = strategy, &v1alpha1.Strategy{MaxUnavailable: one}
			const nodesInNoPool = 0
			sim := newSimulator(t, nodesInNoPool, v1alpha1.Strategy{MaxSurge: one}, a, b)
			sim.revisions[v2] = rollout.NewRevision(v2, &corev1.PodTemplateSpec{Spec: corev1.PodSpec{
				Containers: []corev1.Container{{Image: "agent:v2", Ports: []corev1.ContainerPort{{HostPort: 8080}}}},
			}})
			sim.join(2, "a")
			sim.join(1, "b")
			sim.runUntil(v1alpha1.PhaseDone)

			sim.subsetRevisions["a"], sim.subsetRevisions["b"] = v2, v2
			sim.reconcile(allWritesSucceed)
			require.Equal(t, v1alpha1.PhaseInvalid, sim.status("a").Phase)
			require.Contains(t, sim.status("a").Message, "replace maxSurge with maxUnavailable")
			sim.run(time.Hour)
			require.Equal(t, counts{v1: 2, v2: 1}, sim.versions())

			sim.daemon.Spec.Subsets[0].Strategy = b.Strategy
			sim.run(time.Hour)
			require.Equal(t, counts{v2: 3}, sim.versions())
		})
	}
}
