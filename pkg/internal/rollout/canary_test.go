package rollout_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

func noSoak() []v1alpha1.Wave {
	return []v1alpha1.Wave{{UpTo: *amount("100%"), Soak: &metav1.Duration{}}}
}

func TestAVersionThatDoesNotStayUpStopsAtOneNode(t *testing.T) {
	for name, strategy := range map[string]v1alpha1.Strategy{
		"defaults":   {},
		"waves":      {Waves: []v1alpha1.Wave{{UpTo: *amount("1")}, {UpTo: *amount("100%")}}},
		"one soak":   {Waves: []v1alpha1.Wave{{UpTo: *amount("100%"), Soak: minutes(5)}}},
		"big budget": {MaxUnavailable: amount("100%")},
		"surge":      {MaxSurge: amount("100%")},
	} {
		for _, bad := range []string{exits, unnoticed, cutsOff} {
			for _, size := range []int{1, 2, 9} {
				t.Run(fmt.Sprintf("%s/%s/%d", name, bad, size), func(t *testing.T) {
					w := newWorld(t, size, strategy)
					w.template = bad
					w.run(time.Hour)
					require.Equal(t, 1, w.everStarted(bad))
					require.Equal(t, v1, w.status(rest).StableRevision)
					require.Equal(t, []string{bad}, w.status(rest).FailedRevisions)
				})
			}
		}
	}
}

func TestARetryAndTheNextBadVersionCostNoSecondNode(t *testing.T) {
	for _, bad := range []string{exits, unnoticed} {
		w := newWorld(t, 3, v1alpha1.Strategy{})
		w.template = bad
		w.until(v1alpha1.PhaseFailed)
		require.NoError(t, w.daemon.Retry(rest))
		w.until(v1alpha1.PhaseFailed)
		require.Equal(t, counts{v1: 2, bad: 1}, w.versions())

		// The healthy nodes would be ready to move sooner.
		w.template, w.machines[0].slowPulls = crash, 4
		w.run(time.Hour)
		require.Equal(t, counts{v1: 2, crash: 1}, w.versions())
	}
}

func TestAVersionThatFailsOnlyOnTheLastNodeIsNotStable(t *testing.T) {
	w := newWorld(t, 2, v1alpha1.Strategy{})
	w.template = v2
	for last := w.machines[1]; w.versions()[v2] < 2 || lacksReadyPod(last); {
		w.run(tick)
	}
	w.run(tick)
	sicken(w.machines[1])
	w.until(v1alpha1.PhaseFailed)
	require.Equal(t, v1, w.status(rest).StableRevision)
}

func TestTheDefaultSoakIsPaidTwiceAtMostAndNeverByFirstPods(t *testing.T) {
	took := func(size int, waves []v1alpha1.Wave) (first, rollout time.Duration) {
		w := emptyWorld(t, 1)
		w.daemon.Spec.Strategy.Waves = waves
		w.join(size, "")
		began := w.now
		w.until(v1alpha1.PhaseDone)
		placed := w.now
		w.template = v2
		w.until(v1alpha1.PhaseDone)
		return placed.Sub(began), w.now.Sub(placed)
	}
	for size, soaks := range map[int]time.Duration{1: 1, 2: 2, 30: 2} {
		first, rollout := took(size, nil)
		firstWithout, rolloutWithout := took(size, noSoak())
		require.Equal(t, firstWithout, first)
		require.Equal(t, soaks*20*time.Second, rollout-rolloutWithout, "%d nodes", size)
	}
}

func TestASoakOfZeroAlsoCoversTheNodesBeyondTheLastWave(t *testing.T) {
	for _, kind := range []v1alpha1.StrategyType{v1alpha1.StrategyRolling, v1alpha1.StrategyOnRequest} {
		w := newWorld(t, 3, v1alpha1.Strategy{Type: kind, Waves: []v1alpha1.Wave{{UpTo: *amount("1"), Soak: &metav1.Duration{}}}})
		w.template = v2
		for _, m := range w.machines {
			m.Requested = v2
		}
		w.until(v1alpha1.PhaseDone)
		require.Zero(t, w.referee.seen["Soaking"])
	}
}

func TestANodeThatHasPassedTheDefaultSoakMayGoOffline(t *testing.T) {
	w := newWorld(t, 20, v1alpha1.Strategy{})
	w.template = v2
	w.run(2 * time.Minute)
	require.Equal(t, v1, w.status(rest).StableRevision)
	darken(w.machines[:2]...)
	w.until(v1alpha1.PhaseDone)
}

func TestOneRestartStartsASoakOverAndFailsNothing(t *testing.T) {
	for _, waves := range [][]v1alpha1.Wave{nil, {{UpTo: *amount("1"), Soak: &metav1.Duration{Duration: 30 * time.Second}}}} {
		w := newWorld(t, 2, v1alpha1.Strategy{Waves: waves})
		w.template = v2
		w.until(v1alpha1.PhaseSoaking)
		w.run(2 * tick)
		w.machines[0].Pods[0].Restarts++
		w.run(4 * tick)
		require.Equal(t, counts{v1: 1, v2: 1}, w.versions())
		require.EqualValues(t, 1, w.status(rest).Available)
		w.until(v1alpha1.PhaseDone)
	}
}

func TestARevisionThatIsLeftBeforeItHasWorkedIsUnproven(t *testing.T) {
	w := newWorld(t, 2, v1alpha1.Strategy{})
	w.template = v2
	w.until(v1alpha1.PhaseSoaking)
	w.template = v3
	w.until(v1alpha1.PhaseDone)
	require.Equal(t, []string{v2}, w.status(rest).UnprovenRevisions)
	w.template = v2
	w.until(v1alpha1.PhaseDone)
	require.Empty(t, w.status(rest).UnprovenRevisions)

	// Earlier controllers called such a revision stable, as one without a soak still does.
	w = newWorld(t, 2, v1alpha1.Strategy{Waves: noSoak()})
	w.template = exits
	w.run(time.Hour)
	require.Equal(t, exits, w.status(rest).StableRevision)
	for range 4 {
		w.run(tick)
		left := *w
		left.daemon, left.template = w.daemon.DeepCopy(), v3
		require.Equal(t, []string{exits}, left.plan().Status.Subsets[0].UnprovenRevisions)
	}
}
