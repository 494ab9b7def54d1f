package rollout_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

const poolRolloutName = "waves"

// fleet is a simulator whose pools are listed in one subset, and wait for a PoolRollout. After every step it checks the
// guarantees in docs/pool-waves.md, by their numbers there. The simulator checks those of each pool.
type fleet struct {
	*simulator
	*v1alpha1.PoolRollout
	target string
	// everStarted are the pools that the PoolRollout has started at any time. exposedAtFailure had a node that moved to
	// the target when it failed.
	everStarted, exposedAtFailure sets.Set[string]
	// firstWorkedAt is when a pod of the target first worked.
	firstWorkedAt time.Time
	// leaderSince is when the controller became the leader, and so began to watch the pools.
	leaderSince time.Time
}

// newFleet returns pools of these sizes, which have run v1 for a while.
func newFleet(sim *simulator, sizes ...int) *fleet {
	f := &fleet{simulator: sim, PoolRollout: &v1alpha1.PoolRollout{}, everStarted: sets.New[string]()}
	sim.daemon.Spec.Strategy.ProgressDeadline = minutes(2)
	for i, size := range sizes {
		f.Spec.Pools = append(f.Spec.Pools, fmt.Sprintf("pool-%02d", i))
		sim.join(size, f.Spec.Pools[i])
	}
	sim.run(3 * time.Minute)
	return f
}

// upgrade does what yurtadm upgrade --pool-waves does.
func (f *fleet) upgrade(target string, waves ...string) {
	f.Spec.Waves = lists.Map(waves, func(upTo string) v1alpha1.PoolWave { return v1alpha1.PoolWave{UpTo: intstr.Parse(upTo)} })
	f.daemon.Spec.Subsets = []v1alpha1.Subset{{Name: "list", Pools: f.Spec.Pools, PoolRollout: poolRolloutName}}
	f.target, f.subsetRevisions["list"] = target, target
	f.simulator.run(2 * tick)
	f.poolRollouts = map[string]*v1alpha1.PoolRollout{poolRolloutName: f.PoolRollout}
}

func (f *fleet) nodesOf(pool int) []*simNode {
	return lists.Filter(f.nodes, func(node *simNode) bool { return node.Labels[openyurt.NodePoolLabel] == f.Spec.Pools[pool] })
}

// exposed returns the pools in which a node has had a pod of the target, or has begun to move to it.
func (f *fleet) exposed() sets.Set[string] {
	pools := sets.New[string]()
	for _, node := range f.nodes {
		if node.State.Move.To == f.target || slices.Contains(node.started, f.target) {
			pools.Insert(node.Labels[openyurt.NodePoolLabel])
		}
	}
	return pools
}

func (f *fleet) planPools() v1alpha1.PoolRolloutStatus {
	status, _ := rollout.PlanPools(f.PoolRollout, lists.Map(f.Spec.Pools, func(pool string) rollout.Pool {
		return rollout.Pool{Name: pool, Daemons: []rollout.PoolComponent{{Name: "agent", Status: f.status(v1alpha1.ListedPoolSubset(pool))}}}
	}), f.leaderSince, f.now)
	return status
}

func (f *fleet) reconcilePools() {
	old := f.Status
	f.Status = f.planPools()
	if f.everStarted.Insert(f.Status.StartedPools...); f.Status.InLastWave() {
		f.everStarted.Insert(f.Spec.Pools...)
	}
	if f.Status.FailedAt != nil && old.FailedAt == nil {
		f.exposedAtFailure = f.exposed()
	}
	if passed := f.Status.Wave - 1; passed > 0 && f.Status.Wave > old.Wave {
		f.checker.expect(!f.firstWorkedAt.IsZero() && f.now.Sub(f.firstWorkedAt) >= time.Duration(passed)*f.Spec.Soak.Duration, 3, "wave %d has passed too early", passed)
	}
	f.checker.expect(old.FailedAt == nil || (f.Status.FailedAt != nil && f.Status.Wave == old.Wave), 4, "a failed rollout continues")
	f.checker.seen["pools "+string(f.Status.Phase)]++
}

func (f *fleet) check() {
	exposed := f.exposed()
	f.checker.expect(f.everStarted.IsSuperset(exposed), 1, "%v were not started", exposed.Difference(f.everStarted))
	f.checker.expect(f.exposedAtFailure == nil || f.exposedAtFailure.IsSuperset(exposed), 4, "%v moved after the failure", exposed.Difference(f.exposedAtFailure))
	if wave := int(f.Status.Wave); wave > 0 && wave <= len(f.Spec.Waves) {
		scale := func(amount intstr.IntOrString) int {
			n, _ := intstr.GetScaledValueFromIntOrPercent(&amount, int(f.Status.Desired), true)
			return n
		}
		size := slices.Max(lists.Map(f.Spec.Waves[:wave], func(w v1alpha1.PoolWave) int { return scale(w.UpTo) }))
		f.checker.expect(len(exposed) <= size+scale(f.Spec.MaxFailedPools), 2, "wave %d has reached %v", wave, sets.List(exposed))
	}
	for _, node := range f.nodes {
		if f.firstWorkedAt.IsZero() && slices.ContainsFunc(node.Pods, func(pod rollout.Pod) bool { return pod.Revision == f.target && node.isReallyHealthy(pod) }) {
			f.firstWorkedAt = f.now
		}
	}
}

func (f *fleet) run(d time.Duration) {
	for end := f.now.Add(d); f.now.Before(end); {
		f.simulator.run(tick)
		f.check()
		f.reconcilePools()
	}
}

func (f *fleet) runUntil(phase v1alpha1.Phase) {
	f.Helper()
	for end := f.now.Add(time.Hour); f.Status.Phase != phase; f.run(tick) {
		require.True(f, f.now.Before(end), "never reached %s: %+v", phase, f.Status)
	}
}

func (f *fleet) requireExposed(pools ...int) {
	f.Helper()
	require.ElementsMatch(f, lists.Map(pools, func(i int) string { return f.Spec.Pools[i] }), sets.List(f.exposed()))
}

func TestPoolWavesKeepTheirGuaranteesInRandomHistories(t *testing.T) {
	seen := map[string]int{}
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			sim := newEmptySimulator(t, seed)
			sim.checker.seen = seen
			sizes := []int{1}
			for range 4 + sim.random.IntN(6) {
				sizes = append(sizes, pick(sim, 0, 1, 1, 2, 2, 3))
			}
			f := newFleet(sim, sizes...)
			f.Spec.Soak.Duration, f.Spec.MaxFailedPools = pick(sim, 0, 2*time.Minute), intstr.Parse(pick(sim, "0", "0", "1", "25%"))
			f.Spec.OnFailure, sim.daemon.Spec.Strategy.OnFailure = pick(sim, "", v1alpha1.FailureRollback), pick(sim, "", v1alpha1.FailureRollback)
			f.upgrade(pick(sim, v2, v2, v2, v2, crash, flaky, neverReady, disconnectsNode, unpullableRevision), pick(sim, []string{"1", "50%", "100%"}, []string{"2"}, []string{"10%", "3"})...)
			f.runAtRandom(300)
			f.checkOutcome()
		})
	}
	// A run of only a few seeds sees too few kinds of situation to reach every phase.
	isShortRun := len(seen) < 15
	for _, phase := range []string{"Done", "OnlyOfflineLeft", "Progressing", "Soaking", "Blocked", "Failed", "RollingBack", "RolledBack"} {
		require.True(t, seen["pools "+phase] > 0 || isShortRun, "no history reached the phase %s", phase)
	}
}

func (f *fleet) runAtRandom(ticks int) {
	f.skipTickChance = 0.2
	for range ticks {
		pool := f.nodesOf(f.random.IntN(len(f.Spec.Pools)))
		switch {
		case f.chance(0.05):
			disconnect(pool...)
		case f.chance(0.25):
			reconnect(pool...)
		case f.chance(0.01) && f.exposed().Len() > 0:
			crashPods(lists.Filter(pool, func(node *simNode) bool { return len(node.Pods) == 1 && node.Pods[0].Revision == f.target })...)
		}
		f.advance()
		// Either reconciler may be late, and a crash may lose some writes of nodes.
		if !f.chance(0.15) {
			lossProbability := pick(f.simulator, 0, 0, 0, 0, 0.5)
			f.reconcile(lossProbability)
		}
		if f.check(); !f.chance(0.3) {
			f.reconcilePools()
		}
	}
}

// checkOutcome checks that the rollout ends once all pools are online, and then writes nothing more.
func (f *fleet) checkOutcome() {
	f.skipTickChance = 0
	for range 30 {
		reconnect(f.nodes...)
		f.run(time.Minute)
	}
	switch status := f.Status; {
	case status.FailedAt != nil && f.Spec.OnFailure == v1alpha1.FailureRollback:
		require.Equal(f, v1alpha1.PhaseRolledBack, status.Phase, status.Message)
		require.Equal(f, map[string]int{v1: len(f.nodes)}, f.versions(), f.describe())
	case status.FailedAt != nil:
		require.Equal(f, v1alpha1.PhaseFailed, status.Phase)
	case f.target == unpullableRevision:
		require.Equal(f, v1alpha1.PhaseBlocked, status.Phase)
	default:
		require.Equal(f, v1alpha1.PhaseDone, status.Phase, "%s\n%s", status.Message, f.describe())
		require.Equal(f, status.Desired, status.Updated+status.Failed, f.describe())
		require.NotContains(f, []string{crash, neverReady}, f.target)
	}
	f.now = f.now.Add(time.Hour)
	require.Equal(f, f.Status, f.planPools())
}

func TestOfflineAndEmptyPoolsAreSkippedAndCatchUp(t *testing.T) {
	f := newFleet(newEmptySimulator(t, 1), 0, 2, 2, 2, 2)
	disconnect(f.nodesOf(1)...)
	f.simulator.run(time.Minute)
	f.Spec.Soak = metav1.Duration{Duration: 10 * time.Minute}
	f.upgrade(v2, "1")
	f.runUntil(v1alpha1.PhaseSoaking)
	f.requireExposed(2)

	t.Log("A pool that returns during the soak, and the first node of an empty pool, wait for their wave.")
	reconnect(f.nodesOf(1)...)
	f.join(1, f.Spec.Pools[0])
	f.run(5 * time.Minute)
	f.requireExposed(2)

	disconnect(f.nodesOf(1)...)
	f.runUntil(v1alpha1.PhaseOnlyOfflineLeft)
	f.requireExposed(0, 2, 3, 4)
	reconnect(f.nodesOf(1)...)
	f.runUntil(v1alpha1.PhaseDone)
	require.Equal(t, map[string]int{v2: 9}, f.versions())
}

func TestAFaultDuringTheSoakRollsBackHealthyPoolsToo(t *testing.T) {
	f := newFleet(newEmptySimulator(t, 1), 2, 2, 2)
	f.Spec.Soak, f.Spec.OnFailure = metav1.Duration{Duration: time.Hour}, v1alpha1.FailureRollback
	f.upgrade(v2, "2")
	f.runUntil(v1alpha1.PhaseSoaking)
	crashPods(f.nodesOf(1)[0])
	f.runUntil(v1alpha1.PhaseRolledBack)
	f.requireExposed(0, 1)
	require.Equal(t, "pool-01", f.Status.FailedPools[0].Name)

	t.Log("Deleting the PoolRollout starts no pool, and does not repeat the update.")
	f.poolRollouts = nil
	f.simulator.run(10 * time.Minute)
	require.Equal(t, map[string]int{v1: 6}, f.versions())
}

func TestAVersionThatDisconnectsPoolsLaterReachesNoMore(t *testing.T) {
	f := newFleet(newEmptySimulator(t, 1), 1, 1, 1)
	f.Spec.Soak = metav1.Duration{Duration: 10 * time.Minute}
	f.upgrade(v2, "1")
	f.runUntil(v1alpha1.PhaseSoaking)
	disconnect(f.nodesOf(0)...)
	f.run(time.Hour)
	require.Equal(t, v1alpha1.PhaseBlocked, f.Status.Phase)
	reconnect(f.nodesOf(0)...)
	f.run(9 * time.Minute)
	f.requireExposed(0)
}

func TestAToleratedFailureIsReplacedByAnotherPool(t *testing.T) {
	f := newFleet(newEmptySimulator(t, 1), 1, 1, 1, 1)
	f.Spec.MaxFailedPools = intstr.FromInt32(1)
	f.upgrade(crash, "1")
	f.runUntil(v1alpha1.PhaseFailed)
	f.requireExposed(0, 1)
}

func TestAPoolKeepsItsStatusWhenItIsListedAndUnlisted(t *testing.T) {
	sim := newEmptySimulator(t, 1)
	sim.join(2, "a")
	sim.daemon.Spec.Subsets = []v1alpha1.Subset{byPool("a")}
	sim.run(time.Minute)
	sim.subsetRevisions["a"], sim.subsetRevisions["list"] = crash, crash
	sim.runUntil(v1alpha1.PhaseFailed)
	for _, subset := range []v1alpha1.Subset{{Name: "list", Pools: []string{"a"}}, byPool("a"), {Name: "a", Pools: []string{"a"}}} {
		sim.daemon.Spec.Subsets = []v1alpha1.Subset{subset}
		sim.run(5 * time.Minute)
		require.Equal(t, []string{crash}, sim.status(subset.NameFor("a")).FailedRevisions)
		require.Equal(t, 1, sim.everStarted(crash))
	}
}

func TestAnInvalidVersionBlocksItsWaveUntilItIsFixed(t *testing.T) {
	f := newFleet(newEmptySimulator(t, 1), 1, 1, 1)
	f.Spec.Soak = metav1.Duration{Duration: time.Hour}
	f.upgrade("invalid", "1")
	f.runUntil(v1alpha1.PhaseBlocked)
	f.target, f.subsetRevisions["list"] = v2, v2
	f.runUntil(v1alpha1.PhaseSoaking)
	f.requireExposed(0)
}

func TestTheFirstWaveTestsEveryDaemon(t *testing.T) {
	waiting := func(daemon string, nodes int32) rollout.PoolComponent {
		return rollout.PoolComponent{Name: daemon, Status: &v1alpha1.SubsetStatus{Phase: v1alpha1.PhaseWaitingForPoolWave, Counts: v1alpha1.Counts{Desired: nodes}}}
	}
	var pools []rollout.Pool
	for i, gpuNodes := range []int32{0, 0, 1, 1} {
		pools = append(pools, rollout.Pool{Name: fmt.Sprint(i), Daemons: []rollout.PoolComponent{waiting("agent", 2), waiting("gpu", gpuNodes)}})
	}
	poolRollout := &v1alpha1.PoolRollout{Spec: v1alpha1.PoolRolloutSpec{Waves: []v1alpha1.PoolWave{{UpTo: intstr.FromInt32(1)}}}}
	// It may be created before the subsets name it.
	poolRollout.Status, _ = rollout.PlanPools(poolRollout, nil, time.Time{}, time.Now())
	require.Equal(t, v1alpha1.PhaseProgressing, poolRollout.Status.Phase)
	for range 2 {
		poolRollout.Status, _ = rollout.PlanPools(poolRollout, pools, time.Time{}, time.Now())
		require.Equal(t, []string{"0", "2"}, poolRollout.Status.StartedPools)
	}
}

func TestACanaryThatFailsDuringTheSoakIsReplacedAtOnce(t *testing.T) {
	f := newFleet(newEmptySimulator(t, 1), 1, 1, 1)
	f.Spec.Soak, f.Spec.MaxFailedPools = metav1.Duration{Duration: time.Hour}, intstr.FromInt32(1)
	f.upgrade(v2, "1")
	f.runUntil(v1alpha1.PhaseSoaking)
	crashPods(f.nodesOf(0)...)
	f.simulator.run(time.Minute)
	f.reconcilePools()
	require.Equal(t, v1alpha1.PhaseProgressing, f.Status.Phase)
	require.Equal(t, f.Spec.Pools[:2], f.Status.StartedPools)
}

func TestASoakDoesNotEndOnStatusesFromBeforeAnOutage(t *testing.T) {
	f := newFleet(newEmptySimulator(t, 1), 1, 1)
	f.Spec.Soak = metav1.Duration{Duration: time.Hour}
	f.upgrade(v2, "1")
	f.runUntil(v1alpha1.PhaseSoaking)
	f.now = f.now.Add(2 * time.Hour)
	f.leaderSince = f.now
	f.reconcilePools()
	require.Equal(t, v1alpha1.PhaseSoaking, f.Status.Phase)
	f.run(3 * time.Minute)
	require.EqualValues(t, 2, f.Status.Wave)
}
