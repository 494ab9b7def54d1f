package rollout_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// pair is two daemons of one sequence. Nodes with the same index are the same node.
type pair struct {
	first, second *simulator
	// order lists, for each node, the daemons that began a move on it.
	order map[string][]string
}

func newPair(t *testing.T, n int, first, second v1alpha1.Strategy) *pair {
	p := &pair{newSimulator(t, n, first), newSimulator(t, n, second), map[string][]string{}}
	p.first.daemon.Name, p.first.daemon.Spec.Sequence = "first", &v1alpha1.Sequence{Group: "system", Position: 10}
	p.second.daemon.Name, p.second.daemon.Spec.Sequence = "second", &v1alpha1.Sequence{Group: "system", Position: 20}
	return p
}

// run plans the second daemon before the first, so that it has every chance to move out of order.
func (p *pair) run(d time.Duration) {
	for range d / tick {
		p.step(p.second, p.first)
		p.step(p.first, p.second)
	}
}

func (p *pair) step(sim, other *simulator) {
	sim.advance()
	moveStatuses := rollout.Plan(other.input(), other.now).MoveStatuses
	var moving []bool
	for _, node := range sim.nodes {
		node.OtherDaemonMove = rollout.OtherDaemonMove{}
		if moveStatus := moveStatuses[node.Name]; moveStatus != rollout.MovePending || other == p.first {
			node.OtherDaemonMove = rollout.OtherDaemonMove{Status: moveStatus, Daemon: other.daemon.Name}
		}
		moving = append(moving, node.State.Move.InProgress())
	}
	sim.reconcile(allWritesSucceed)
	for i, node := range sim.nodes {
		if node.State.Move.InProgress() && !moving[i] {
			p.order[node.Name] = append(p.order[node.Name], sim.daemon.Name)
			require.False(sim, other.nodes[i].State.Move.InProgress(), "two moves on %s", node.Name)
		}
	}
}

func TestDaemonsOfASequenceMoveInOrderAfterAnyWait(t *testing.T) {
	window := &v1alpha1.Window{Start: "30 12 * * *", Duration: *minutes(120)}
	for name, window := range map[string]*v1alpha1.Window{"at once": nil, "in one window": window} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, 5,
				v1alpha1.Strategy{Window: window, Waves: []v1alpha1.Wave{{UpTo: *intOrPercent("1"), Soak: minutes(40)}}},
				v1alpha1.Strategy{Window: window, PrePull: new(false), ProgressDeadline: minutes(1), MaxUnavailable: intOrPercent("100%")})
			p.first.template, p.second.template = v2, v2
			p.run(35 * time.Minute)
			require.Equal(t, counts{v1: 4, v2: 1}, p.second.versions())
			require.Equal(t, v1alpha1.PhaseProgressing, p.second.daemon.Status.Phase)
			require.Equal(t, "waiting for another daemon on 4 nodes, such as node-002 (first moves first)", p.second.status(defaultSubset).Message)
			require.Positive(t, p.second.reconcile(allWritesSucceed).RequeueAfter)

			p.run(time.Hour)
			require.Equal(t, v1alpha1.PhaseDone, p.second.daemon.Status.Phase)
			require.Len(t, p.order, 5)
			for node, order := range p.order {
				require.Equal(t, []string{"first", "second"}, order, node)
			}
		})
	}
}

func TestStoppedDaemonDoesNotBlockTheNext(t *testing.T) {
	for phase, stop := range map[v1alpha1.Phase]func(*simulator){
		v1alpha1.PhasePaused:            func(sim *simulator) { sim.daemon.Spec.Paused = true },
		v1alpha1.PhaseBlocked:           func(sim *simulator) { sim.template = unpullableRevision },
		v1alpha1.PhaseInvalid:           func(sim *simulator) { sim.template = "no such revision" },
		v1alpha1.PhaseWaitingForRequest: func(sim *simulator) { sim.daemon.Spec.Strategy.Type = v1alpha1.StrategyOnRequest },
		v1alpha1.PhaseRolledBack: func(sim *simulator) {
			sim.template, sim.daemon.Spec.Strategy.OnFailure = crash, v1alpha1.FailureRollback
		},
		v1alpha1.PhaseWaitingForWindow: func(sim *simulator) {
			sim.daemon.Spec.Strategy.Window = &v1alpha1.Window{Start: "0 2 * * *", Duration: *minutes(1)}
		},
		v1alpha1.PhaseWaitingForApproval: func(sim *simulator) {
			sim.daemon.Spec.Strategy.Waves = []v1alpha1.Wave{{UpTo: *intOrPercent("1")}, {UpTo: *intOrPercent("100%"), Approval: true}}
		},
	} {
		t.Run(string(phase), func(t *testing.T) {
			p := newPair(t, 14, v1alpha1.Strategy{}, v1alpha1.Strategy{})
			p.first.template, p.second.template = v2, v2
			stop(p.first)
			p.run(20 * time.Minute)
			require.Equal(t, phase, p.first.daemon.Status.Phase)
			require.Equal(t, counts{v2: 14}, p.second.versions())
		})
	}
}

func TestFailedMoveBlocksOnlyItsNodeUntilItIsUndone(t *testing.T) {
	p := newPair(t, 4, v1alpha1.Strategy{}, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *intOrPercent("1"), Soak: minutes(1)}}})
	p.first.template, p.second.template = crash, v2
	p.run(8 * time.Minute)
	require.Equal(t, counts{v1: 1, v2: 3}, p.second.versions())
	require.Equal(t, v1alpha1.PhaseBlocked, p.second.daemon.Status.Phase)
	require.Contains(t, p.second.status(defaultSubset).Message, "node-001: the daemon first is stuck in a move")

	p.first.template = v1
	p.run(5 * time.Minute)
	require.Equal(t, counts{v2: 4}, p.second.versions())
}

// A repair is the move of a node whose pod is broken.
func TestRepairWaitsOnlyForAnActiveMove(t *testing.T) {
	for moveStatus, want := range map[rollout.MoveStatus]string{rollout.MovePending: v2, rollout.MoveStuck: v2, rollout.MoveActive: v1} {
		sim := newSimulator(t, 1, v1alpha1.Strategy{})
		sim.nodes[0].OtherDaemonMove = rollout.OtherDaemonMove{Status: moveStatus, Daemon: "other"}
		crashPods(sim.nodes...)
		sim.template = v2
		sim.run(5 * time.Minute)
		require.Equal(t, counts{want: 1}, sim.versions())
	}
}

func TestFirstPodsDoNotWaitForOtherDaemons(t *testing.T) {
	sim := newEmptySimulator(t, fixedSeed)
	sim.join(1, noPool)[0].OtherDaemonMove = rollout.OtherDaemonMove{Status: rollout.MoveActive, Daemon: "other"}
	sim.run(time.Minute)
	require.Equal(t, counts{v1: 1}, sim.versions())
	require.Nil(t, sim.reconcile(allWritesSucceed).MoveStatuses, "a daemon without a sequence reports no move statuses")
}

func TestACrashLoopIsReportedWithItsCause(t *testing.T) {
	sim := newSimulator(t, 1, v1alpha1.Strategy{})
	sim.template = crash
	for node := sim.nodes[0]; !slices.Contains(node.started, crash); {
		sim.run(tick)
	}
	sim.nodes[0].Pods[0].Problem = "the node rolled back the kubelet"
	sim.runUntil(v1alpha1.PhaseFailed)
	require.Contains(t, sim.status(defaultSubset).FailedNodes[0].Reason, "crash loop (restarts: 3): the node rolled back the kubelet")
}

func TestANodeInAPoolRunIsNotUpdatedAndUsesTheBudget(t *testing.T) {
	sim := newSimulator(t, 2, v1alpha1.Strategy{})
	sim.template = v2
	sim.nodes[0].OtherDaemonMove = rollout.OtherDaemonMove{Status: rollout.MoveActive, PoolRun: "patch"}
	for range 5 * time.Minute / tick {
		sim.advance()
		sim.reconcile(allWritesSucceed)
	}
	require.Equal(t, counts{v1: 2}, sim.versions())
	require.Equal(t, v1alpha1.PhaseProgressing, sim.daemon.Status.Phase)
	require.Equal(t, "waiting for a PoolRun on 1 node", sim.status(defaultSubset).Message)
}
