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
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

type counts = map[string]int

// peak runs until the daemon is done, and returns the most nodes that matched at once.
func (w *world) peak(match func(*machine) bool) (most int) {
	w.Helper()
	for range 1000 {
		w.run(tick)
		most = max(most, rules{members: w.machines}.count(match))
		if w.daemon.Status.Phase == v1alpha1.PhaseDone {
			return most
		}
	}
	require.FailNow(w, "never done", w.describe())
	return 0
}

func lacksReadyPod(m *machine) bool {
	for _, pod := range m.Pods {
		if pod.Ready && !pod.Terminating {
			return false
		}
	}
	return true
}

func TestFirstPodsWaitForNoLeaseNoPullAndNoWindow(t *testing.T) {
	w := emptyWorld(t, 1)
	w.daemon.Spec.Paused = true
	w.daemon.Spec.Strategy.Window = &v1alpha1.Window{Start: "0 2 * * *", Duration: *minutes(1)}
	w.join(3, "")[0].renewed = time.Time{}
	changes := w.reconcile(0).Changes
	require.Len(t, changes, 3)
	for _, change := range changes {
		require.Equal(t, rollout.State{Holds: []string{v1}}, change.State)
	}
}

func TestFirstPodsStartAtTheSetPace(t *testing.T) {
	w := newWorld(t, 0, v1alpha1.Strategy{MaxStarting: amount("4")})
	w.join(30, "")
	require.Equal(t, 4, w.peak(func(m *machine) bool { return len(m.State.Holds) > 0 && lacksReadyPod(m) }))
	require.Equal(t, counts{v1: 30}, w.versions())
}

func TestABudgetIsUsedInFullAndAShareIsRoundedUp(t *testing.T) {
	w := newWorld(t, 21, v1alpha1.Strategy{MaxUnavailable: amount("10%")})
	w.template = v2
	require.Equal(t, 3, w.peak(lacksReadyPod))
	require.Equal(t, counts{v2: 21}, w.versions())
}

func TestWithSurgeEveryNodeKeepsAReadyPod(t *testing.T) {
	w := newWorld(t, 6, v1alpha1.Strategy{MaxSurge: amount("2")})
	w.template = v2
	require.Zero(t, w.peak(lacksReadyPod))
	w.template = v3
	require.Equal(t, 2, w.peak(func(m *machine) bool { return len(m.Pods) == 2 }))
}

func TestASubsetsBudgetReplacesTheOtherKindToo(t *testing.T) {
	w := newWorld(t, 6, v1alpha1.Strategy{MaxSurge: amount("5")}, v1alpha1.Subset{Name: rest, Strategy: &v1alpha1.Strategy{MaxUnavailable: amount("2")}})
	w.template = v2
	require.Equal(t, 2, w.peak(lacksReadyPod))
}

func TestAPodIsAvailableOnlyAfterMinReadySeconds(t *testing.T) {
	w := newWorld(t, 3, v1alpha1.Strategy{MinReadySeconds: new(int32(120))})
	w.template = v2
	w.run(2 * time.Minute)
	require.Equal(t, counts{v1: 2, v2: 1}, w.versions())
	require.EqualValues(t, 2, w.status(rest).Available)
}

func TestWavesSoakAndWaitForApproval(t *testing.T) {
	w := newWorld(t, 20, v1alpha1.Strategy{Waves: []v1alpha1.Wave{
		{UpTo: *amount("1"), Soak: minutes(5)},
		{UpTo: *amount("25%"), Approval: true},
		{UpTo: *amount("100%"), Approval: true, MaxUnavailable: amount("50%")},
	}})
	w.template = v2
	w.until(v1alpha1.PhaseSoaking)
	began := w.now
	w.run(time.Minute)
	require.Equal(t, 4*time.Minute, w.reconcile(0).RequeueAfter)
	w.until(v1alpha1.PhaseWaitingForApproval)
	require.Equal(t, 5*time.Minute, w.now.Sub(began))
	require.Equal(t, counts{v1: 19, v2: 1}, w.versions())

	require.NoError(t, w.daemon.Approve(rest))
	w.run(time.Hour)
	require.Equal(t, "wave 3 of 3 waits for approval", w.status(rest).Message)
	require.Equal(t, counts{v1: 15, v2: 5}, w.versions())
	late := w.join(1, "")[0]
	w.run(time.Minute)
	require.Equal(t, []string{v1}, late.started)

	require.NoError(t, w.daemon.Approve(rest))
	require.Equal(t, 11, w.peak(lacksReadyPod))
	require.Equal(t, v2, w.status(rest).StableRevision)
}

func TestAnApprovalHoldsForOneAttemptOnly(t *testing.T) {
	w := newWorld(t, 2, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *amount("100%"), Approval: true}}})
	for _, revision := range []string{v2, v1, v2} {
		w.template = revision
		w.run(time.Hour)
		require.Equal(t, v1alpha1.PhaseWaitingForApproval, w.daemon.Status.Phase)
		require.Zero(t, w.versions()[revision])
		require.NoError(t, w.daemon.Approve(rest))
		w.until(v1alpha1.PhaseDone)
	}
}

func TestNodesThatKeepJoiningDoNotProlongASoak(t *testing.T) {
	w := newWorld(t, 4, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *amount("100%"), Soak: minutes(5)}}})
	w.template = v2
	w.until(v1alpha1.PhaseSoaking)
	for range 6 {
		w.join(1, "")
		w.run(time.Minute)
	}
	require.Equal(t, v2, w.status(rest).StableRevision)
}

func TestAFailedWaveIsRolledBackAndRetriedOnlyOnRequest(t *testing.T) {
	for bad, reason := range map[string]string{crash: "crash loop", flaky: "crash loop", stuck: "after 10m0s, pod"} {
		t.Run(bad, func(t *testing.T) {
			w := newWorld(t, 5, v1alpha1.Strategy{
				MaxUnavailable: amount("3"), OnFailure: v1alpha1.FailureRollback, Waves: []v1alpha1.Wave{{UpTo: *amount("1"), Soak: minutes(1)}},
			})
			w.template = bad
			w.until(v1alpha1.PhaseRolledBack)
			require.Equal(t, counts{v1: 5}, w.versions())
			require.Contains(t, w.status(rest).FailedNodes[0].Reason, reason)
			require.True(t, meta.IsStatusConditionTrue(w.daemon.Status.Conditions, v1alpha1.ConditionStalled))

			w.template = v1
			w.until(v1alpha1.PhaseDone)
			w.template = bad
			w.run(time.Hour)
			require.Equal(t, 1, w.everStarted(bad))

			require.NoError(t, w.daemon.Retry(rest))
			w.run(time.Hour)
			require.Equal(t, 2, w.everStarted(bad))
			require.Equal(t, v1alpha1.PhaseRolledBack, w.daemon.Status.Phase)
		})
	}
}

func TestARetryGivesFailedPodsTimeToRecover(t *testing.T) {
	w := newWorld(t, 3, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *amount("1"), Soak: minutes(1)}}})
	w.template = v2
	w.until(v1alpha1.PhaseSoaking)
	canary := w.machines[0]
	sicken(canary)
	w.until(v1alpha1.PhaseFailed)
	w.run(time.Hour)
	require.Equal(t, counts{v1: 2, v2: 1}, w.versions())

	require.NoError(t, w.daemon.Retry(rest))
	w.run(5 * time.Minute)
	canary.sick.Clear()
	canary.Pods[0].CrashLooping = false
	w.until(v1alpha1.PhaseDone)
	require.Equal(t, counts{v2: 3}, w.versions())
}

func TestAVersionThatCutsItsNodeOffFailsEvenAfterAShortSoak(t *testing.T) {
	w := newWorld(t, 5, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *amount("1"), Soak: &metav1.Duration{Duration: 25 * time.Second}}}})
	w.template = cutsOff
	w.until(v1alpha1.PhaseFailed)
	require.Equal(t, 1, w.everStarted(cutsOff))
	require.Contains(t, w.status(rest).Message, "went offline")
}

func TestANodeOfAnEarlierWaveMayGoOffline(t *testing.T) {
	w := newWorld(t, 4, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *amount("1"), Soak: minutes(1)}, {UpTo: *amount("2"), Soak: minutes(30)}}})
	w.template = v2
	w.run(5 * time.Minute)
	require.EqualValues(t, 2, w.status(rest).Wave)
	darken(w.machines[0])
	w.until(v1alpha1.PhaseDone)
}

func TestToleratedFailuresKeepTheirSlots(t *testing.T) {
	w := newWorld(t, 6, v1alpha1.Strategy{MaxFailed: amount("5"), MaxUnavailable: amount("2")})
	w.template = crash
	w.until(v1alpha1.PhaseBlocked)
	require.Equal(t, counts{v1: 4, crash: 2}, w.versions())
	require.Contains(t, w.status(rest).Message, "the budget is used up by 2 nodes")
}

func TestARevisionThatWorkedNowhereNeverBecomesStable(t *testing.T) {
	w := newWorld(t, 2, v1alpha1.Strategy{MaxFailed: amount("100%"), MaxUnavailable: amount("100%")})
	w.template = crash
	w.until(v1alpha1.PhaseFailed)
	require.Equal(t, v1, w.status(rest).StableRevision)
}

func TestOfflineNodesAreSkippedAndCatchUpWithinTheBudget(t *testing.T) {
	w := newWorld(t, 20, v1alpha1.Strategy{MaxUnavailable: amount("10%")})
	darken(w.machines[:12]...)
	w.run(2 * leasePeriod)
	w.template = v2
	w.until(v1alpha1.PhaseOnlyOfflineLeft)
	require.Equal(t, counts{v1: 12, v2: 8}, w.versions())
	require.EqualValues(t, 12, w.status(rest).OfflineBehind)
	require.Len(t, w.status(rest).OfflineNodes, v1alpha1.MaxListedNodes)
	require.True(t, meta.IsStatusConditionTrue(w.daemon.Status.Conditions, v1alpha1.ConditionReady))

	reconnect(w.machines...)
	require.Equal(t, 2, w.peak(func(m *machine) bool { return m.State.Move.Stage != "" }))
}

func TestASubsetThatIsWhollyOfflineKeepsItsWaves(t *testing.T) {
	w := newWorld(t, 3, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *amount("1"), Soak: minutes(60)}}})
	darken(w.machines...)
	w.run(nodeGrace)
	w.template = v2
	w.until(v1alpha1.PhaseOnlyOfflineLeft)
	reconnect(w.machines...)
	w.until(v1alpha1.PhaseSoaking)
	require.Equal(t, counts{v1: 2, v2: 1}, w.versions())
}

func TestBrokenNodesMoveFirstAndOutsideTheBudgetButWithinTheWave(t *testing.T) {
	w := newWorld(t, 10, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *amount("3")}, {UpTo: *amount("100%"), Approval: true}}})
	sicken(w.machines[6:]...)
	w.run(tick)
	w.template = v2
	w.run(4 * tick)
	for _, m := range w.machines[6:9] {
		require.Equal(t, v2, m.State.Move.To)
	}
	w.until(v1alpha1.PhaseWaitingForApproval)
	require.Equal(t, counts{v1: 7, v2: 3}, w.versions())
}

func TestAWrongTagStopsNoPodAndIsTriedOnFewNodes(t *testing.T) {
	w := newWorld(t, 100, v1alpha1.Strategy{})
	w.template = missing
	w.until(v1alpha1.PhaseBlocked)
	w.run(time.Hour)
	require.Equal(t, counts{v1: 100}, w.versions())
	require.EqualValues(t, 10, w.status(rest).Blocked)
	require.Equal(t, v1alpha1.NodeProblem{Name: "node-001", Reason: "ErrImagePull"}, w.status(rest).BlockedNodes[0])
	require.Equal(t, v1, w.status(rest).StableRevision)

	w.template = v1
	w.until(v1alpha1.PhaseDone)
	require.Empty(t, w.reconcile(0).Pull)
}

func TestAChangeThatNeedsNoNewImagePullsNothing(t *testing.T) {
	w := newWorld(t, 3, v1alpha1.Strategy{})
	w.template = v1Tuned
	require.Zero(t, w.peak(func(m *machine) bool { return len(m.PullPods) > 0 }))
}

func TestAnExcludedNodeKeepsItsPodUnlessTheStrategyRemovesIt(t *testing.T) {
	w := newWorld(t, 4, v1alpha1.Strategy{})
	w.machines[0].Labels[corev1.LabelArchStable] = "arm64"
	w.template = amdOnly
	w.until(v1alpha1.PhaseBlocked)
	require.Equal(t, counts{v1: 1, amdOnly: 3}, w.versions())
	require.Contains(t, w.status(rest).Message, "onExcluded")

	w.daemon.Spec.Strategy.OnExcluded = v1alpha1.ExclusionRemove
	w.until(v1alpha1.PhaseDone)
	require.Equal(t, counts{amdOnly: 3}, w.versions())
	require.EqualValues(t, 3, w.status(rest).Desired)
}

func TestADaemonIsTurnedOnAndOffInWaves(t *testing.T) {
	w := emptyWorld(t, 1)
	w.template = amdOnly
	w.daemon.Spec.Strategy = v1alpha1.Strategy{OnExcluded: v1alpha1.ExclusionRemove, Waves: []v1alpha1.Wave{{UpTo: *amount("1")}, {UpTo: *amount("100%"), Approval: true}}}
	for _, m := range w.join(4, "") {
		m.Labels[corev1.LabelArchStable] = "arm64"
	}
	w.until(v1alpha1.PhaseDone)
	require.Empty(t, w.versions())

	for _, step := range []struct {
		revision           string
		afterOne, afterAll int
	}{{v1, 1, 4}, {amdOnly, 3, 0}} {
		w.template = step.revision
		w.until(v1alpha1.PhaseWaitingForApproval)
		require.Equal(t, step.afterOne, w.versions()[v1])
		require.NoError(t, w.daemon.Approve(rest))
		w.until(v1alpha1.PhaseDone)
		require.Equal(t, step.afterAll, w.versions()[v1])
	}
}

func TestMovesBeginOnlyInTheWindowOfItsTimeZoneAndRollbacksAtAnyTime(t *testing.T) {
	w := newWorld(t, 2, v1alpha1.Strategy{
		OnFailure: v1alpha1.FailureRollback,
		Window:    &v1alpha1.Window{Start: "0 21 * * *", Duration: *minutes(2), TimeZone: "Asia/Shanghai"},
	})
	w.template = stuck
	w.until(v1alpha1.PhaseWaitingForWindow)
	opens := time.Date(2030, 1, 1, 13, 0, 0, 0, time.UTC)
	require.Equal(t, opens.Sub(w.now), w.reconcile(0).RequeueAfter)
	w.until(v1alpha1.PhaseProgressing)
	require.Equal(t, opens, w.now)
	w.until(v1alpha1.PhaseRolledBack)
	require.Equal(t, counts{v1: 2}, w.versions())
}

func TestOnRequestMovesOnlyTheNodesThatAskForTheTarget(t *testing.T) {
	w := newWorld(t, 3, v1alpha1.Strategy{Type: v1alpha1.StrategyOnRequest})
	w.template = v3
	w.machines[0].Requested, w.machines[1].Requested = v2, v3
	w.run(time.Hour)
	require.Equal(t, v1alpha1.PhaseWaitingForRequest, w.daemon.Status.Phase)
	require.Equal(t, []string{v1, v3}, w.machines[1].started)
	require.Equal(t, counts{v1: 2, v3: 1}, w.versions())
}

func TestANewSubsetStartsFromWhatItsNodesRun(t *testing.T) {
	w := newWorld(t, 2, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *amount("1"), Soak: minutes(60)}}})
	w.join(3, "a")
	w.until(v1alpha1.PhaseDone)
	w.daemon.Spec.Subsets, w.patches["a"] = []v1alpha1.Subset{byPool("a")}, v2
	w.until(v1alpha1.PhaseSoaking)
	require.Equal(t, v1, w.status("a").StableRevision)
	require.Equal(t, counts{v1: 4, v2: 1}, w.versions())
}

func TestChangesOfNameOrderAndStrategyKeepTheRolloutAndItsPods(t *testing.T) {
	w := newWorld(t, 0, v1alpha1.Strategy{OnFailure: v1alpha1.FailureRollback}, byPool("a"), byPool("b"))
	w.join(3, "a")
	w.join(3, "b")
	w.until(v1alpha1.PhaseDone)
	w.patches["a"] = crash
	w.until(v1alpha1.PhaseRolledBack)
	pods := w.pods

	w.rename("a", "c")
	spec := &w.daemon.Spec
	spec.Subsets[0], spec.Subsets[1], spec.Strategy.MaxSurge = spec.Subsets[1], spec.Subsets[0], amount("3")
	require.Equal(t, map[string]string{"c": "a"}, w.reconcile(0).Renamed)
	w.run(time.Hour)
	require.Equal(t, v1alpha1.PhaseRolledBack, w.status("c").Phase)
	require.Equal(t, pods, w.pods)
}

func TestWhatCannotBeUsedFreezesTheSubsetsThatItCouldAffect(t *testing.T) {
	nonsense := &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "a", Operator: "Near"}}}
	window := func(start, zone string) *v1alpha1.Strategy {
		return &v1alpha1.Strategy{Window: &v1alpha1.Window{Start: start, Duration: *minutes(1), TimeZone: zone}}
	}
	for _, c := range []struct {
		subset  v1alpha1.Subset
		message string
		moved   int
	}{
		{v1alpha1.Subset{NodeSelector: nonsense}, `nodeSelector: "Near" is not a valid`, 1},
		{v1alpha1.Subset{PoolSelector: nonsense}, `poolSelector: "Near" is not a valid`, 1},
		{v1alpha1.Subset{Strategy: window("0 2 * * *", "Mars/Olympus")}, "is not an IANA time zone", 2},
		{v1alpha1.Subset{Strategy: window("0 25 * * *", "")}, "above maximum", 2},
		{v1alpha1.Subset{Strategy: window("0 0 30 2 *", "")}, "never comes", 2},
	} {
		t.Run(c.message, func(t *testing.T) {
			w := newWorld(t, 1, v1alpha1.Strategy{}, byPool("a"), byPool("b"))
			w.join(1, "a")
			w.join(1, "b")
			w.until(v1alpha1.PhaseDone)
			c.subset.Name, c.subset.Pool = "b", "b"
			w.daemon.Spec.Subsets[1], w.template = c.subset, v2
			w.run(time.Hour)
			require.Equal(t, v1alpha1.PhaseInvalid, w.status("b").Phase)
			require.Contains(t, w.status("b").Message, c.message)
			require.Equal(t, counts{v1: 3 - c.moved, v2: c.moved}, w.versions())
		})
	}
}

func TestAnAdoptedDaemonSetKeepsItsPodsAndGetsItsNodesBack(t *testing.T) {
	w := emptyWorld(t, 1)
	w.adopted = true
	w.daemon.Spec.Subsets = []v1alpha1.Subset{byPool("a")}
	w.join(3, "")
	w.join(6, "a")
	w.until(v1alpha1.PhaseDone)
	require.Equal(t, 9, w.pods)

	w.patches["a"] = v2
	w.run(time.Minute)
	require.Equal(t, v1alpha1.PhaseProgressing, w.daemon.Status.Phase)
	w.handBack, w.daemon.Spec.Paused = true, true
	require.Equal(t, 1, w.peak(lacksReadyPod))
	for _, m := range w.machines {
		require.Equal(t, rollout.State{Holds: []string{rollout.Origin}}, m.State)
	}
	require.Equal(t, []string{v1}, w.machines[0].started)
}

func BenchmarkPlan(b *testing.B) {
	for _, size := range []int{500, 5000} {
		b.Run(fmt.Sprint("nodes=", size), func(b *testing.B) {
			w := emptyWorld(nil, 1)
			w.daemon.Spec.Strategy.MaxUnavailable = amount("10%")
			for i := range 50 {
				w.daemon.Spec.Subsets = append(w.daemon.Spec.Subsets, byPool(fmt.Sprint("pool-", i)))
			}
			for i, m := range w.join(size, "") {
				m.Labels[openyurt.NodePoolLabel] = fmt.Sprint("pool-", i%50)
				m.State.Holds, m.Pods = []string{v1}, []rollout.Pod{{Place: v1, Revision: v1, Ready: true, Pulled: true}}
			}
			w.template = v2
			w.daemon.Status = rollout.Plan(w.input(), w.now).Status
			in := w.input()
			b.ReportAllocs()
			for b.Loop() {
				rollout.Plan(in, w.now)
			}
		})
	}
}
