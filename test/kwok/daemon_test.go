//go:build e2e

package kwok_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/test/kwok"
)

// Keywords in an image's name tell kwok how its pods behave: see the comment of package kwok. These pods take
// 300 ms to start ("slow") and 200 ms to stop ("linger"), so that a violation lasts long enough to be observed.
const (
	v1 = "agent:v1-slow-300ms-linger-200ms"
	v2 = "agent:v2-slow-300ms-linger-200ms"
	v3 = "agent:v3-slow-300ms-linger-200ms"
)

// daemon is a scenario's UnitedDaemonSet. Its invariants are checked against the scenario's history when the
// test ends. The checker also counts disruptions: updates that left a node without a working pod.
type daemon struct {
	*scenario
	*v1alpha1.UnitedDaemonSet
}

func (s *scenario) createDaemon(spec v1alpha1.UnitedDaemonSetSpec) daemon {
	s.Helper()
	spec.Strategy = withoutDefaultSoak(spec.Strategy)
	d := daemon{s, &v1alpha1.UnitedDaemonSet{ObjectMeta: s.meta("agent"), Spec: spec}}
	s.create(d.UnitedDaemonSet)
	s.Cleanup(func() { require.Empty(s, checkInvariants(s.observedChanges).violations) })
	return d
}

// withoutDefaultSoak disables the default soak, so that tests of other behaviour do not wait for it.
func withoutDefaultSoak(strategy v1alpha1.Strategy) v1alpha1.Strategy {
	if n := len(strategy.Waves); n == 0 || strategy.Waves[n-1].UpTo.Type == intstr.Int {
		strategy.Waves = append(slices.Clip(strategy.Waves), v1alpha1.Wave{UpTo: intstr.FromString("100%")})
	}
	for i := range strategy.Waves {
		strategy.Waves[i].Soak = cmp.Or(strategy.Waves[i].Soak, seconds(0))
	}
	return strategy
}

// createRunningDaemon creates a daemon with the image v1, and waits until every node of the scenario runs it.
func (s *scenario) createRunningDaemon(strategy v1alpha1.Strategy, subsets ...v1alpha1.Subset) daemon {
	s.Helper()
	d := s.createDaemon(v1alpha1.UnitedDaemonSetSpec{Template: s.template(v1), Strategy: strategy, Subsets: subsets})
	s.awaitImage(v1, s.nodes...)
	d.awaitPhase(v1alpha1.PhaseDone)
	return d
}

func (d daemon) edit(change func()) {
	d.Helper()
	edit(d.scenario, d.UnitedDaemonSet, change)
}

func (d daemon) setImage(image string) {
	d.Helper()
	d.edit(func() { d.Spec.Template.Spec.Containers[0].Image = image })
}

func (d daemon) awaitPhase(phase v1alpha1.Phase) {
	d.Helper()
	d.await("phase "+string(phase), func() error {
		if err := read(d.scenario, d.UnitedDaemonSet); err != nil {
			return err
		}
		if d.Status.ObservedGeneration != d.Generation || d.Status.Phase != phase {
			return fmt.Errorf("generation %d has %+v", d.Generation, d.Status)
		}
		return nil
	})
}

// awaitImage waits until each node has just one pod, of that image and ready.
func (s *scenario) awaitImage(image string, nodes ...string) {
	s.Helper()
	s.await("pods of "+image, func() error {
		now := s.observedChanges.now()
		for _, node := range nodes {
			if pods := now.daemonPods(node); len(pods) != 1 || imageOf(pods[0]) != image || !kwok.PodReady(pods[0]) {
				var has []string
				for _, pod := range pods {
					has = append(has, fmt.Sprintf("%s (ready: %t)", imageOf(pod), kwok.PodReady(pod)))
				}
				u := &v1alpha1.UnitedDaemonSet{ObjectMeta: s.meta("agent")}
				_ = read(s, u)
				return fmt.Errorf("%s has %v, and the status is %+v", node, has, u.Status.Subsets)
			}
		}
		return nil
	})
}

// nodesOfPodsCreatedWith returns the node of every pod that was ever created with an image, in order of creation.
func (s *scenario) nodesOfPodsCreatedWith(image string) []string {
	var nodes []string
	seen := sets.New[types.UID]()
	s.observedChanges.replay(func(c change, _ state) {
		if pod, ok := c.object.(*corev1.Pod); ok && !isPrePullPod(pod) && imageOf(pod) == image && !seen.Has(pod.UID) {
			seen.Insert(pod.UID)
			nodes = append(nodes, nodeOf(pod))
		}
	})
	return nodes
}

func imagePatch(image string) *runtime.RawExtension {
	return &runtime.RawExtension{Raw: fmt.Appendf(nil, `{"spec":{"containers":[{"name":"agent","image":%q}]}}`, image)}
}

func TestEachArchitectureRunsItsOwnVersion(t *testing.T) {
	s := newScenario(t, "arch")
	const pool = "a"
	amd, arm := s.joinNodes(3, pool), s.joinNodes(6, pool, corev1.LabelArchStable, "arm64")
	byArch := func(arch string) v1alpha1.Subset {
		return v1alpha1.Subset{Name: arch, NodeSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelArchStable: arch}}}
	}
	d := s.createRunningDaemon(v1alpha1.Strategy{MaxUnavailable: intOrString(2)}, byArch("amd64"), byArch("arm64"))

	d.edit(func() { d.Spec.Subsets[1].Patch = imagePatch(v2) })
	s.awaitImage(v2, arm...)
	s.awaitImage(v1, amd...)
	d.awaitPhase(v1alpha1.PhaseDone)

	d.edit(func() {
		slices.Reverse(d.Spec.Subsets)
		d.Spec.Subsets[0].Name, d.Spec.Subsets[1].Name = "small", "large"
		d.Spec.Strategy.MaxUnavailable = intOrString(3)
	})
	d.awaitPhase(v1alpha1.PhaseDone)
	s.requireNoControllerWrites()
	require.ElementsMatch(t, s.nodes, s.nodesOfPodsCreatedWith(v1), "no pod is restarted by another subset's change, or by one of names, order or strategy")
	require.ElementsMatch(t, arm, s.nodesOfPodsCreatedWith(v2))
	require.Equal(t, len(arm), checkInvariants(s.observedChanges).disruptions)
}

func TestARolloutContinuesWhenMoreNodesAreOfflineThanTheBudget(t *testing.T) {
	s := newScenario(t, "offline")
	online, disconnected, notReady := s.joinNodes(3, "a"), s.joinNodes(4, "a"), s.joinNodes(1, "a")
	template := s.template(v1)
	template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	d := s.createDaemon(v1alpha1.UnitedDaemonSetSpec{Template: template})
	s.awaitImage(v1, s.nodes...)
	d.awaitPhase(v1alpha1.PhaseDone)
	s.must(cluster.SetNotReady(t.Context(), notReady...))
	s.must(cluster.Disconnect(t.Context(), disconnected...))
	s.awaitNodes(corev1.ConditionUnknown, disconnected...)

	d.setImage(v2)
	s.awaitImage(v2, slices.Concat(online, notReady)...)
	d.awaitPhase(v1alpha1.PhaseOnlyOfflineLeft)
	require.ElementsMatch(t, disconnected, d.Status.Subset(v1alpha1.DefaultSubset).OfflineNodes)
	s.requireNoControllerWrites()

	// Their pods look unhealthy at first. The budget must still apply to them.
	s.must(cluster.Reconnect(t.Context(), disconnected...))
	s.awaitImage(v2, s.nodes...)
	d.awaitPhase(v1alpha1.PhaseDone)
}

func TestANodeThatWentOfflineDuringAPrePullPullsAgainWhenItReturns(t *testing.T) {
	s := newScenario(t, "repull")
	node := s.joinNodes(1, "a")[0]
	d := s.createRunningDaemon(v1alpha1.Strategy{})
	d.setImage("agent:missing")
	d.awaitPhase(v1alpha1.PhaseBlocked)
	isPulling := func(pod *corev1.Pod) bool { return isPrePullPod(pod) && pod.DeletionTimestamp == nil }
	s.awaitPods(1, "pre-pull pods", isPulling)
	// The finalizer stands for a kubelet that removes the old pod only some time after its node is Ready again.
	old := s.pods(isPulling)[0]
	edit(s, old, func() { old.Finalizers = []string{"example.com/slow-kubelet"} })
	pullDaemonSet := &appsv1.DaemonSet{ObjectMeta: s.meta(metav1.GetControllerOf(old).Name)}

	s.must(cluster.Disconnect(t.Context(), node))
	s.awaitNodes(corev1.ConditionUnknown, node)
	s.awaitGone(pullDaemonSet)
	s.awaitPods(0, "pre-pull pods", isPulling)
	s.must(cluster.Reconnect(t.Context(), node))
	s.awaitNodes(corev1.ConditionTrue, node)
	time.Sleep(5 * time.Second) // Kubernetes handles the node's new labels and taints while the old pod still exists.
	edit(s, old, func() { old.Finalizers = nil })
	s.awaitPods(1, "pre-pull pods", isPulling)
}

func TestNoUpdateStartsOnANodeWhoseLeaseIsNotRenewed(t *testing.T) {
	s := newScenario(t, "silent")
	disconnected, online := s.joinNodes(3, "a"), s.joinNodes(2, "a")
	d := s.createRunningDaemon(v1alpha1.Strategy{MaxUnavailable: intOrString(5), PrePull: new(false)})
	s.must(cluster.Disconnect(t.Context(), disconnected...))
	// Wait until the nodes have missed two Lease renewals, but are not Unknown yet.
	time.Sleep(leaseDuration * 7 / 12)
	d.setImage(v2)
	d.awaitPhase(v1alpha1.PhaseOnlyOfflineLeft)
	require.ElementsMatch(t, online, s.nodesOfPodsCreatedWith(v2))
	require.Equal(t, len(online), checkInvariants(s.observedChanges).disruptions)
}

func TestANodeThatDisconnectsDuringItsUpdateCountsAgainstTheBudgetAndThenFails(t *testing.T) {
	s := newScenario(t, "cut")
	s.joinNodes(4, "a")
	d := s.createRunningDaemon(v1alpha1.Strategy{ProgressDeadline: seconds(25)})
	const neverReady = "agent:v2-stuck"
	d.setImage(neverReady)
	s.await("the first update", func() error { return atLeast(1, len(s.nodesOfPodsCreatedWith(neverReady))) })
	first := s.nodesOfPodsCreatedWith(neverReady)
	s.must(cluster.Disconnect(t.Context(), first...))
	s.awaitNodes(corev1.ConditionUnknown, first...)

	d.awaitPhase(v1alpha1.PhaseFailed)
	require.Equal(t, first[0], d.Status.Subset(v1alpha1.DefaultSubset).FailedNodes[0].Name)
	require.Equal(t, first, s.nodesOfPodsCreatedWith(neverReady))
}

func TestNodesThatChangePoolAreUpdatedWithinTheBudget(t *testing.T) {
	s := newScenario(t, "relabel")
	relabelled, same := s.joinNodes(6, "a"), s.joinNodes(2, "a")
	d := s.createRunningDaemon(v1alpha1.Strategy{MaxUnavailable: intOrString(2)},
		v1alpha1.Subset{Name: "a", Pool: "a"}, v1alpha1.Subset{Name: "b", Pool: "b", Patch: imagePatch(v2)}, v1alpha1.Subset{Name: "c", Pool: "c"})
	s.must(cluster.MoveToPool(t.Context(), "b", relabelled...))
	s.must(cluster.MoveToPool(t.Context(), "c", same...))
	s.awaitImage(v2, relabelled...)
	d.awaitPhase(v1alpha1.PhaseDone)
	require.Equal(t, len(relabelled), checkInvariants(s.observedChanges).disruptions, "moving between subsets with the same version restarts nothing")
}

func TestNodesThatJoinAtOnceStartTheirPodsWithinMaxStarting(t *testing.T) {
	s := newScenario(t, "flood")
	limit := *scaleTestNodes / 10
	d := s.createRunningDaemon(v1alpha1.Strategy{MaxStarting: intOrString(int32(limit))})
	s.awaitImage(v1, s.addNodes(*scaleTestNodes, "a")...)
	d.awaitPhase(v1alpha1.PhaseDone)
	peak := s.observedChanges.peak(func(pod *corev1.Pod) bool { return !isPrePullPod(pod) && !kwok.PodReady(pod) })
	require.LessOrEqual(t, peak, limit)
	require.Greater(t, peak, 1)
}

func TestAnOldPodStaysWhereTheNewOneCouldNotStart(t *testing.T) {
	s := newScenario(t, "blocked")
	tainted, others := s.joinNodes(2, "a"), s.joinNodes(3, "a")
	d := s.createRunningDaemon(v1alpha1.Strategy{})

	d.setImage("agent:missing")
	d.awaitPhase(v1alpha1.PhaseBlocked)
	require.Zero(t, checkInvariants(s.observedChanges).disruptions, "a failed pull costs no downtime")

	taint := func(taints ...corev1.Taint) {
		for _, name := range tainted {
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
			edit(s, node, func() { node.Spec.Taints = taints })
		}
	}
	taint(corev1.Taint{Key: "example.com/busy", Effect: corev1.TaintEffectNoSchedule})
	time.Sleep(time.Second)
	d.setImage(v2)
	s.awaitImage(v2, others...)
	d.awaitPhase(v1alpha1.PhaseBlocked)
	require.EqualValues(t, len(tainted), d.Status.Blocked)
	s.awaitImage(v1, tainted...)

	taint()
	s.awaitImage(v2, s.nodes...)
}

func TestBrokenPodsAreUpdatedFirstAndOutsideTheBudgetButNotWhilePaused(t *testing.T) {
	s := newScenario(t, "broken")
	s.joinNodes(3, "a")
	broken := s.joinNodes(3, "a")
	d := s.createRunningDaemon(v1alpha1.Strategy{PrePull: new(false)})
	for _, node := range broken {
		s.must(cluster.CrashPod(t.Context(), s.observedChanges.now().daemonPods(node)[0].DeepCopy()))
	}
	const fix = "agent:v2-slow-4s"
	d.edit(func() { d.Spec.Paused, d.Spec.Template.Spec.Containers[0].Image = true, fix })
	d.awaitPhase(v1alpha1.PhasePaused)
	s.waitForUnwantedActions()
	require.Empty(t, s.nodesOfPodsCreatedWith(fix))

	d.edit(func() { d.Spec.Paused = false })
	s.awaitImage(fix, s.nodes...)
	require.Subset(t, s.nodesOfPodsCreatedWith(fix)[:len(broken)+1], broken, "one healthy node may be updated at the same time")
	require.Greater(t, s.observedChanges.peak(func(pod *corev1.Pod) bool { return imageOf(pod) == fix && !kwok.PodReady(pod) }), 1)
}

func TestANewNodeGetsTheStableVersionUntilTheLastWaveHasPassed(t *testing.T) {
	s := newScenario(t, "waves")
	s.joinNodes(5, "a")
	d := s.createRunningDaemon(v1alpha1.Strategy{Waves: []v1alpha1.Wave{
		{UpTo: *intOrString(1), Soak: seconds(2)},
		{UpTo: intstr.FromString("100%"), MaxUnavailable: intOrString(3), Approval: true},
	}})
	d.setImage(v2)
	d.awaitPhase(v1alpha1.PhaseWaitingForApproval)
	s.awaitImage(v1, s.joinNodes(1, "a")...)
	require.Len(t, s.nodesOfPodsCreatedWith(v2), 1)

	d.edit(func() { s.must(d.Approve(v1alpha1.DefaultSubset)) })
	s.awaitImage(v2, s.nodes...)
	d.awaitPhase(v1alpha1.PhaseDone)
	late := s.joinNodes(1, "a")
	s.awaitImage(v2, late...)
	require.NotContains(t, s.nodesOfPodsCreatedWith(v1), late[0])
}

func TestAVersionThatCrashesIsRolledBackAndRetriedOnlyOnRequest(t *testing.T) {
	t.Parallel()
	// "agent:flaky" is ready at first, and crashes during the soak.
	for name, image := range map[string]string{"crash": "agent:crash", "soak": "agent:flaky"} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t, name)
			s.joinNodes(5, "a")
			d := s.createRunningDaemon(v1alpha1.Strategy{
				MaxUnavailable: intOrString(3), OnFailure: v1alpha1.FailureRollback, ProgressDeadline: seconds(20),
				Waves: []v1alpha1.Wave{{UpTo: *intOrString(2), Soak: seconds(60)}},
			})
			d.setImage(image)
			d.awaitPhase(v1alpha1.PhaseRolledBack)
			s.awaitImage(v1, s.nodes...)
			s.requireNoControllerWrites()
			tried := len(s.nodesOfPodsCreatedWith(image))
			require.Contains(t, []int{1, 2}, tried, "only the first wave gets it")

			d.edit(func() { s.must(d.Retry(v1alpha1.DefaultSubset)) })
			s.await("the retry", func() error { return atLeast(tried+1, len(s.nodesOfPodsCreatedWith(image))) })
		})
	}
}

func TestByDefaultAVersionThatCrashesOnceItIsReadyStopsAtOneNode(t *testing.T) {
	s := newScenario(t, "canary")
	s.joinNodes(3, "a")
	d := s.createRunningDaemon(v1alpha1.Strategy{MaxUnavailable: intOrString(3)})
	// createRunningDaemon added a wave that disables the default soak. Remove it.
	d.edit(func() { d.Spec.Strategy.Waves = nil })
	d.setImage("agent:flaky")
	d.awaitPhase(v1alpha1.PhaseFailed)
	require.Len(t, s.nodesOfPodsCreatedWith("agent:flaky"), 1)

	d.setImage(v2)
	s.awaitImage(v2, s.nodes...)
	d.awaitPhase(v1alpha1.PhaseSoaking)
	require.Equal(t, s.nodesOfPodsCreatedWith("agent:flaky")[0], s.nodesOfPodsCreatedWith(v2)[0])
	status := d.Status.Subsets[0]
	require.True(t, status.CanaryPassed)
	require.Equal(t, status.FailedRevisions, status.UnprovenRevisions)
	require.Equal(t, v1, "agent:"+status.StableVersion)
}

func TestWithSurgeNoNodeIsEverWithoutAPod(t *testing.T) {
	s := newScenario(t, "surge")
	s.joinNodes(6, "a")
	d := s.createRunningDaemon(v1alpha1.Strategy{MaxSurge: intOrString(2)})
	d.setImage(v2)
	s.awaitImage(v2, s.nodes...)
	require.Zero(t, checkInvariants(s.observedChanges).disruptions)
	require.Contains(t, []int{1, 2}, s.observedChanges.peak(func(pod *corev1.Pod) bool {
		return !isPrePullPod(pod) && imageOf(pod) == v2 && !kwok.PodReady(pod)
	}))
}

func TestAnAdoptionAndUndoingItCauseNoUnnecessaryRestarts(t *testing.T) {
	s := newScenario(t, "adopt")
	a, b := s.joinNodes(3, "a"), s.joinNodes(3, "b")
	set := s.daemonSet(v1)
	s.create(set)
	s.awaitImage(v1, s.nodes...)
	before := slices.Collect(maps.Keys(s.observedChanges.now().pods))

	d := s.createDaemon(v1alpha1.UnitedDaemonSetSpec{
		TargetRef: &v1alpha1.DaemonSetReference{Name: set.Name},
		Subsets:   []v1alpha1.Subset{{Name: "b", Pool: "b"}},
	})
	d.awaitPhase(v1alpha1.PhaseDone)
	require.ElementsMatch(t, before, slices.Collect(maps.Keys(s.observedChanges.now().pods)))

	d.edit(func() { d.Spec.Subsets[0].Patch = imagePatch(v2) })
	s.awaitImage(v2, b...)
	// As Helm would, write the whole spec again.
	edit(s, set, func() { set.Spec = s.daemonSet(v3).Spec })
	s.awaitImage(v3, a...)
	s.awaitImage(v2, b...)

	s.must(cluster.Delete(t.Context(), d.UnitedDaemonSet))
	s.awaitImage(v3, s.nodes...)
	s.await("the DaemonSet to be released", func() error {
		if err := read(s, set); err != nil {
			return err
		}
		if set.Spec.UpdateStrategy.Type != appsv1.RollingUpdateDaemonSetStrategyType || int(set.Status.UpdatedNumberScheduled) != len(s.nodes) {
			return fmt.Errorf("it is %s with %+v", set.Spec.UpdateStrategy.Type, set.Status)
		}
		return nil
	})
	s.awaitImage(v3, s.nodes...)
}

func (s *scenario) daemonSet(image string) *appsv1.DaemonSet {
	template := s.template(image)
	return &appsv1.DaemonSet{ObjectMeta: s.meta("agent"), Spec: appsv1.DaemonSetSpec{Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: *template}}
}

// This verifies that invariantChecker can fail. A standard DaemonSet with a larger budget simulates a
// controller that violates the rules of a UnitedDaemonSet. That UnitedDaemonSet only gives the checker its rules,
// and selects no node.
func TestTheInvariantCheckerFindsViolations(t *testing.T) {
	s := newScenario(t, "judge")
	s.joinNodes(4, "a")
	set := s.daemonSet(v1)
	set.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateDaemonSet{MaxUnavailable: intOrString(4)}
	s.create(set)
	nowhere := s.template(v1)
	nowhere.Spec.NodeSelector[scenarioLabel] = "nowhere"
	s.create(&v1alpha1.UnitedDaemonSet{ObjectMeta: s.meta("promise"), Spec: v1alpha1.UnitedDaemonSetSpec{Template: nowhere}})
	s.awaitImage(v1, s.nodes...)

	const slow = "agent:v2-slow-2s"
	edit(s, set, func() { set.Spec.Template = *s.template(slow) })
	s.awaitImage(slow, s.nodes...)
	edit(s, set, func() {
		set.Spec.Template = *s.template(v3)
		set.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateDaemonSet{MaxUnavailable: intOrString(0), MaxSurge: intOrString(4)}
	})
	s.awaitImage(v3, s.nodes...)
	violations := fmt.Sprint(checkInvariants(s.observedChanges).violations)
	for _, violation := range []string{"nodes of subset default without a pod", "which is its subset's target", "without surge"} {
		require.Contains(t, violations, violation)
	}
}

func atLeast(want, got int) error {
	if got < want {
		return fmt.Errorf("%d of %d", got, want)
	}
	return nil
}
