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

// checker checks the planner against the invariants under "Guarantees" in docs/rollouts.md, by their numbers there. It
// reads the spec independently, and uses what really runs on the simulated nodes. A node "selects" a revision whose
// node selector it matches, and "accepts" it if the node has no taint either. A node that is
// "disconnected" becomes Offline only once Kubernetes has noticed. A DaemonSet has the name of its revision, except for
// the adopted one, which runs r.template.
type checker struct {
	*simulator
	// seen counts the situations that have occurred, so that a test can check its coverage.
	seen map[string]int
}

func (r *checker) expect(ok bool, invariant int, format string, args ...any) {
	if !ok {
		require.FailNow(r, fmt.Sprintf("invariant %d is violated: ", invariant)+fmt.Sprintf(format, args...), r.describe())
	}
}

// rules are the current settings of one subset. rolling is whether its target is rolling out, and so is neither stable
// nor failed. quota is how many nodes may be on the target by the end of the current wave.
type rules struct {
	v1alpha1.Strategy
	status                               *v1alpha1.SubsetStatus
	subsetNodes                          []*simNode
	paused, rolling, surge, awaitsCanary bool
	budget, quota                        int
}

func (r *checker) subsetOf(node *simNode) string {
	for _, subset := range r.daemon.Spec.Subsets {
		switch pool := node.Labels[openyurt.NodePoolLabel]; {
		case slices.Contains(subset.Pools, pool):
			return "pool/" + pool
		case subset.Pool == pool && subset.Name != defaultSubset && subset.Pools == nil:
			return subset.Name
		}
	}
	return defaultSubset
}

func (r *checker) rulesOf(status *v1alpha1.SubsetStatus) rules {
	spec := &r.daemon.Spec
	subset := cmp.Or(spec.Subset(status.Name), &v1alpha1.Subset{})
	own := cmp.Or(subset.Strategy, &v1alpha1.Strategy{})
	out := rules{Strategy: spec.Strategy, status: status, paused: (spec.Paused || subset.Paused) && !r.undoAdoption}
	out.Type = cmp.Or(own.Type, out.Type)
	out.rolling = status.StableRevision != status.TargetRevision && !status.TargetFailed() && status.Phase != v1alpha1.PhaseInvalid
	out.subsetNodes = slices.DeleteFunc(slices.Clone(r.nodes), func(node *simNode) bool { return r.subsetOf(node) != status.Name })

	wave := v1alpha1.Wave{UpTo: *intOrPercent("100%")}
	if out.rolling && out.Type != v1alpha1.StrategyOnRequest && int(status.Wave) <= len(out.Waves) {
		wave = out.Waves[status.Wave-1]
	}
	size := cmp.Or(wave.MaxSurge, wave.MaxUnavailable, own.MaxSurge, own.MaxUnavailable, out.MaxSurge, out.MaxUnavailable, intOrPercent("1"))
	out.surge = slices.Contains([]*intstr.IntOrString{wave.MaxSurge, own.MaxSurge, out.MaxSurge}, size)
	out.budget, out.quota = out.scale(size), out.scale(&wave.UpTo)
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

func (r rules) scale(size *intstr.IntOrString) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(size, len(r.subsetNodes), true)
	return n
}

func (r rules) count(match func(*simNode) bool) (n int) {
	for _, node := range r.subsetNodes {
		if match(node) {
			n++
		}
	}
	return n
}

// checkNode runs after every tick.
func (r *checker) checkNode(node *simNode) {
	r.expect(len(node.Pods) <= 1 || node.surging, 2, "%s runs two pods", node.Name)
	node.surging = node.surging && (len(node.Pods) > 1 || len(node.State.DaemonSets) > 1)
	for _, pod := range node.Pods {
		if node.isReallyHealthy(pod) && slices.Contains(node.State.DaemonSets, pod.DaemonSet) {
			node.down = false
		}
	}
}

// checkPlan runs before a plan is stored.
func (r *checker) checkPlan(result rollout.Result) {
	for i := range result.Status.Subsets {
		status := &result.Status.Subsets[i]
		old := r.status(cmp.Or(result.Renamed[status.Name], status.Name))
		r.seen[string(status.Phase)]++
		if old == nil || r.undoAdoption {
			continue
		}
		rules := r.rulesOf(status)
		r.checkPromotion(old, rules)
		if old.TargetFailed() && status.TargetRevision == old.TargetRevision && !status.TargetFailed() {
			r.expect(slices.Contains(r.daemon.Spec.Retries, old.Rollout()), 8, "subset %s retries %s without a request", status.Name, status.TargetRevision)
			r.seen["retry"]++
		}
		deadline := cmp.Or(rules.ProgressDeadline, minutes(10)).Duration
		lost := rules.count(func(node *simNode) bool {
			return node.Offline && node.State.Move.To == status.TargetRevision && r.now.Sub(node.ReadyChangedAt) > deadline &&
				r.now.Sub(time.Unix(node.State.Move.Since, 0)) > deadline && r.now.Sub(status.StartedAt.Time) > deadline
		})
		r.expect(!rules.rolling || lost <= rules.scale(cmp.Or(rules.MaxFailed, intOrPercent("0"))), 5, "subset %s continues with %d nodes offline past the deadline", status.Name, lost)
		r.checkBrokenFirst(result, rules)
	}
	for _, change := range result.Changes {
		for _, daemonSet := range change.State.DaemonSets {
			r.expect(daemonSet == rollout.AdoptedDaemonSet || result.RevisionsToRun.Has(daemonSet), 4, "%s gets no DaemonSet", daemonSet)
		}
		pulling := r.nodes[change.Node].State.Pull.Revision
		r.expect(pulling == "" || result.RevisionsToPull.Has(pulling), 4, "the pull of %s is lost if the node's patch is lost", pulling)
	}
	r.checkConverges(result)
}

// checkPromotion checks a plan that makes the target the stable revision.
func (r *checker) checkPromotion(old *v1alpha1.SubsetStatus, rules rules) {
	status := rules.status
	if old.StableRevision == "" || status.StableRevision == old.StableRevision || status.PoolRollout.RolledBack {
		return
	}
	r.seen["promotion"]++
	r.expect(status.StableRevision == status.TargetRevision && !rules.paused, 7, "subset %s has made %s stable", status.Name, status.StableRevision)
	eligible := rules.count(func(node *simNode) bool {
		return len(node.Pods) > 0 && node.accepts(status.TargetRevision) && !node.Offline
	})
	onTarget := rules.count(func(node *simNode) bool {
		return !node.accepts(status.TargetRevision) || slices.Contains(node.State.DaemonSets, status.TargetRevision) ||
			slices.ContainsFunc(node.Pods, func(pod rollout.Pod) bool { return pod.Revision == status.TargetRevision })
	})
	r.expect(eligible == 0 || onTarget > 0, 7, "subset %s has made %s stable without trying it", status.Name, status.StableRevision)
}

// checkBrokenFirst fails if a healthy node begins a move while a node that has long been broken could have.
func (r *checker) checkBrokenFirst(result rollout.Result, rules rules) {
	next := map[*simNode]rollout.State{}
	for _, change := range result.Changes {
		next[r.nodes[change.Node]] = change.State
	}
	target := rules.status.TargetRevision
	isIdle := func(node *simNode) bool {
		return node.State.Move.Stage == "" && len(node.Pods) == 1 && node.Pods[0].Revision != target
	}
	healthy := rules.count(func(node *simNode) bool { return isIdle(node) && node.Pods[0].Ready && next[node].Move.To == target })
	skipped := rules.count(func(node *simNode) bool {
		return isIdle(node) && node.Pods[0].CrashLooping && !node.disconnected && r.now.Sub(node.ReadyChangedAt) > 2*time.Minute && node.accepts(target) &&
			slices.Equal(node.State.DaemonSets, []string{node.Pods[0].DaemonSet}) && next[node].Move.To != target &&
			next[node].Pull.Revision != target && node.State.Pull.Revision != target
	})
	r.expect(healthy == 0 || skipped == 0 || rules.Type == v1alpha1.StrategyOnRequest || target == unpullableRevision, 6,
		"subset %s moves a healthy node before a broken one", rules.status.Name)
}

// checkConverges freezes the cluster and the clock, and expects the plans to stop writing.
func (r *checker) checkConverges(result rollout.Result) {
	in := r.input()
	for range 8 {
		if len(result.Changes) == 0 && equality.Semantic.DeepEqual(in.Daemon.Status, result.Status) {
			return
		}
		in.Daemon.Status = result.Status
		for _, change := range result.Changes {
			in.Nodes[change.Node].State = change.State
		}
		result = r.planFrom(in)
	}
	r.expect(false, 9, "plans keep writing: %+v", result)
}

// checkChange runs before a node's labels change.
func (r *checker) checkChange(node *simNode, next rollout.State) {
	rules := r.rulesOf(r.status(r.subsetOf(node)))
	gained := slices.DeleteFunc(slices.Clone(next.DaemonSets), func(daemonSet string) bool { return slices.Contains(node.State.DaemonSets, daemonSet) })
	for _, daemonSet := range gained {
		r.expect(!slices.Contains(rules.status.FailedRevisions, daemonSet), 8, "%s gets %s, which has failed", node.Name, daemonSet)
	}

	hasCurrentPod := slices.ContainsFunc(node.Pods, func(pod rollout.Pod) bool { return slices.Contains(node.State.DaemonSets, pod.DaemonSet) })
	switch {
	case len(node.State.DaemonSets) == 1 && hasCurrentPod && !slices.Equal(next.DaemonSets, node.State.DaemonSets):
		r.checkMoveStart(node, next, rules)
	case len(node.State.DaemonSets) == 2 && len(next.DaemonSets) == 1:
		keptWorks := slices.ContainsFunc(node.Pods, func(pod rollout.Pod) bool { return pod.DaemonSet == next.DaemonSets[0] && node.isReallyHealthy(pod) })
		removedWorks := slices.ContainsFunc(node.Pods, func(pod rollout.Pod) bool {
			return pod.DaemonSet != next.DaemonSets[0] && node.isReallyHealthy(pod) && pod.Ready
		})
		r.expect(keptWorks || !removedWorks || next.DaemonSets[0] != node.State.Move.To, 4, "%s loses its old pod before the new one works", node.Name)
	case len(gained) == 1 && len(node.State.DaemonSets) == 0 && node.State.Move.Stage == "":
		r.seen["first pod"]++
		stable := rules.status.StableRevision
		r.expect(r.revisionOf(gained[0]) == stable || !node.accepts(stable), 7, "the new %s gets %s, not %s", node.Name, gained[0], stable)
	}
	// node.down is whether a move has left the node without an available pod. A node that its subset's revision does
	// not select is not down.
	if next.Move.To == "" && len(next.DaemonSets) == 0 && (!node.selects(amd64OnlyRevision) || node.State.Move.Stage == rollout.Removing) {
		node.down = false
	}
	node.down = node.down && (!next.Move.SkipsBudget || node.selects(rules.status.StableRevision))
	node.surging = node.surging || (len(next.DaemonSets) > 1 && rules.surge)
}

func (r *checker) checkMoveStart(node *simNode, next rollout.State, rules rules) {
	status, to := rules.status, r.revisionOf(next.Move.To)
	old := node.Pods[slices.IndexFunc(node.Pods, func(pod rollout.Pod) bool { return pod.DaemonSet == node.State.DaemonSets[0] })]
	destination := status.TargetRevision
	if status.TargetFailed() {
		destination = status.StableRevision
		r.expect(rules.OnFailure == v1alpha1.FailureRollback, 8, "%s moves after a failure", node.Name)
	}
	rollback := destination == status.StableRevision && slices.Contains(status.FailedRevisions, cmp.Or(old.Revision, r.template))
	r.expect(to == destination && (old.Revision != destination || old.Terminating || r.undoAdoption), 3, "%s leaves %s for %s, but its subset's destination is %s", node.Name, old.Revision, to, destination)
	r.expect(status.Phase != v1alpha1.PhaseInvalid, 3, "%s moves in an invalid subset", node.Name)
	r.expect(!node.Offline && r.now.Sub(node.leaseRenewedAt) < 2*leasePeriod, 5, "%s moves while it is disconnected", node.Name)
	r.expect(!rules.paused, 6, "%s moves while paused", node.Name)
	r.expect(rules.Type != v1alpha1.StrategyOnRequest || node.RequestedRevision == destination || rollback || old.Terminating || r.undoAdoption, 6, "%s moves without a request", node.Name)
	if rules.rolling {
		ahead := rules.count(func(node *simNode) bool {
			return node.accepts(destination) && (node.State.Move.To == destination || (node.State.Move.To == "" && slices.Contains(node.State.DaemonSets, destination)))
		})
		r.expect(ahead < rules.quota, 6, "%s moves, but wave %d allows only %d nodes", node.Name, status.Wave, rules.quota)
	}

	if !node.accepts(to) {
		r.seen["removal"]++
		r.expect(rules.OnExcluded == v1alpha1.ExclusionRemove || rollback || old.Terminating || r.undoAdoption, 4, "%s may not run %s", node.Name, to)
		return
	}
	r.expect(node.images.Has(imageOf(to)) || (rules.PrePull != nil && !*rules.PrePull), 4, "%s is missing the image of %s", node.Name, to)
	if rules.awaitsCanary && node.isReallyHealthy(old) && old.Ready && node.State.Move.Stage == "" {
		trying := rules.count(func(node *simNode) bool {
			return node.State.Move.To == destination && node.State.Move.Stage != rollout.Removing && node.accepts(destination)
		})
		r.expect(trying <= int(status.Failed), 8, "%s moves before %s has passed the canary", node.Name, destination)
	}
	switch {
	case !node.isReallyHealthy(old):
		r.seen["move of a broken node"]++
	case len(next.DaemonSets) == 2:
		r.seen["surge"]++
		surging := rules.count(func(node *simNode) bool { return len(node.State.DaemonSets) == 2 && !node.State.Move.SkipsBudget })
		r.expect(surging < rules.budget || node.State.Move.Stage == rollout.Moving, 1, "%s surges beyond the budget of %d", node.Name, rules.budget)
	default:
		r.seen["move"]++
		// A node whose last move had not finished already counts against the budget. A node whose pod is being
		// removed, and is already gone, stops counting in this same plan.
		down := rules.count(func(node *simNode) bool {
			return node.down && (node.State.Move.Stage != rollout.Removing || len(node.Pods) > 0)
		})
		r.expect(down < rules.budget || node.State.Move.Stage == rollout.Moving, 1, "%s moves beyond the budget of %d", node.Name, rules.budget)
		node.down = !node.State.Move.SkipsBudget
	}
}
