package rollout_test

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// referee holds the planner to the promises in docs/rollouts.md, by their numbers there. It reads
// the spec by itself, and judges by what really runs on the simulated nodes.
type referee struct {
	*world
	// seen counts the situations that have come up, so that a test can tell that it tried something.
	seen map[string]int
}

func (r *referee) expect(holds bool, promise int, format string, args ...any) {
	if !holds {
		require.FailNow(r, fmt.Sprintf("promise %d is broken: ", promise)+fmt.Sprintf(format, args...), r.describe())
	}
}

// rules are what the spec says of one subset now.
type rules struct {
	v1alpha1.Strategy
	status                               *v1alpha1.SubsetStatus
	members                              []*machine
	paused, rolling, surge, awaitsCanary bool
	budget, quota                        int
}

func (r *referee) subsetOf(m *machine) string {
	for _, subset := range r.daemon.Spec.Subsets {
		if subset.Pool == m.Labels[openyurt.NodePoolLabel] && subset.Name != rest {
			return subset.Name
		}
	}
	return rest
}

func (r *referee) rulesOf(status *v1alpha1.SubsetStatus) rules {
	spec := &r.daemon.Spec
	subset := cmp.Or(spec.Subset(status.Name), &v1alpha1.Subset{})
	own := cmp.Or(subset.Strategy, &v1alpha1.Strategy{})
	out := rules{Strategy: spec.Strategy, status: status, paused: (spec.Paused || subset.Paused) && !r.handBack}
	out.Type = cmp.Or(own.Type, out.Type)
	out.rolling = status.StableRevision != status.TargetRevision && !status.TargetFailed() && status.Phase != v1alpha1.PhaseInvalid
	out.members = slices.DeleteFunc(slices.Clone(r.machines), func(m *machine) bool { return r.subsetOf(m) != status.Name })

	wave := v1alpha1.Wave{UpTo: *amount("100%")}
	if out.rolling && out.Type != v1alpha1.StrategyOnRequest && int(status.Wave) <= len(out.Waves) {
		wave = out.Waves[status.Wave-1]
	}
	size := cmp.Or(wave.MaxSurge, wave.MaxUnavailable, own.MaxSurge, own.MaxUnavailable, out.MaxSurge, out.MaxUnavailable, amount("1"))
	out.surge = slices.Contains([]*intstr.IntOrString{wave.MaxSurge, own.MaxSurge, out.MaxSurge}, size)
	out.budget, out.quota = out.share(size), out.share(&wave.UpTo)
	soak := wave.Soak
	if n := len(out.Waves); n > 0 && (out.Type == v1alpha1.StrategyOnRequest || int(status.Wave) > n) {
		soak = out.Waves[n-1].Soak
	}
	out.awaitsCanary = out.rolling && !status.CanaryPassed && (soak == nil || soak.Duration > 0)
	if wave.Approval && status.ApprovedWave < status.Wave {
		out.quota = 0
	}
	return out
}

func (r rules) share(size *intstr.IntOrString) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(size, len(r.members), true)
	return n
}

func (r rules) count(match func(*machine) bool) (n int) {
	for _, m := range r.members {
		if match(m) {
			n++
		}
	}
	return n
}

// checkNode runs after every tick.
func (r *referee) checkNode(m *machine) {
	r.expect(len(m.Pods) <= 1 || m.surging, 2, "%s runs two pods", m.Name)
	m.surging = m.surging && (len(m.Pods) > 1 || len(m.State.Holds) > 1)
	for _, pod := range m.Pods {
		if m.works(pod) && slices.Contains(m.State.Holds, pod.Place) {
			m.down = false
		}
	}
}

// checkPlan runs before a plan is stored.
func (r *referee) checkPlan(result rollout.Result) {
	for i := range result.Status.Subsets {
		status := &result.Status.Subsets[i]
		old := r.status(cmp.Or(result.Renamed[status.Name], status.Name))
		r.seen[string(status.Phase)]++
		if old == nil || r.handBack {
			continue
		}
		rules := r.rulesOf(status)
		r.checkPromotion(old, rules)
		if old.TargetFailed() && status.TargetRevision == old.TargetRevision && !status.TargetFailed() {
			r.expect(slices.Contains(r.daemon.Spec.Retries, old.Rollout()), 8, "subset %s retries %s unasked", status.Name, status.TargetRevision)
			r.seen["retry"]++
		}
		deadline := cmp.Or(rules.ProgressDeadline, minutes(10)).Duration
		lost := rules.count(func(m *machine) bool {
			return m.Offline && m.State.Move.To == status.TargetRevision && r.now.Sub(m.Since) > deadline &&
				r.now.Sub(time.Unix(m.State.Move.Since, 0)) > deadline && r.now.Sub(status.StartedAt.Time) > deadline
		})
		r.expect(!rules.rolling || lost <= rules.share(cmp.Or(rules.MaxFailed, amount("0"))), 5, "subset %s goes on with %d nodes lost", status.Name, lost)
		r.checkBrokenFirst(result, rules)
	}
	for _, change := range result.Changes {
		for _, place := range change.State.Holds {
			r.expect(place == rollout.Origin || result.Run.Has(place), 4, "%s gets no DaemonSet", place)
		}
		pulling := r.machines[change.Node].State.Pull.Revision
		r.expect(pulling == "" || result.Pull.Has(pulling), 4, "the pull of %s is lost if the node's patch is", pulling)
	}
	r.checkComesToRest(result)
}

func (r *referee) checkPromotion(old *v1alpha1.SubsetStatus, rules rules) {
	status := rules.status
	if old.StableRevision == "" || status.StableRevision == old.StableRevision {
		return
	}
	r.seen["promotion"]++
	r.expect(status.StableRevision == status.TargetRevision && !rules.paused, 7, "subset %s has made %s stable", status.Name, status.StableRevision)
	served := rules.count(func(m *machine) bool { return len(m.Pods) > 0 && m.accepts(status.TargetRevision) && !m.Offline })
	onTarget := rules.count(func(m *machine) bool {
		return !m.accepts(status.TargetRevision) || slices.Contains(m.State.Holds, status.TargetRevision) ||
			slices.ContainsFunc(m.Pods, func(pod rollout.Pod) bool { return pod.Revision == status.TargetRevision })
	})
	r.expect(served == 0 || onTarget > 0, 7, "subset %s has made %s stable without trying it", status.Name, status.StableRevision)
}

// checkBrokenFirst looks for a healthy node that sets out while one that has long been broken could have.
func (r *referee) checkBrokenFirst(result rollout.Result, rules rules) {
	next := map[*machine]rollout.State{}
	for _, change := range result.Changes {
		next[r.machines[change.Node]] = change.State
	}
	target := rules.status.TargetRevision
	atRest := func(m *machine) bool {
		return m.State.Move.Stage == "" && len(m.Pods) == 1 && m.Pods[0].Revision != target
	}
	healthy := rules.count(func(m *machine) bool { return atRest(m) && m.Pods[0].Ready && next[m].Move.To == target })
	passedOver := rules.count(func(m *machine) bool {
		return atRest(m) && m.Pods[0].CrashLooping && !m.dark && r.now.Sub(m.Since) > 2*time.Minute && m.accepts(target) &&
			slices.Equal(m.State.Holds, []string{m.Pods[0].Place}) && next[m].Move.To != target &&
			next[m].Pull.Revision != target && m.State.Pull.Revision != target
	})
	r.expect(healthy == 0 || passedOver == 0 || rules.Type == v1alpha1.StrategyOnRequest || target == missing, 6,
		"subset %s moves a healthy node before a broken one", rules.status.Name)
}

// checkComesToRest freezes the cluster and the clock, and expects the plans to stop writing.
func (r *referee) checkComesToRest(result rollout.Result) {
	in := r.input()
	for range 8 {
		if len(result.Changes) == 0 && equality.Semantic.DeepEqual(in.Daemon.Status, result.Status) {
			return
		}
		in.Daemon.Status = result.Status
		for _, change := range result.Changes {
			in.Nodes[change.Node].State = change.State
		}
		result = rollout.Plan(in, r.now)
	}
	r.expect(false, 9, "plans go on writing: %+v", result)
}

// checkChange runs before a node's labels change.
func (r *referee) checkChange(m *machine, next rollout.State) {
	rules := r.rulesOf(r.status(r.subsetOf(m)))
	gained := slices.DeleteFunc(slices.Clone(next.Holds), func(place string) bool { return slices.Contains(m.State.Holds, place) })
	for _, place := range gained {
		r.expect(!slices.Contains(rules.status.FailedRevisions, place), 8, "%s gets %s, which has failed", m.Name, place)
	}

	served := slices.ContainsFunc(m.Pods, func(pod rollout.Pod) bool { return slices.Contains(m.State.Holds, pod.Place) })
	switch {
	case len(m.State.Holds) == 1 && served && !slices.Equal(next.Holds, m.State.Holds):
		r.checkDeparture(m, next, rules)
	case len(m.State.Holds) == 2 && len(next.Holds) == 1:
		stays := slices.ContainsFunc(m.Pods, func(pod rollout.Pod) bool { return pod.Place == next.Holds[0] && m.works(pod) })
		goes := slices.ContainsFunc(m.Pods, func(pod rollout.Pod) bool { return pod.Place != next.Holds[0] && m.works(pod) && pod.Ready })
		r.expect(stays || !goes || next.Holds[0] != m.State.Move.To, 4, "%s loses its old pod before the new one works", m.Name)
	case len(gained) == 1 && len(m.State.Holds) == 0 && m.State.Move.Stage == "":
		r.seen["first pod"]++
		stable := rules.status.StableRevision
		r.expect(r.revisionAt(gained[0]) == stable || !m.accepts(stable), 7, "the new %s gets %s, not %s", m.Name, gained[0], stable)
	}
	// A node that its subset's revision does not select lacks nothing.
	if next.Move.To == "" && len(next.Holds) == 0 && (!m.selects(amdOnly) || m.State.Move.Stage == rollout.Leaving) {
		m.down = false
	}
	m.down = m.down && (!next.Move.Free || m.selects(rules.status.StableRevision))
	m.surging = m.surging || (len(next.Holds) > 1 && rules.surge)
}

func (r *referee) checkDeparture(m *machine, next rollout.State, rules rules) {
	status, to := rules.status, r.revisionAt(next.Move.To)
	old := m.Pods[slices.IndexFunc(m.Pods, func(pod rollout.Pod) bool { return pod.Place == m.State.Holds[0] })]
	goal := status.TargetRevision
	if status.TargetFailed() {
		goal = status.StableRevision
		r.expect(rules.OnFailure == v1alpha1.FailureRollback, 8, "%s moves after a failure", m.Name)
	}
	rollback := goal == status.StableRevision && slices.Contains(status.FailedRevisions, cmp.Or(old.Revision, r.template))
	r.expect(to == goal && (old.Revision != goal || old.Terminating || r.handBack), 3, "%s leaves %s for %s, and its subset asks for %s", m.Name, old.Revision, to, goal)
	r.expect(status.Phase != v1alpha1.PhaseInvalid, 3, "%s moves in an invalid subset", m.Name)
	r.expect(!m.Offline && r.now.Sub(m.renewed) < 2*leasePeriod, 5, "%s moves while it is dark", m.Name)
	r.expect(!rules.paused, 6, "%s moves while paused", m.Name)
	r.expect(rules.Type != v1alpha1.StrategyOnRequest || m.Requested == goal || rollback || old.Terminating || r.handBack, 6, "%s moves unasked", m.Name)
	if rules.rolling {
		ahead := rules.count(func(m *machine) bool {
			return m.accepts(goal) && (m.State.Move.To == goal || (m.State.Move.To == "" && slices.Contains(m.State.Holds, goal)))
		})
		r.expect(ahead < rules.quota, 6, "%s moves, but wave %d allows only %d nodes", m.Name, status.Wave, rules.quota)
	}

	if !m.accepts(to) {
		r.seen["removal"]++
		r.expect(rules.OnExcluded == v1alpha1.ExclusionRemove || rollback || old.Terminating || r.handBack, 4, "%s may not run %s", m.Name, to)
		return
	}
	r.expect(m.images.Has(imageOf(to)) || (rules.PrePull != nil && !*rules.PrePull), 4, "%s lacks the image of %s", m.Name, to)
	if rules.awaitsCanary && m.works(old) && old.Ready && m.State.Move.Stage == "" {
		trying := rules.count(func(m *machine) bool {
			return m.State.Move.To == goal && m.State.Move.Stage != rollout.Leaving && m.accepts(goal)
		})
		r.expect(trying <= int(status.Failed), 8, "%s moves before %s has stayed up on one node", m.Name, goal)
	}
	switch {
	case !m.works(old):
		r.seen["move of a broken node"]++
	case len(next.Holds) == 2:
		r.seen["surge"]++
		surging := rules.count(func(m *machine) bool { return len(m.State.Holds) == 2 && !m.State.Move.Free })
		r.expect(surging < rules.budget || m.State.Move.Stage == rollout.Moving, 1, "%s surges beyond the budget of %d", m.Name, rules.budget)
	default:
		r.seen["move"]++
		// A node whose last move was not quite over has had its slot all along.
		// One that is to have no pod, and has none, gives its slot back in this very plan.
		down := rules.count(func(m *machine) bool { return m.down && (m.State.Move.Stage != rollout.Leaving || len(m.Pods) > 0) })
		r.expect(down < rules.budget || m.State.Move.Stage == rollout.Moving, 1, "%s moves beyond the budget of %d", m.Name, rules.budget)
		m.down = !m.State.Move.Free
	}
}
