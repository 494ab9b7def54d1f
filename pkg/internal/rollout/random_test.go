package rollout_test

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

var seeds = flag.Uint64("seeds", 32, "how many clusters to simulate")

func TestInvariantsHoldAtEveryStepOfRandomHistories(t *testing.T) {
	seen := map[string]int{}
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			sim := newEmptySimulator(t, seed)
			sim.checker.seen, sim.adopted, sim.skipTickChance = seen, seed%4 == 3, 0.25
			sim.daemon.Spec.Strategy = sim.randomStrategy()
			sim.daemon.Spec.Subsets = []v1alpha1.Subset{byPool("a"), byPool("b"), {Name: defaultSubset}}
			if seed%4 == 1 {
				sim.daemon.Spec.Subsets[0] = v1alpha1.Subset{Name: "list", Pools: []string{"a", "c"}}
			}
			for range 8 + sim.random.IntN(16) {
				sim.joinAtRandom()
			}
			for range 400 {
				sim.applyRandomEvents()
				sim.advance()
				// Sometimes the controller is down, or crashes after it has written only some nodes.
				if !sim.chance(0.1) {
					lostWriteChance := 0.0
					if sim.chance(0.1) {
						lostWriteChance = 0.5
					}
					sim.reconcile(lostWriteChance)
				}
			}
			sim.checkRecovery()
		})
	}
	// A run of one seed cannot cover everything.
	if flag.Lookup("test.run").Value.String() != "" {
		return
	}
	// In a "promotion", a subset's target becomes its stable revision. The capitalized names are phases.
	for _, situation := range []string{
		"move", "surge", "move of a broken node", "removal", "first pod", "promotion", "retry",
		"Soaking", "WaitingForApproval", "WaitingForRequest", "WaitingForWindow", "Paused", "Blocked", "RolledBack", "Failed", "Invalid", "OnlyOfflineLeft",
	} {
		require.Positive(t, seen[situation], "no history had a case of: %s", situation)
	}
}

func pick[T any](sim *simulator, choices ...T) T { return choices[sim.random.IntN(len(choices))] }

func (sim *simulator) randomPool() string { return pick(sim, "a", "a", "b", "c") }

func (sim *simulator) joinAtRandom() {
	sim.join(1, sim.randomPool())[0].Labels[corev1.LabelArchStable] = pick(sim, "amd64", "amd64", "amd64", "arm64")
}

func (sim *simulator) randomRevision() string {
	return pick(sim, v1, v1, v2, v2, v2, v3, v3, v3, v1WithEnv, amd64OnlyRevision, unpullableRevision, crash, neverReady, flaky, disconnectsNode, exits)
}

func (sim *simulator) randomStrategy() v1alpha1.Strategy {
	s := v1alpha1.Strategy{
		Type:             pick(sim, "", "", "", "", "", v1alpha1.StrategyOnRequest),
		MaxStarting:      pick(sim, nil, intOrPercent("2")),
		MinReadySeconds:  pick(sim, nil, new(int32(12))),
		PrePull:          pick(sim, nil, nil, new(false)),
		ProgressDeadline: minutes(2),
		MaxFailed:        pick(sim, nil, nil, intOrPercent("1")),
		OnFailure:        pick(sim, v1alpha1.FailurePause, v1alpha1.FailureRollback, v1alpha1.FailureRollback),
		OnExcluded:       pick(sim, "", v1alpha1.ExclusionRemove),
		Window:           pick(sim, nil, nil, nil, &v1alpha1.Window{Start: "*/10 * * * *", Duration: *minutes(6)}),
		Waves: pick(sim, nil, noSoak(), []v1alpha1.Wave{{UpTo: *intOrPercent("1"), Soak: minutes(1)}}, []v1alpha1.Wave{
			{UpTo: *intOrPercent("1")},
			{UpTo: *intOrPercent("50%"), MaxUnavailable: intOrPercent("2"), Approval: true},
			{UpTo: *intOrPercent("100%"), MaxUnavailable: intOrPercent("40%"), Soak: minutes(1)},
		}),
	}
	if size := pick(sim, intOrPercent("1"), intOrPercent("2"), intOrPercent("30%")); sim.chance(0.25) {
		s.MaxSurge = size
	} else {
		s.MaxUnavailable = size
	}
	return s
}

// applyRandomEvents simulates what nodes and operators do between two ticks.
func (sim *simulator) applyRandomEvents() {
	spec := &sim.daemon.Spec
	node, subset := pick(sim, sim.nodes...), &spec.Subsets[sim.random.IntN(len(spec.Subsets))]
	for _, event := range []struct {
		chance float64
		apply  func()
	}{
		{0.02, sim.joinAtRandom},
		{0.03, func() { disconnect(node) }},
		{0.3, func() { reconnect(node) }},
		{0.02, func() { node.Labels[openyurt.NodePoolLabel] = sim.randomPool() }},
		{0.01, func() { crashPods(node) }},
		{0.1, func() { node.tainted = !node.tainted && sim.chance(0.05) }},
		{0.3, func() { node.RequestedRevision = cmp.Or(sim.subsetRevisions[sim.checker.subsetOf(node)], sim.template) }},
		{0.01, func() {
			for i := range node.Pods {
				node.Pods[i].Terminating = true
			}
		}},
		{0.01, func() {
			if len(sim.nodes) > 4 {
				sim.nodes = slices.DeleteFunc(sim.nodes, func(other *simNode) bool { return other == node })
			}
		}},
		{0.01, func() { sim.template = sim.randomRevision() }},
		{0.02, func() {
			// "" follows the daemon's template, and "invalid" is the name of no revision.
			sim.subsetRevisions[subset.Name] = pick(sim, "", "invalid", sim.randomRevision(), sim.randomRevision(), sim.randomRevision())
		}},
		{0.005, func() { spec.Strategy = sim.randomStrategy() }},
		{0.005, func() { subset.Strategy = pick(sim, nil, &v1alpha1.Strategy{MaxUnavailable: intOrPercent("3")}) }},
		{0.1, func() { subset.Paused = !subset.Paused && sim.chance(0.05) }},
		// Both fail unless the subset is waiting for that action.
		{0.2, func() { _ = sim.daemon.Approve(subset.NameFor(node.Labels[openyurt.NodePoolLabel])) }},
		{0.02, func() { _ = sim.daemon.Retry(subset.NameFor(node.Labels[openyurt.NodePoolLabel])) }},
		{0.005, func() {
			if subset.Name != defaultSubset {
				sim.rename(subset.Name, subset.Name+"x")
			}
		}},
		{0.005, func() { slices.Reverse(spec.Subsets) }},
	} {
		if sim.chance(event.chance) {
			event.apply()
		}
	}
}

// checkRecovery checks that no history leaves a cluster stuck: once all faults are gone, a good
// revision reaches every online node, then the others, and then nothing more is written.
func (sim *simulator) checkRecovery() {
	const good = "v4"
	sim.revisions[good] = rollout.NewRevision(good, &corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: "agent:" + good}}}})
	sim.template, sim.subsetRevisions, sim.skipTickChance = good, nil, 0
	sim.daemon.Spec.Strategy = v1alpha1.Strategy{MaxUnavailable: intOrPercent("2"), MaxFailed: intOrPercent("100%"), ProgressDeadline: minutes(2)}
	for i := range sim.daemon.Spec.Subsets {
		sim.daemon.Spec.Subsets[i].Paused = false
	}
	// A pod that disconnects its node does so only once.
	for range 3 * nodeMonitorGracePeriod / tick {
		for _, node := range sim.nodes {
			node.tainted, node.disconnected = false, node.Offline && node.State.Move.Stage == "" && len(node.Pods) == 1 && node.wasReady.Has(node.Pods[0].Name)
		}
		sim.run(tick)
	}
	for range 100 {
		if sim.run(tick); sim.daemon.Status.Phase.Complete() {
			break
		}
	}
	require.True(sim, sim.daemon.Status.Phase.Complete(), sim.describe())
	for _, node := range sim.nodes {
		require.True(sim, node.disconnected || (len(node.Pods) == 1 && node.Pods[0].Revision == good), "%s is outdated\n%s", node.Name, sim.describe())
	}

	// A node that reconnects may only now start a pod that disconnects it.
	for range 2 {
		reconnect(sim.nodes...)
		sim.run(nodeMonitorGracePeriod)
	}
	sim.runUntil(v1alpha1.PhaseDone)
	sim.undoAdoption = sim.adopted
	sim.runUntil(v1alpha1.PhaseDone)
	require.Equal(sim, map[string]int{good: len(sim.nodes)}, sim.versions())
	for _, node := range sim.nodes {
		require.Equal(sim, rollout.State{DaemonSets: []string{map[bool]string{false: good, true: rollout.AdoptedDaemonSet}[sim.adopted]}}, node.State)
	}

	sim.now = sim.now.Add(time.Hour)
	sim.advance()
	status := sim.daemon.Status
	result := sim.reconcile(allWritesSucceed)
	require.Equal(sim, status, result.Status)
	require.Empty(sim, result.Changes)
	require.Zero(sim, result.RequeueAfter)
	require.Empty(sim, result.RevisionsToPull)
}
