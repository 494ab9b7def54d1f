package rollout_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// noSoak returns waves that turn off the default soak.
func noSoak() []v1alpha1.Wave {
	return []v1alpha1.Wave{{UpTo: *intOrPercent("100%"), Soak: &metav1.Duration{}}}
}

func TestUnhealthyVersionStopsAtTheCanary(t *testing.T) {
	for name, strategy := range map[string]v1alpha1.Strategy{
		"defaults":   {},
		"waves":      {Waves: []v1alpha1.Wave{{UpTo: *intOrPercent("1")}, {UpTo: *intOrPercent("100%")}}},
		"one soak":   {Waves: []v1alpha1.Wave{{UpTo: *intOrPercent("100%"), Soak: minutes(5)}}},
		"big budget": {MaxUnavailable: intOrPercent("100%")},
		"surge":      {MaxSurge: intOrPercent("100%")},
	} {
		// A pod of "exits" is ready for a moment at each start. One of exitsQuickly is never seen unready.
		for _, bad := range []string{exits, exitsQuickly, disconnectsNode} {
			for _, size := range []int{1, 2, 9} {
				t.Run(fmt.Sprintf("%s/%s/%d", name, bad, size), func(t *testing.T) {
					sim := newSimulator(t, size, strategy)
					sim.template = bad
					sim.run(time.Hour)
					require.Equal(t, 1, sim.everStarted(bad))
					require.Equal(t, v1, sim.status(defaultSubset).StableRevision)
					require.Equal(t, []string{bad}, sim.status(defaultSubset).FailedRevisions)
				})
			}
		}
	}
}

func TestRetryAndNextBadVersionDoNotBreakASecondNode(t *testing.T) {
	for _, bad := range []string{exits, exitsQuickly} {
		sim := newSimulator(t, 3, v1alpha1.Strategy{})
		sim.template = bad
		sim.runUntil(v1alpha1.PhaseFailed)
		require.NoError(t, sim.daemon.Retry(defaultSubset))
		sim.runUntil(v1alpha1.PhaseFailed)
		require.Equal(t, counts{v1: 2, bad: 1}, sim.versions())

		// The broken node's pull stalls for four ticks, so the healthy nodes would finish theirs sooner.
		sim.template, sim.nodes[0].slowPulls = crash, 4
		sim.run(time.Hour)
		require.Equal(t, counts{v1: 2, crash: 1}, sim.versions())
	}
}

func TestAVersionThatFailsOnlyOnTheLastNodeIsNotStable(t *testing.T) {
	sim := newSimulator(t, 2, v1alpha1.Strategy{})
	sim.template = v2
	for last := sim.nodes[1]; sim.versions()[v2] < 2 || hasNoReadyPod(last); {
		sim.run(tick)
	}
	sim.run(tick)
	crashPods(sim.nodes[1])
	sim.runUntil(v1alpha1.PhaseFailed)
	require.Equal(t, v1, sim.status(defaultSubset).StableRevision)
}

func TestDefaultSoakDelaysARolloutAtMostTwiceAndNeverFirstPods(t *testing.T) {
	measure := func(size int, waves []v1alpha1.Wave) (first, rollout time.Duration) {
		const seed, noPool = 1, ""
		sim := newEmptySimulator(t, seed)
		sim.daemon.Spec.Strategy.Waves = waves
		sim.join(size, noPool)
		began := sim.now
		sim.runUntil(v1alpha1.PhaseDone)
		placed := sim.now
		sim.template = v2
		sim.runUntil(v1alpha1.PhaseDone)
		return placed.Sub(began), sim.now.Sub(placed)
	}
	for size, soaks := range map[int]time.Duration{1: 1, 2: 2, 30: 2} {
		first, rollout := measure(size, nil)
		firstWithout, rolloutWithout := measure(size, noSoak())
		require.Equal(t, firstWithout, first)
		require.Equal(t, soaks*20*time.Second, rollout-rolloutWithout, "%d nodes", size)
	}
}

func TestZeroSoakAlsoAppliesToTheImplicitLastWave(t *testing.T) {
	for _, kind := range []v1alpha1.StrategyType{v1alpha1.StrategyRolling, v1alpha1.StrategyOnRequest} {
		sim := newSimulator(t, 3, v1alpha1.Strategy{Type: kind, Waves: []v1alpha1.Wave{{UpTo: *intOrPercent("1"), Soak: &metav1.Duration{}}}})
		sim.template = v2
		for _, node := range sim.nodes {
			node.RequestedRevision = v2
		}
		sim.runUntil(v1alpha1.PhaseDone)
		require.Zero(t, sim.checker.seen["Soaking"])
	}
}

func TestANodeThatHasPassedTheDefaultSoakMayGoOffline(t *testing.T) {
	sim := newSimulator(t, 20, v1alpha1.Strategy{})
	sim.template = v2
	sim.run(2 * time.Minute)
	require.Equal(t, v1, sim.status(defaultSubset).StableRevision)
	disconnect(sim.nodes[:2]...)
	sim.runUntil(v1alpha1.PhaseDone)
}

func TestOnePodRestartResetsTheSoakWithoutFailing(t *testing.T) {
	for _, waves := range [][]v1alpha1.Wave{nil, {{UpTo: *intOrPercent("1"), Soak: &metav1.Duration{Duration: 30 * time.Second}}}} {
		sim := newSimulator(t, 2, v1alpha1.Strategy{Waves: waves})
		sim.template = v2
		sim.runUntil(v1alpha1.PhaseSoaking)
		sim.run(2 * tick)
		sim.nodes[0].Pods[0].Restarts++
		sim.run(4 * tick)
		require.Equal(t, counts{v1: 1, v2: 1}, sim.versions())
		require.EqualValues(t, 1, sim.status(defaultSubset).Available)
		sim.runUntil(v1alpha1.PhaseDone)
	}
}

func TestRevisionReplacedBeforeItIsStableIsUnproven(t *testing.T) {
	sim := newSimulator(t, 2, v1alpha1.Strategy{})
	sim.template = v2
	sim.runUntil(v1alpha1.PhaseSoaking)
	sim.template = v3
	sim.runUntil(v1alpha1.PhaseDone)
	require.Equal(t, []string{v2}, sim.status(defaultSubset).UnprovenRevisions)
	sim.template = v2
	sim.runUntil(v1alpha1.PhaseDone)
	require.Empty(t, sim.status(defaultSubset).UnprovenRevisions)

	// Earlier controllers marked such a revision as stable, and a rollout without a soak still does.
	sim = newSimulator(t, 2, v1alpha1.Strategy{Waves: noSoak()})
	sim.template = exits
	sim.run(time.Hour)
	require.Equal(t, exits, sim.status(defaultSubset).StableRevision)
	for range 4 {
		sim.run(tick)
		replaced := *sim
		replaced.daemon, replaced.template = sim.daemon.DeepCopy(), v3
		require.Equal(t, []string{exits}, replaced.plan().Status.Subsets[0].UnprovenRevisions)
	}
}
