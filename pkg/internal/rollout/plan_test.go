package rollout_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

type counts = map[string]int

// peak runs until the daemon is done, and returns the highest number of nodes that matched at the same time.
func (sim *simulator) peak(match func(*simNode) bool) (most int) {
	sim.Helper()
	for range 1000 {
		sim.run(tick)
		most = max(most, len(lists.Filter(sim.nodes, match)))
		if sim.daemon.Status.Phase == v1alpha1.PhaseDone {
			return most
		}
	}
	require.FailNow(sim, "never done", sim.describe())
	return 0
}

func hasNoReadyPod(node *simNode) bool {
	for _, pod := range node.Pods {
		if pod.Ready && !pod.Terminating {
			return false
		}
	}
	return true
}

func TestFirstPodsDoNotWaitForLeasePullOrWindow(t *testing.T) {
	sim := newEmptySimulator(t, fixedSeed)
	sim.daemon.Spec.Paused = true
	sim.daemon.Spec.Strategy.Window = &v1alpha1.Window{Start: "0 2 * * *", Duration: *minutes(1)}
	sim.join(3, noPool)[0].leaseRenewedAt = time.Time{}
	changes := sim.reconcile(allWritesSucceed).Changes
	require.Len(t, changes, 3)
	for _, change := range changes {
		require.Equal(t, rollout.State{DaemonSets: []string{v1}}, change.State)
	}
}

func TestFirstPodsRespectMaxStarting(t *testing.T) {
	sim := newSimulator(t, 0, v1alpha1.Strategy{MaxStarting: intOrPercent("4")})
	sim.join(30, noPool)
	require.Equal(t, 4, sim.peak(func(node *simNode) bool { return len(node.State.DaemonSets) > 0 && hasNoReadyPod(node) }))
	require.Equal(t, counts{v1: 30}, sim.versions())
}

func TestBudgetIsFullyUsedAndPercentageIsRoundedUp(t *testing.T) {
	sim := newSimulator(t, 21, v1alpha1.Strategy{MaxUnavailable: intOrPercent("10%")})
	sim.template = v2
	require.Equal(t, 3, sim.peak(hasNoReadyPod))
	require.Equal(t, counts{v2: 21}, sim.versions())
}

func TestWithSurgeEveryNodeKeepsAReadyPod(t *testing.T) {
	sim := newSimulator(t, 6, v1alpha1.Strategy{MaxSurge: intOrPercent("2")})
	sim.template = v2
	require.Zero(t, sim.peak(hasNoReadyPod))
	sim.template = v3
	require.Equal(t, 2, sim.peak(func(node *simNode) bool { return len(node.Pods) == 2 }))
}

func TestSubsetMaxUnavailableOverridesGlobalMaxSurge(t *testing.T) {
	sim := newSimulator(t, 6, v1alpha1.Strategy{MaxSurge: intOrPercent("5")}, v1alpha1.Subset{Name: defaultSubset, Strategy: &v1alpha1.Strategy{MaxUnavailable: intOrPercent("2")}})
	sim.template = v2
	require.Equal(t, 2, sim.peak(hasNoReadyPod))
}

func TestAPodIsAvailableOnlyAfterMinReadySeconds(t *testing.T) {
	sim := newSimulator(t, 3, v1alpha1.Strategy{MinReadySeconds: new(int32(120))})
	sim.template = v2
	sim.run(2 * time.Minute)
	require.Equal(t, counts{v1: 2, v2: 1}, sim.versions())
	require.EqualValues(t, 2, sim.status(defaultSubset).Available)
}

func TestWavesSoakAndWaitForApproval(t *testing.T) {
	sim := newSimulator(t, 20, v1alpha1.Strategy{Waves: []v1alpha1.Wave{
		{UpTo: *intOrPercent("1"), Soak: minutes(5)},
		{UpTo: *intOrPercent("25%"), Approval: true},
		{UpTo: *intOrPercent("100%"), Approval: true, MaxUnavailable: intOrPercent("50%")},
	}})
	sim.template = v2
	sim.runUntil(v1alpha1.PhaseSoaking)
	began := sim.now
	sim.run(time.Minute)
	require.Equal(t, 4*time.Minute, sim.reconcile(allWritesSucceed).RequeueAfter)
	sim.runUntil(v1alpha1.PhaseWaitingForApproval)
	require.Equal(t, 5*time.Minute, sim.now.Sub(began))
	require.Equal(t, counts{v1: 19, v2: 1}, sim.versions())

	require.NoError(t, sim.daemon.Approve(defaultSubset))
	sim.run(time.Hour)
	require.Equal(t, "wave 3 of 3 is waiting for approval", sim.status(defaultSubset).Message)
	require.Equal(t, counts{v1: 15, v2: 5}, sim.versions())
	late := sim.join(1, noPool)[0]
	sim.run(time.Minute)
	require.Equal(t, []string{v1}, late.started)

	require.NoError(t, sim.daemon.Approve(defaultSubset))
	require.Equal(t, 11, sim.peak(hasNoReadyPod))
	require.Equal(t, v2, sim.status(defaultSubset).StableRevision)
}

func TestApprovalAppliesToOneAttemptOnly(t *testing.T) {
	sim := newSimulator(t, 2, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *intOrPercent("100%"), Approval: true}}})
	for _, revision := range []string{v2, v1, v2} {
		sim.template = revision
		sim.run(time.Hour)
		require.Equal(t, v1alpha1.PhaseWaitingForApproval, sim.daemon.Status.Phase)
		require.Zero(t, sim.versions()[revision])
		require.NoError(t, sim.daemon.Approve(defaultSubset))
		sim.runUntil(v1alpha1.PhaseDone)
	}
}

func TestJoiningNodesDoNotExtendASoak(t *testing.T) {
	sim := newSimulator(t, 4, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *intOrPercent("100%"), Soak: minutes(5)}}})
	sim.template = v2
	sim.runUntil(v1alpha1.PhaseSoaking)
	for range 6 {
		sim.join(1, noPool)
		sim.run(time.Minute)
	}
	require.Equal(t, v2, sim.status(defaultSubset).StableRevision)
}

func TestAFailedWaveIsRolledBackAndRetriedOnlyOnRequest(t *testing.T) {
	for bad, reason := range map[string]string{crash: "crash loop", flaky: "crash loop", neverReady: "after 10m0s, pod"} {
		t.Run(bad, func(t *testing.T) {
			sim := newSimulator(t, 5, v1alpha1.Strategy{
				MaxUnavailable: intOrPercent("3"), OnFailure: v1alpha1.FailureRollback, Waves: []v1alpha1.Wave{{UpTo: *intOrPercent("1"), Soak: minutes(1)}},
			})
			sim.template = bad
			sim.runUntil(v1alpha1.PhaseRolledBack)
			require.Equal(t, counts{v1: 5}, sim.versions())
			require.Contains(t, sim.status(defaultSubset).FailedNodes[0].Reason, reason)
			require.True(t, meta.IsStatusConditionTrue(sim.daemon.Status.Conditions, v1alpha1.ConditionStalled))

			sim.template = v1
			sim.runUntil(v1alpha1.PhaseDone)
			sim.template = bad
			sim.run(time.Hour)
			require.Equal(t, 1, sim.everStarted(bad))

			require.NoError(t, sim.daemon.Retry(defaultSubset))
			sim.run(time.Hour)
			require.Equal(t, 2, sim.everStarted(bad))
			require.Equal(t, v1alpha1.PhaseRolledBack, sim.daemon.Status.Phase)
		})
	}
}

func TestARetryGivesFailedPodsTimeToRecover(t *testing.T) {
	sim := newSimulator(t, 3, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *intOrPercent("1"), Soak: minutes(1)}}})
	sim.template = v2
	sim.runUntil(v1alpha1.PhaseSoaking)
	canary := sim.nodes[0]
	crashPods(canary)
	sim.runUntil(v1alpha1.PhaseFailed)
	sim.run(time.Hour)
	require.Equal(t, counts{v1: 2, v2: 1}, sim.versions())

	require.NoError(t, sim.daemon.Retry(defaultSubset))
	sim.run(5 * time.Minute)
	canary.crashing.Clear()
	canary.Pods[0].CrashLooping = false
	sim.runUntil(v1alpha1.PhaseDone)
	require.Equal(t, counts{v2: 3}, sim.versions())
}

func TestVersionThatDisconnectsItsNodeFailsEvenWithAShortSoak(t *testing.T) {
	sim := newSimulator(t, 5, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *intOrPercent("1"), Soak: &metav1.Duration{Duration: 25 * time.Second}}}})
	sim.template = disconnectsNode
	sim.runUntil(v1alpha1.PhaseFailed)
	require.Equal(t, 1, sim.everStarted(disconnectsNode))
	require.Contains(t, sim.status(defaultSubset).Message, "went offline")
}

func TestANodeOfAnEarlierWaveMayGoOffline(t *testing.T) {
	sim := newSimulator(t, 4, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *intOrPercent("1"), Soak: minutes(1)}, {UpTo: *intOrPercent("2"), Soak: minutes(30)}}})
	sim.template = v2
	sim.run(5 * time.Minute)
	require.EqualValues(t, 2, sim.status(defaultSubset).Wave)
	disconnect(sim.nodes[0])
	sim.runUntil(v1alpha1.PhaseDone)
}

func TestToleratedFailuresCountAgainstTheBudget(t *testing.T) {
	sim := newSimulator(t, 6, v1alpha1.Strategy{MaxFailed: intOrPercent("5"), MaxUnavailable: intOrPercent("2")})
	sim.template = crash
	sim.runUntil(v1alpha1.PhaseBlocked)
	require.Equal(t, counts{v1: 4, crash: 2}, sim.versions())
	require.Contains(t, sim.status(defaultSubset).Message, "the budget is used up by 2 nodes")
}

func TestARevisionThatWorkedNowhereNeverBecomesStable(t *testing.T) {
	sim := newSimulator(t, 2, v1alpha1.Strategy{MaxFailed: intOrPercent("100%"), MaxUnavailable: intOrPercent("100%")})
	sim.template = crash
	sim.runUntil(v1alpha1.PhaseFailed)
	require.Equal(t, v1, sim.status(defaultSubset).StableRevision)
}

func TestOfflineNodesAreSkippedAndCatchUpWithinTheBudget(t *testing.T) {
	sim := newSimulator(t, 20, v1alpha1.Strategy{MaxUnavailable: intOrPercent("10%")})
	disconnect(sim.nodes[:12]...)
	sim.run(2 * leasePeriod)
	sim.template = v2
	sim.runUntil(v1alpha1.PhaseOnlyOfflineLeft)
	require.Equal(t, counts{v1: 12, v2: 8}, sim.versions())
	require.EqualValues(t, 12, sim.status(defaultSubset).OfflineBehind, "the offline nodes that still need the update")
	require.Len(t, sim.status(defaultSubset).OfflineNodes, v1alpha1.MaxListedNodes)
	require.True(t, meta.IsStatusConditionTrue(sim.daemon.Status.Conditions, v1alpha1.ConditionReady))

	reconnect(sim.nodes...)
	require.Equal(t, 2, sim.peak(func(node *simNode) bool { return node.State.Move.Stage != "" }))
}

func TestFullyOfflineSubsetKeepsItsWaves(t *testing.T) {
	sim := newSimulator(t, 3, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *intOrPercent("1"), Soak: minutes(60)}}})
	disconnect(sim.nodes...)
	sim.run(nodeMonitorGracePeriod)
	sim.template = v2
	sim.runUntil(v1alpha1.PhaseOnlyOfflineLeft)
	reconnect(sim.nodes...)
	sim.runUntil(v1alpha1.PhaseSoaking)
	require.Equal(t, counts{v1: 2, v2: 1}, sim.versions())
}

func TestBrokenNodesMoveFirstAndOutsideTheBudgetButWithinTheWave(t *testing.T) {
	sim := newSimulator(t, 10, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *intOrPercent("3")}, {UpTo: *intOrPercent("100%"), Approval: true}}})
	crashPods(sim.nodes[6:]...)
	sim.run(tick)
	sim.template = v2
	sim.run(4 * tick)
	for _, node := range sim.nodes[6:9] {
		require.Equal(t, v2, node.State.Move.To)
	}
	sim.runUntil(v1alpha1.PhaseWaitingForApproval)
	require.Equal(t, counts{v1: 7, v2: 3}, sim.versions())
}

func TestAWrongTagStopsNoPodAndIsTriedOnFewNodes(t *testing.T) {
	sim := newSimulator(t, 100, v1alpha1.Strategy{})
	sim.template = unpullableRevision
	sim.runUntil(v1alpha1.PhaseBlocked)
	sim.run(time.Hour)
	require.Equal(t, counts{v1: 100}, sim.versions())
	require.EqualValues(t, 10, sim.status(defaultSubset).Blocked)
	require.Equal(t, v1alpha1.NodeProblem{Name: "node-001", Reason: "ErrImagePull"}, sim.status(defaultSubset).BlockedNodes[0])
	require.Equal(t, v1, sim.status(defaultSubset).StableRevision)

	sim.template = v1
	sim.runUntil(v1alpha1.PhaseDone)
	require.Empty(t, sim.reconcile(allWritesSucceed).RevisionsToPull)
}

func TestChangeWithoutNewImageSkipsThePull(t *testing.T) {
	sim := newSimulator(t, 3, v1alpha1.Strategy{})
	sim.template = v1WithEnv
	require.Zero(t, sim.peak(func(node *simNode) bool { return len(node.PullPods) > 0 }))
}

func TestAnExcludedNodeKeepsItsPodUnlessTheStrategyRemovesIt(t *testing.T) {
	sim := newSimulator(t, 4, v1alpha1.Strategy{})
	sim.nodes[0].Labels[corev1.LabelArchStable] = "arm64"
	sim.template = amd64OnlyRevision
	sim.runUntil(v1alpha1.PhaseBlocked)
	require.Equal(t, counts{v1: 1, amd64OnlyRevision: 3}, sim.versions())
	require.Contains(t, sim.status(defaultSubset).Message, "onExcluded")

	sim.daemon.Spec.Strategy.OnExcluded = v1alpha1.ExclusionRemove
	sim.runUntil(v1alpha1.PhaseDone)
	require.Equal(t, counts{amd64OnlyRevision: 3}, sim.versions())
	require.EqualValues(t, 3, sim.status(defaultSubset).Desired)
}

func TestADaemonIsTurnedOnAndOffInWaves(t *testing.T) {
	sim := newEmptySimulator(t, fixedSeed)
	sim.template = amd64OnlyRevision
	sim.daemon.Spec.Strategy = v1alpha1.Strategy{OnExcluded: v1alpha1.ExclusionRemove, Waves: []v1alpha1.Wave{{UpTo: *intOrPercent("1")}, {UpTo: *intOrPercent("100%"), Approval: true}}}
	for _, node := range sim.join(4, noPool) {
		node.Labels[corev1.LabelArchStable] = "arm64"
	}
	sim.runUntil(v1alpha1.PhaseDone)
	require.Empty(t, sim.versions())

	for _, step := range []struct {
		revision           string
		afterOne, afterAll int
	}{{v1, 1, 4}, {amd64OnlyRevision, 3, 0}} {
		sim.template = step.revision
		sim.runUntil(v1alpha1.PhaseWaitingForApproval)
		require.Equal(t, step.afterOne, sim.versions()[v1])
		require.NoError(t, sim.daemon.Approve(defaultSubset))
		sim.runUntil(v1alpha1.PhaseDone)
		require.Equal(t, step.afterAll, sim.versions()[v1])
	}
}

func TestMovesBeginOnlyInTheWindowOfItsTimeZoneAndRollbacksAtAnyTime(t *testing.T) {
	sim := newSimulator(t, 2, v1alpha1.Strategy{
		OnFailure: v1alpha1.FailureRollback,
		Window:    &v1alpha1.Window{Start: "0 21 * * *", Duration: *minutes(2), TimeZone: "Asia/Shanghai"},
	})
	sim.template = neverReady
	sim.runUntil(v1alpha1.PhaseWaitingForWindow)
	opens := time.Date(2030, 1, 1, 13, 0, 0, 0, time.UTC)
	require.Equal(t, opens.Sub(sim.now), sim.reconcile(allWritesSucceed).RequeueAfter)
	sim.runUntil(v1alpha1.PhaseProgressing)
	require.Equal(t, opens, sim.now)
	sim.runUntil(v1alpha1.PhaseRolledBack)
	require.Equal(t, counts{v1: 2}, sim.versions())
}

func TestOnRequestMovesOnlyNodesThatRequestTheTarget(t *testing.T) {
	sim := newSimulator(t, 3, v1alpha1.Strategy{Type: v1alpha1.StrategyOnRequest})
	sim.template = v3
	sim.nodes[0].RequestedRevision, sim.nodes[1].RequestedRevision = v2, v3
	sim.run(time.Hour)
	require.Equal(t, v1alpha1.PhaseWaitingForRequest, sim.daemon.Status.Phase)
	require.Equal(t, []string{v1, v3}, sim.nodes[1].started)
	require.Equal(t, counts{v1: 2, v3: 1}, sim.versions())
}

func TestANewSubsetStartsFromWhatItsNodesRun(t *testing.T) {
	sim := newSimulator(t, 2, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *intOrPercent("1"), Soak: minutes(60)}}})
	sim.join(3, "a")
	sim.runUntil(v1alpha1.PhaseDone)
	sim.daemon.Spec.Subsets, sim.subsetRevisions["a"] = []v1alpha1.Subset{byPool("a")}, v2
	sim.runUntil(v1alpha1.PhaseSoaking)
	require.Equal(t, v1, sim.status("a").StableRevision)
	require.Equal(t, counts{v1: 4, v2: 1}, sim.versions())
}

func TestChangesOfNameOrderAndStrategyKeepTheRolloutAndItsPods(t *testing.T) {
	sim := newSimulator(t, 0, v1alpha1.Strategy{OnFailure: v1alpha1.FailureRollback}, byPool("a"), byPool("b"))
	sim.join(3, "a")
	sim.join(3, "b")
	sim.runUntil(v1alpha1.PhaseDone)
	sim.subsetRevisions["a"] = crash
	sim.runUntil(v1alpha1.PhaseRolledBack)
	pods := sim.podsCreated

	sim.rename("a", "c")
	spec := &sim.daemon.Spec
	spec.Subsets[0], spec.Subsets[1], spec.Strategy.MaxSurge = spec.Subsets[1], spec.Subsets[0], intOrPercent("3")
	require.Equal(t, map[string]string{"c": "a"}, sim.reconcile(allWritesSucceed).Renamed)
	sim.run(time.Hour)
	require.Equal(t, v1alpha1.PhaseRolledBack, sim.status("c").Phase)
	require.Equal(t, pods, sim.podsCreated)
}

func TestInvalidSpecStopsOnlyTheSubsetsThatItCouldAffect(t *testing.T) {
	invalid := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "a", Operator: "Near"}}}
	window := func(start, zone string) *v1alpha1.Strategy {
		return &v1alpha1.Strategy{Window: &v1alpha1.Window{Start: start, Duration: *minutes(1), TimeZone: zone}}
	}
	for _, c := range []struct {
		subset  v1alpha1.Subset
		message string
		moved   int
	}{
		{v1alpha1.Subset{NodeSelector: invalid}, `nodeSelector: "Near" is not a valid`, 1},
		{v1alpha1.Subset{PoolSelector: invalid}, `poolSelector: "Near" is not a valid`, 1},
		{v1alpha1.Subset{Strategy: window("0 2 * * *", "Mars/Olympus")}, "is not an IANA time zone", 2},
		{v1alpha1.Subset{Strategy: window("0 25 * * *", "")}, "above maximum", 2},
		{v1alpha1.Subset{Strategy: window("0 0 30 2 *", "")}, "matches no date", 2},
	} {
		t.Run(c.message, func(t *testing.T) {
			sim := newSimulator(t, 1, v1alpha1.Strategy{}, byPool("a"), byPool("b"))
			sim.join(1, "a")
			sim.join(1, "b")
			sim.runUntil(v1alpha1.PhaseDone)
			c.subset.Name, c.subset.Pool = "b", "b"
			sim.daemon.Spec.Subsets[1], sim.template = c.subset, v2
			sim.run(time.Hour)
			require.Equal(t, v1alpha1.PhaseInvalid, sim.status("b").Phase)
			require.Contains(t, sim.status("b").Message, c.message)
			require.Equal(t, counts{v1: 3 - c.moved, v2: c.moved}, sim.versions())
		})
	}
}

func TestAdoptionKeepsPodsAndCanBeUndone(t *testing.T) {
	sim := newEmptySimulator(t, fixedSeed)
	sim.adopted = true
	sim.daemon.Spec.Subsets = []v1alpha1.Subset{byPool("a")}
	sim.join(3, noPool)
	sim.join(6, "a")
	sim.runUntil(v1alpha1.PhaseDone)
	require.Equal(t, 9, sim.podsCreated)

	sim.subsetRevisions["a"] = v2
	sim.run(time.Minute)
	require.Equal(t, v1alpha1.PhaseProgressing, sim.daemon.Status.Phase)
	sim.undoAdoption, sim.daemon.Spec.Paused = true, true
	require.Equal(t, 1, sim.peak(hasNoReadyPod))
	for _, node := range sim.nodes {
		require.Equal(t, rollout.State{DaemonSets: []string{rollout.AdoptedDaemonSet}}, node.State)
	}
	require.Equal(t, []string{v1}, sim.nodes[0].started)
}

func BenchmarkPlan(b *testing.B) {
	for _, size := range []int{500, 5000} {
		b.Run(fmt.Sprint("nodes=", size), func(b *testing.B) {
			sim := newEmptySimulator(nil, fixedSeed)
			sim.daemon.Spec.Strategy.MaxUnavailable = intOrPercent("10%")
			for i := range 50 {
				sim.daemon.Spec.Subsets = append(sim.daemon.Spec.Subsets, byPool(fmt.Sprint("pool-", i)))
			}
			for i, node := range sim.join(size, noPool) {
				node.Labels[openyurt.NodePoolLabel] = fmt.Sprint("pool-", i%50)
				node.State.DaemonSets, node.Pods = []string{v1}, []rollout.Pod{{DaemonSet: v1, Revision: v1, Ready: true, Pulled: true}}
			}
			sim.template = v2
			sim.daemon.Status = rollout.Plan(sim.input(), sim.now).Status
			in := sim.input()
			b.ReportAllocs()
			for b.Loop() {
				rollout.Plan(in, sim.now)
			}
		})
	}
}

func TestANodeThatHasLostItsPodIsChangedBeforeAnotherMoveBegins(t *testing.T) {
	sim := newSimulator(t, 3, v1alpha1.Strategy{MaxUnavailable: intOrPercent("3"), PrePull: new(false), Waves: noSoak()})
	sim.template = v2
	first := sim.plan()
	sim.daemon.Status = first.Status
	// Only the last node's patch is applied, and its old pod stops.
	sim.nodes[2].State, sim.nodes[2].Pods = first.Changes[2].State, nil

	changes := sim.plan().Changes
	require.Len(t, changes, 3)
	require.Equal(t, 2, changes[0].Node)
	require.Equal(t, []string{v2}, changes[0].State.DaemonSets)
}
