package rollout_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// pair is two daemons of one sequence. Machines of the same index are the same node.
type pair struct {
	first, second *world
	// order lists, for each node, the daemons that began a move on it.
	order map[string][]string
}

func newPair(t *testing.T, n int, first, second v1alpha1.Strategy) *pair {
	p := &pair{newWorld(t, n, first), newWorld(t, n, second), map[string][]string{}}
	p.first.daemon.Name, p.first.daemon.Spec.Sequence = "first", &v1alpha1.Sequence{Group: "system", Position: 10}
	p.second.daemon.Name, p.second.daemon.Spec.Sequence = "second", &v1alpha1.Sequence{Group: "system", Position: 20}
	return p
}

// run plans the second daemon before the first, which gives it every chance to jump the queue.
func (p *pair) run(d time.Duration) {
	for range d / tick {
		p.step(p.second, p.first)
		p.step(p.first, p.second)
	}
}

func (p *pair) step(w, other *world) {
	w.advance()
	claims := rollout.Plan(other.input(), other.now).Claims
	var moving []bool
	for _, m := range w.machines {
		m.Turn = rollout.Turn{}
		if claim := claims[m.Name]; claim != rollout.Due || other == p.first {
			m.Turn = rollout.Turn{Claim: claim, Daemon: other.daemon.Name}
		}
		moving = append(moving, m.State.Move.UnderWay())
	}
	w.reconcile(0)
	for i, m := range w.machines {
		if m.State.Move.UnderWay() && !moving[i] {
			p.order[m.Name] = append(p.order[m.Name], w.daemon.Name)
			require.False(w, other.machines[i].State.Move.UnderWay(), "two moves on %s", m.Name)
		}
	}
}

func TestDaemonsOfASequenceMoveInOrderHoweverLongTheWait(t *testing.T) {
	window := &v1alpha1.Window{Start: "30 12 * * *", Duration: *minutes(120)}
	for name, window := range map[string]*v1alpha1.Window{"at once": nil, "in one window": window} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, 5,
				v1alpha1.Strategy{Window: window, Waves: []v1alpha1.Wave{{UpTo: *amount("1"), Soak: minutes(40)}}},
				v1alpha1.Strategy{Window: window, PrePull: new(false), ProgressDeadline: minutes(1), MaxUnavailable: amount("100%")})
			p.first.template, p.second.template = v2, v2
			p.run(35 * time.Minute)
			require.Equal(t, counts{v1: 4, v2: 1}, p.second.versions())
			require.Equal(t, v1alpha1.PhaseProgressing, p.second.daemon.Status.Phase)
			require.Equal(t, "waiting for another daemon on 4 nodes, such as node-002 (first moves first)", p.second.status(rest).Message)
			require.Positive(t, p.second.reconcile(0).RequeueAfter)

			p.run(time.Hour)
			require.Equal(t, v1alpha1.PhaseDone, p.second.daemon.Status.Phase)
			require.Len(t, p.order, 5)
			for node, order := range p.order {
				require.Equal(t, []string{"first", "second"}, order, node)
			}
		})
	}
}

func TestADaemonThatWillNotMoveLetsTheNextPass(t *testing.T) {
	for phase, stop := range map[v1alpha1.Phase]func(*world){
		v1alpha1.PhasePaused:            func(w *world) { w.daemon.Spec.Paused = true },
		v1alpha1.PhaseBlocked:           func(w *world) { w.template = missing },
		v1alpha1.PhaseInvalid:           func(w *world) { w.template = "no such revision" },
		v1alpha1.PhaseWaitingForRequest: func(w *world) { w.daemon.Spec.Strategy.Type = v1alpha1.StrategyOnRequest },
		v1alpha1.PhaseRolledBack:        func(w *world) { w.template, w.daemon.Spec.Strategy.OnFailure = crash, v1alpha1.FailureRollback },
		v1alpha1.PhaseWaitingForWindow: func(w *world) {
			w.daemon.Spec.Strategy.Window = &v1alpha1.Window{Start: "0 2 * * *", Duration: *minutes(1)}
		},
		v1alpha1.PhaseWaitingForApproval: func(w *world) {
			w.daemon.Spec.Strategy.Waves = []v1alpha1.Wave{{UpTo: *amount("1")}, {UpTo: *amount("100%"), Approval: true}}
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

func TestAFailedMoveBlocksItsNodeAloneUntilItIsUndone(t *testing.T) {
	p := newPair(t, 4, v1alpha1.Strategy{}, v1alpha1.Strategy{Waves: []v1alpha1.Wave{{UpTo: *amount("1"), Soak: minutes(1)}}})
	p.first.template, p.second.template = crash, v2
	p.run(8 * time.Minute)
	require.Equal(t, counts{v1: 1, v2: 3}, p.second.versions())
	require.Equal(t, v1alpha1.PhaseBlocked, p.second.daemon.Status.Phase)
	require.Contains(t, p.second.status(rest).Message, "node-001: the daemon first is stuck in mid-move")

	p.first.template = v1
	p.run(5 * time.Minute)
	require.Equal(t, counts{v2: 4}, p.second.versions())
}

func TestARepairWaitsOnlyForAMoveThatIsGoingOn(t *testing.T) {
	for claim, want := range map[rollout.Claim]string{rollout.Due: v2, rollout.Stuck: v2, rollout.Busy: v1} {
		w := newWorld(t, 1, v1alpha1.Strategy{})
		w.machines[0].Turn = rollout.Turn{Claim: claim, Daemon: "other"}
		sicken(w.machines...)
		w.template = v2
		w.run(5 * time.Minute)
		require.Equal(t, counts{want: 1}, w.versions())
	}
}

func TestFirstPodsWaitForNoOtherDaemon(t *testing.T) {
	w := emptyWorld(t, 1)
	w.join(1, "")[0].Turn = rollout.Turn{Claim: rollout.Busy, Daemon: "other"}
	w.run(time.Minute)
	require.Equal(t, counts{v1: 1}, w.versions())
	require.Nil(t, w.reconcile(0).Claims, "a daemon without a sequence claims nothing")
}

func TestACrashLoopIsReportedWithItsCause(t *testing.T) {
	w := newWorld(t, 1, v1alpha1.Strategy{})
	w.template = crash
	for m := w.machines[0]; !slices.Contains(m.started, crash); {
		w.run(tick)
	}
	w.machines[0].Pods[0].Problem = "the node put the old kubelet back"
	w.until(v1alpha1.PhaseFailed)
	require.Contains(t, w.status(rest).FailedNodes[0].Reason, "crash loop (restarts: 3): the node put the old kubelet back")
}
