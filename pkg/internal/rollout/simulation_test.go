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

func TestThePromisesHoldAtEveryStepOfRandomHistories(t *testing.T) {
	seen := map[string]int{}
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			w := emptyWorld(t, seed)
			w.referee.seen, w.adopted, w.lag = seen, seed%4 == 3, 0.25
			w.daemon.Spec.Strategy = w.randomStrategy()
			w.daemon.Spec.Subsets = []v1alpha1.Subset{byPool("a"), byPool("b"), {Name: rest}}
			for range 8 + w.random.IntN(16) {
				w.joinAtRandom()
			}
			for range 400 {
				w.disturb()
				w.advance()
				// Now and then the controller is down, or dies half-way through its patches.
				if !w.chance(0.1) {
					loss := 0.0
					if w.chance(0.1) {
						loss = 0.5
					}
					w.reconcile(loss)
				}
			}
			w.recover()
		})
	}
	// A run of one seed cannot cover everything.
	if flag.Lookup("test.run").Value.String() != "" {
		return
	}
	for _, situation := range []string{
		"move", "surge", "move of a broken node", "removal", "first pod", "promotion", "retry",
		"Soaking", "WaitingForApproval", "WaitingForRequest", "WaitingForWindow", "Paused", "Blocked", "RolledBack", "Failed", "Invalid", "OnlyOfflineLeft",
	} {
		require.Positive(t, seen[situation], "no history had a case of: %s", situation)
	}
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) randomPool() string { return pick(w, "a", "a", "b", "c") }

func (w *world) joinAtRandom() {
	w.join(1, w.randomPool())[0].Labels[corev1.LabelArchStable] = pick(w, "amd64", "amd64", "amd64", "arm64")
}

func (w *world) randomRevision() string {
	return pick(w, v1, v1, v2, v2, v2, v3, v3, v3, v1Tuned, amdOnly, missing, crash, stuck, flaky, cutsOff, exits)
}

func (w *world) randomStrategy() v1alpha1.Strategy {
	s := v1alpha1.Strategy{
		Type:             pick(w, "", "", "", "", "", v1alpha1.StrategyOnRequest),
		MaxStarting:      pick(w, nil, amount("2")),
		MinReadySeconds:  pick(w, nil, new(int32(12))),
		PrePull:          pick(w, nil, nil, new(false)),
		ProgressDeadline: minutes(2),
		MaxFailed:        pick(w, nil, nil, amount("1")),
		OnFailure:        pick(w, v1alpha1.FailurePause, v1alpha1.FailureRollback, v1alpha1.FailureRollback),
		OnExcluded:       pick(w, "", v1alpha1.ExclusionRemove),
		Window:           pick(w, nil, nil, nil, &v1alpha1.Window{Start: "*/10 * * * *", Duration: *minutes(6)}),
		Waves: pick(w, nil, noSoak(), []v1alpha1.Wave{{UpTo: *amount("1"), Soak: minutes(1)}}, []v1alpha1.Wave{
			{UpTo: *amount("1")},
			{UpTo: *amount("50%"), MaxUnavailable: amount("2"), Approval: true},
			{UpTo: *amount("100%"), MaxUnavailable: amount("40%"), Soak: minutes(1)},
		}),
	}
	if size := pick(w, amount("1"), amount("2"), amount("30%")); w.chance(0.25) {
		s.MaxSurge = size
	} else {
		s.MaxUnavailable = size
	}
	return s
}

// disturb does what nodes and operators do between two ticks.
func (w *world) disturb() {
	spec := &w.daemon.Spec
	m, subset := pick(w, w.machines...), &spec.Subsets[w.random.IntN(len(spec.Subsets))]
	for _, event := range []struct {
		chance float64
		happen func()
	}{
		{0.02, w.joinAtRandom},
		{0.03, func() { darken(m) }},
		{0.3, func() { reconnect(m) }},
		{0.02, func() { m.Labels[openyurt.NodePoolLabel] = w.randomPool() }},
		{0.01, func() { sicken(m) }},
		{0.1, func() { m.tainted = !m.tainted && w.chance(0.05) }},
		{0.3, func() { m.Requested = cmp.Or(w.patches[w.referee.subsetOf(m)], w.template) }},
		{0.01, func() {
			for i := range m.Pods {
				m.Pods[i].Terminating = true
			}
		}},
		{0.01, func() {
			if len(w.machines) > 4 {
				w.machines = slices.DeleteFunc(w.machines, func(other *machine) bool { return other == m })
			}
		}},
		{0.01, func() { w.template = w.randomRevision() }},
		{0.02, func() {
			w.patches[subset.Name] = pick(w, "", "nonsense", w.randomRevision(), w.randomRevision(), w.randomRevision())
		}},
		{0.005, func() { spec.Strategy = w.randomStrategy() }},
		{0.005, func() { subset.Strategy = pick(w, nil, &v1alpha1.Strategy{MaxUnavailable: amount("3")}) }},
		{0.1, func() { subset.Paused = !subset.Paused && w.chance(0.05) }},
		// Both fail unless the subset is waiting for just that.
		{0.2, func() { _ = w.daemon.Approve(subset.Name) }},
		{0.02, func() { _ = w.daemon.Retry(subset.Name) }},
		{0.005, func() {
			if subset.Name != rest {
				w.rename(subset.Name, subset.Name+"x")
			}
		}},
		{0.005, func() { slices.Reverse(spec.Subsets) }},
	} {
		if w.chance(event.chance) {
			event.happen()
		}
	}
}

// recover shows that no history leaves a cluster stuck: once all is well again, a good revision
// reaches every node that is online, then the others, and then nothing more is written.
func (w *world) recover() {
	const good = "v4"
	w.revisions[good] = rollout.NewRevision(good, &corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: "agent:" + good}}}})
	w.template, w.patches, w.lag = good, nil, 0
	w.daemon.Spec.Strategy = v1alpha1.Strategy{MaxUnavailable: amount("2"), MaxFailed: amount("100%"), ProgressDeadline: minutes(2)}
	for i := range w.daemon.Spec.Subsets {
		w.daemon.Spec.Subsets[i].Paused = false
	}
	// A pod that cuts its node off does so only once.
	for range 3 * nodeGrace / tick {
		for _, m := range w.machines {
			m.tainted, m.dark = false, m.Offline && m.State.Move.Stage == "" && len(m.Pods) == 1 && m.worked.Has(m.Pods[0].Name)
		}
		w.run(tick)
	}
	for range 100 {
		if w.run(tick); w.daemon.Status.Phase.Complete() {
			break
		}
	}
	require.True(w, w.daemon.Status.Phase.Complete(), w.describe())
	for _, m := range w.machines {
		require.True(w, m.dark || (len(m.Pods) == 1 && m.Pods[0].Revision == good), "%s is behind\n%s", m.Name, w.describe())
	}

	// A node that returns may only now start a pod that cuts it off.
	for range 2 {
		reconnect(w.machines...)
		w.run(nodeGrace)
	}
	w.until(v1alpha1.PhaseDone)
	w.handBack = w.adopted
	w.until(v1alpha1.PhaseDone)
	require.Equal(w, map[string]int{good: len(w.machines)}, w.versions())
	for _, m := range w.machines {
		require.Equal(w, rollout.State{Holds: []string{map[bool]string{false: good, true: rollout.Origin}[w.adopted]}}, m.State)
	}

	w.now = w.now.Add(time.Hour)
	w.advance()
	status := w.daemon.Status
	result := w.reconcile(0)
	require.Equal(w, status, result.Status)
	require.Empty(w, result.Changes)
	require.Zero(w, result.RequeueAfter)
	require.Empty(w, result.Pull)
}
