//go:build e2e

package kwok_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/test/kwok"
)

func (s *scenario) deployment(name, image string, replicas int32) *appsv1.Deployment {
	template := s.template(image)
	template.Labels["app"] = name
	return &appsv1.Deployment{ObjectMeta: s.meta(name), Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: *template,
	}}
}

// scale updates the scale subresource, as an autoscaler does.
func (s *scenario) scale(deployment *appsv1.Deployment, replicas int32) {
	s.Helper()
	scale := &autoscalingv1.Scale{ObjectMeta: s.meta(deployment.Name), Spec: autoscalingv1.ScaleSpec{Replicas: replicas}}
	s.must(cluster.SubResource("scale").Update(s.Context(), deployment, client.WithSubResourceBody(scale)))
}

// createPacePolicy creates a PacePolicy. In the scenario's own namespace, it waits until admission adds the
// policy's scheduling gate to new pods.
func (s *scenario) createPacePolicy(namespace string, kind v1alpha1.WorkloadKind, name string, spec v1alpha1.PacePolicySpec) *v1alpha1.PacePolicy {
	s.Helper()
	spec.TargetRef = v1alpha1.WorkloadReference{Kind: kind, Name: name}
	policy := &v1alpha1.PacePolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: spec}
	s.create(policy)
	if namespace == s.name {
		s.await("admission to gate a pod", func() error {
			if !s.wouldGate(policy, *s.template(v1)) {
				return fmt.Errorf("a pod of %s is not gated", name)
			}
			return nil
		})
	}
	return policy
}

// wouldGate reports whether admission adds a scheduling gate to a pod of the policy's workload. It uses a dry run.
func (s *scenario) wouldGate(policy *v1alpha1.PacePolicy, template corev1.PodTemplateSpec) bool {
	s.Helper()
	pod := &corev1.Pod{ObjectMeta: *template.ObjectMeta.DeepCopy(), Spec: *template.Spec.DeepCopy()}
	pod.Namespace, pod.Name = policy.Namespace, "probe"
	owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "DaemonSet", Name: policy.Spec.TargetRef.Name, UID: "probe", Controller: new(true)}
	if policy.Spec.TargetRef.Kind == v1alpha1.WorkloadDeployment {
		owner.Kind, owner.Name, pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = "ReplicaSet", owner.Name+"-abc", "abc"
	}
	pod.OwnerReferences = []metav1.OwnerReference{owner}
	s.must(cluster.Create(s.Context(), pod, client.DryRunAll))
	return isGated(pod)
}

func (s *scenario) awaitPolicy(policy *v1alpha1.PacePolicy, reason string) {
	s.Helper()
	s.await("PacePolicy "+policy.Name+" to have the reason "+reason, func() error {
		if err := read(s, policy); err != nil {
			return err
		}
		if ready := meta.FindStatusCondition(policy.Status.Conditions, v1alpha1.ConditionReady); ready == nil || ready.Reason != reason {
			return fmt.Errorf("%+v", policy.Status)
		}
		return nil
	})
}

// awaitBaseline waits until no ramp is in progress, n pods are available and the policy's baseline is n. Up to the
// baseline, a new pod replaces an earlier one and starts without delay.
func (s *scenario) awaitBaseline(policy *v1alpha1.PacePolicy, n int32) {
	s.Helper()
	s.await(fmt.Sprintf("a baseline of %d", n), func() error {
		if err := read(s, policy); err != nil {
			return err
		}
		if status := policy.Status; status.Ramp != nil || status.Baseline != n || status.Available != n {
			return fmt.Errorf("%+v", status)
		}
		return nil
	})
}

func (s *scenario) awaitPods(n int, what string, match func(*corev1.Pod) bool) {
	s.Helper()
	s.await(fmt.Sprintf("%d pods that are %s", n, what), func() error {
		if got := len(s.pods(match)); got != n {
			return fmt.Errorf("there are %d", got)
		}
		return nil
	})
}

func (s *scenario) pods(match func(*corev1.Pod) bool) []*corev1.Pod {
	var pods []*corev1.Pod
	for _, pod := range s.observedChanges.now().pods {
		if match(pod) {
			pods = append(pods, pod.DeepCopy())
		}
	}
	return pods
}

func isGated(pod *corev1.Pod) bool {
	return slices.Contains(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: v1alpha1.PaceGate})
}

func isStarting(pod *corev1.Pod) bool {
	return !isGated(pod) && !kwok.PodReady(pod) && pod.DeletionTimestamp == nil
}

func isReadyWith(image string) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool { return kwok.PodReady(pod) && imageOf(pod) == image }
}

// firstWaveThenSoak lets two pods start, and then soaks for longer than a test runs.
func firstWaveThenSoak() v1alpha1.PacePolicySpec {
	return v1alpha1.PacePolicySpec{Waves: []v1alpha1.PaceWave{{UpTo: *intOrString(2), Soak: seconds(3600)}}}
}

func TestADeploymentThatIsScaledUpStartsSlowlyAndSpeedsUp(t *testing.T) {
	s := newScenario(t, "scale")
	s.joinNodes(2, "a")
	web := s.deployment("web", v1, 0)
	s.create(web)
	policy := s.createPacePolicy(s.name, v1alpha1.WorkloadDeployment, "web", v1alpha1.PacePolicySpec{
		MaxStarting: intOrString(8),
		Waves:       []v1alpha1.PaceWave{{UpTo: *intOrString(2), Soak: seconds(3)}, {UpTo: intstr.FromString("40%"), MaxStarting: intOrString(4)}},
	})
	s.scale(web, 20)
	s.await("the first wave", func() error { return atLeast(2, len(s.pods(kwok.PodReady))) })
	s.scale(web, 30)
	s.awaitBaseline(policy, 30)

	var soakStart time.Time
	s.observedChanges.replay(func(c change, now state) {
		var ready, inProgress int
		for _, pod := range now.pods {
			if kwok.PodReady(pod) {
				ready++
			} else if isStarting(pod) {
				inProgress++
			}
		}
		if ready == 2 && soakStart.IsZero() {
			soakStart = c.seen
		}
		// The watch may have reported the second pod late.
		if soakStart.IsZero() || c.seen.Sub(soakStart) < 2*time.Second {
			require.LessOrEqual(t, ready+inProgress, 2)
		}
		if ready < 8 {
			require.LessOrEqual(t, inProgress, 4)
		}
		require.LessOrEqual(t, inProgress, 8)
	})
	require.Greater(t, s.observedChanges.peak(isStarting), 4)
	s.must(read(s, web))
	require.EqualValues(t, 3, web.Generation, "only the two scalings wrote the spec")
	s.requireNoControllerWrites()
}

func TestASurgingUpdateIsPacedAndOneThatStopsPodsFirstIsNot(t *testing.T) {
	s := newScenario(t, "update")
	s.joinNodes(1, "a")
	web := s.deployment("web", v1, 6)
	web.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxUnavailable: intOrString(0), MaxSurge: intOrString(6)}
	s.create(web)
	s.awaitPods(6, "ready", kwok.PodReady)
	policy := s.createPacePolicy(s.name, v1alpha1.WorkloadDeployment, "web", firstWaveThenSoak())
	s.awaitBaseline(policy, 6)

	edit(s, web, func() { web.Spec.Template.Spec.Containers[0].Image = v2 })
	s.awaitPods(2, "updated", isReadyWith(v2))
	s.waitForUnwantedActions()
	require.Len(t, s.pods(isReadyWith(v2)), 2)
	require.Len(t, s.pods(isReadyWith(v1)), 4)

	edit(s, web, func() {
		web.Spec.Template.Spec.Containers[0].Image = v3
		web.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxUnavailable: intOrString(3), MaxSurge: intOrString(1)}
	})
	s.awaitPods(6, "updated", isReadyWith(v3))
	s.awaitBaseline(policy, 6)
	require.Contains(t, policy.Status.Message, "maxUnavailable is not 0")
}

func TestPodsThatReplaceEvictedOnesAreNotDelayed(t *testing.T) {
	s := newScenario(t, "evict")
	s.joinNodes(1, "a")
	s.create(s.deployment("web", v1, 8))
	s.awaitPods(8, "ready", kwok.PodReady)
	s.awaitBaseline(s.createPacePolicy(s.name, v1alpha1.WorkloadDeployment, "web", firstWaveThenSoak()), 8)
	s.must(cluster.DeleteAllOf(t.Context(), &corev1.Pod{}, client.InNamespace(s.name)))
	s.await("new pods", func() error { return atLeast(16, len(s.nodesOfPodsCreatedWith(v1))) })
	s.awaitPods(8, "ready", kwok.PodReady)
}

func TestADaemonSetOnNodesThatMatchAtOnceStartsAtTheSetPace(t *testing.T) {
	s := newScenario(t, "match")
	s.joinNodes(*scaleTestNodes/2, "a")
	limit := *scaleTestNodes / 10
	policy := s.createPacePolicy(s.name, v1alpha1.WorkloadDaemonSet, "agent", v1alpha1.PacePolicySpec{MaxStarting: intOrString(int32(limit))})
	s.awaitPolicy(policy, "NoTarget")
	s.create(s.daemonSet(v1))
	s.awaitBaseline(policy, int32(len(s.nodes)))
	require.LessOrEqual(t, s.observedChanges.peak(isStarting), limit)
	require.Greater(t, s.observedChanges.peak(isStarting), 1)
}

func TestDeletingAPolicyRemovesOnlyItsOwnGates(t *testing.T) {
	s := newScenario(t, "ungate")
	s.joinNodes(1, "a")
	policy := s.createPacePolicy(s.name, v1alpha1.WorkloadDeployment, "web", firstWaveThenSoak())
	web, otherGate := s.deployment("web", v1, 6), corev1.PodSchedulingGate{Name: "example.com/theirs"}
	web.Spec.Template.Spec.SchedulingGates = []corev1.PodSchedulingGate{otherGate}
	s.create(web)
	s.create(s.deployment("web-other", v2, 5))
	s.awaitPods(5, "ready", isReadyWith(v2))
	s.await("all pods", func() error { return atLeast(6, len(s.nodesOfPodsCreatedWith(v1))) })
	s.awaitPods(4, "gated", isGated)

	s.must(cluster.Delete(t.Context(), policy))
	s.awaitPods(6, "as their Deployment created them", func(pod *corev1.Pod) bool {
		return slices.Equal(pod.Spec.SchedulingGates, []corev1.PodSchedulingGate{otherGate}) && pod.Labels[v1alpha1.PacedByLabel] == "" && len(pod.Annotations) == 0
	})
	require.Zero(t, s.observedChanges.peak(func(pod *corev1.Pod) bool { return imageOf(pod) == v2 && pod.Labels[v1alpha1.PacedByLabel] != "" }))
}

func TestCriticalPodsAreNeverGated(t *testing.T) {
	s := newScenario(t, "exempt")
	var addon appsv1.DeploymentList
	s.must(cluster.List(t.Context(), &addon, client.MatchingFields{metav1.ObjectNameField: kwok.Controller}))
	controller := addon.Items[0]
	controllerPolicy := s.createPacePolicy(controller.Namespace, v1alpha1.WorkloadDeployment, controller.Name, firstWaveThenSoak())
	s.awaitPolicy(controllerPolicy, "Exempt")
	require.False(t, s.wouldGate(controllerPolicy, controller.Spec.Template))

	for name, change := range map[string]func(*corev1.PodTemplateSpec){
		"host-network":     func(p *corev1.PodTemplateSpec) { p.Spec.HostNetwork = true },
		"node-critical":    func(p *corev1.PodTemplateSpec) { p.Spec.PriorityClassName = "system-node-critical" },
		"cluster-critical": func(p *corev1.PodTemplateSpec) { p.Spec.PriorityClassName = "system-cluster-critical" },
		"node-name":        func(p *corev1.PodTemplateSpec) { p.Spec.NodeName = "one" },
		// The pods of a UnitedDaemonSet have this label.
		"united": func(p *corev1.PodTemplateSpec) { p.Labels[v1alpha1.DaemonLabel] = "agent" },
	} {
		policy := s.createPacePolicy(s.name, v1alpha1.WorkloadDaemonSet, name, firstWaveThenSoak())
		set := s.daemonSet(v1)
		set.Name = name
		change(&set.Spec.Template)
		require.False(t, s.wouldGate(policy, set.Spec.Template), name)
		s.create(set)
		// A change of the policy triggers an immediate reconcile.
		edit(s, policy, func() { policy.Spec.MaxStarting = intOrString(1) })
		s.awaitPolicy(policy, "Exempt")
	}
}

func TestASecondPolicyForAWorkloadWaitsUntilTheFirstIsDeleted(t *testing.T) {
	s := newScenario(t, "rival")
	s.joinNodes(1, "a")
	first := s.createPacePolicy(s.name, v1alpha1.WorkloadDeployment, "web", firstWaveThenSoak())
	second := &v1alpha1.PacePolicy{ObjectMeta: s.meta("web-too"), Spec: *first.Spec.DeepCopy()}
	second.Spec.Waves[0].UpTo = *intOrString(3)
	s.create(second)
	s.awaitPolicy(second, "Conflict")
	time.Sleep(time.Second)
	web := s.deployment("web", v1, 6)
	s.create(web)
	s.awaitPods(2, "ready", kwok.PodReady)
	s.awaitPods(4, "gated", isGated)

	s.must(cluster.Delete(t.Context(), first))
	s.awaitPods(6, "ready", kwok.PodReady)
	edit(s, second, func() { second.Spec.MaxStarting = intOrString(9) })
	s.awaitBaseline(second, 6)
	s.scale(web, 12)
	s.awaitPods(9, "ready", kwok.PodReady)
	s.awaitPods(3, "gated", isGated)
}
