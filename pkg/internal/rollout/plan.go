// Package rollout decides which nodes of a UnitedDaemonSet move to another revision next, which pools
// of a PoolRollout start, and which pods of a paced workload may start. It has no client, no clock
// and no state: it depends only on its input, so any leader can continue where another stopped.
package rollout

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// Input is everything that a plan depends on. Plan does not modify it.
type Input struct {
	// Daemon holds the spec, and the status of the last plan.
	Daemon *v1alpha1.UnitedDaemonSet
	// ListedPools are the statuses of the listed pools from the last plan, by subset name.
	ListedPools map[string]*v1alpha1.SubsetStatus
	// PoolRollouts are the cluster's PoolRollouts, by name.
	PoolRollouts map[string]*v1alpha1.PoolRollout
	// TargetRevisions has an entry for each entry of spec.subsets, and for "default".
	TargetRevisions map[string]Target
	// Revisions are the known revisions, by name.
	Revisions map[string]*Revision
	// AdoptedTemplateRevision is the revision of the adopted DaemonSet's own pod template. The adopted DaemonSet is the
	// existing one that spec.targetRef names. Without one, this is empty.
	AdoptedTemplateRevision string
	// UndoAdoption is set while the daemon is being deleted. It moves every node back to the adopted
	// DaemonSet, within the budget but ignoring waves and pauses.
	UndoAdoption bool

	// Pools has the labels of each NodePool, by name.
	Pools v1alpha1.PoolLabels
	// Nodes are all the cluster's nodes. Of nodes with equal priority, earlier ones move first.
	Nodes []Node
}

// Target is the revision that the spec defines for a subset, or the reason why there is none.
type Target struct {
	Revision string
	Problem  string
}

// Result is what to do now. Changes may depend on decisions that only the statuses record, so store those first.
type Result struct {
	Status v1alpha1.UnitedDaemonSetStatus
	// ListedPools are the statuses of the listed pools, which Status only counts.
	ListedPools []v1alpha1.SubsetStatus
	// Changes are sorted by urgency, because there may be no time to apply them all before the next plan.
	Changes []Change
	// RevisionsToRun each need a DaemonSet, and RevisionsToPull each need one that pre-pulls their images.
	RevisionsToRun, RevisionsToPull sets.Set[string]
	// Renamed maps each subset that has just been renamed to its former name.
	Renamed map[string]string
	// MoveStatuses are this daemon's moves by node, for the other daemons of its sequence. It is nil without
	// spec.sequence.
	MoveStatuses map[string]MoveStatus
	// RequeueAfter is when to plan again even if nothing changes, or 0 for never.
	RequeueAfter time.Duration
}

// Change is a new state for a node. It is valid only if the node has not changed since it was observed.
type Change struct {
	// Node is an index into [Input.Nodes].
	Node  int
	State State
}

// Plan returns the next step of every subset's rollout.
func Plan(in Input, now time.Time) Result {
	p := newPlanner(in, now)
	nodes := make([]node, len(in.Nodes))
	for i := range nodes {
		nodes[i] = node{Node: &in.Nodes[i], nextState: in.Nodes[i].State}
	}

	result := Result{RevisionsToRun: sets.New[string](), RevisionsToPull: sets.New[string](), Renamed: p.renamed, MoveStatuses: p.moveStatuses}
	subsets := p.assignSubsets(nodes)
	statuses := make([]v1alpha1.SubsetStatus, 0, len(subsets))
	for _, s := range subsets {
		s.plan()
		statuses = append(statuses, s.status)
		result.RevisionsToRun.Insert(s.stable, s.target)
	}
	result.Status, result.ListedPools = summarize(in.Daemon, statuses, now)

	result.Changes = changesOf(nodes)
	for i := range nodes {
		n := &nodes[i]
		// A change may not be applied, so the DaemonSets that the node uses now are also needed.
		for _, state := range []State{n.State, n.nextState} {
			// A DaemonSet is identified by its revision's name, except for AdoptedDaemonSet.
			result.RevisionsToRun.Insert(state.DaemonSets...).Insert(state.Move.To)
			result.RevisionsToPull.Insert(state.Pull.Revision)
		}
		for _, pod := range n.Pods {
			result.RevisionsToRun.Insert(pod.DaemonSet)
		}
	}
	result.RevisionsToRun.Delete("", AdoptedDaemonSet)
	result.RevisionsToPull.Delete("")
	if !p.requeueAt.IsZero() {
		result.RequeueAfter = p.requeueAt.Sub(now)
	}
	return result
}

// changesOf puts first the nodes that have lost their old pod and wait for the new one.
func changesOf(nodes []node) []Change {
	var urgent, others []Change
	for i := range nodes {
		switch n := &nodes[i]; {
		case n.nextState.Equal(n.State):
		case n.State.Move.InProgress() && len(n.State.DaemonSets) == 0:
			urgent = append(urgent, Change{i, n.nextState})
		default:
			others = append(others, Change{i, n.nextState})
		}
	}
	return append(urgent, others...)
}

// planner is what the subsets share during one plan.
type planner struct {
	Input
	now          time.Time
	requeueAt    time.Time
	renamed      map[string]string
	moveStatuses map[string]MoveStatus
	// approvals and retries are those of the spec, by subset name.
	approvals map[string]v1alpha1.Approval
	retries   map[string]v1alpha1.RolloutReference
	// failedRevisions have failed in at least one subset.
	failedRevisions sets.Set[string]
	// startedPools are the pools that each PoolRollout has started before its last wave.
	startedPools map[string]sets.Set[string]
}

func newPlanner(in Input, now time.Time) *planner {
	p := &planner{
		Input: in, now: now, renamed: map[string]string{}, approvals: map[string]v1alpha1.Approval{}, retries: map[string]v1alpha1.RolloutReference{},
		failedRevisions: sets.New[string](), startedPools: map[string]sets.Set[string]{},
	}
	if in.Daemon.Spec.Sequence != nil {
		p.moveStatuses = map[string]MoveStatus{}
	}
	for _, approval := range in.Daemon.Spec.Approvals {
		p.approvals[approval.Subset] = approval
	}
	for _, retry := range in.Daemon.Spec.Retries {
		p.retries[retry.Subset] = retry
	}
	for i := range in.Daemon.Status.Subsets {
		p.failedRevisions.Insert(in.Daemon.Status.Subsets[i].FailedRevisions...)
	}
	for _, status := range in.ListedPools {
		p.failedRevisions.Insert(status.FailedRevisions...)
	}
	for name, poolRollout := range in.PoolRollouts {
		p.startedPools[name] = sets.New(poolRollout.Status.StartedPools...)
	}
	return p
}

// hasPassed reports whether a time has been reached. If not, it requeues for that time.
func (p *planner) hasPassed(when time.Time) bool {
	if !p.now.Before(when) {
		return true
	}
	if p.requeueAt.IsZero() || when.Before(p.requeueAt) {
		p.requeueAt = when
	}
	return false
}

// revision returns what a new pod of a DaemonSet would run, or nil if that is unknown.
func (p *planner) revision(daemonSet string) *Revision {
	if daemonSet == AdoptedDaemonSet {
		return p.Revisions[p.AdoptedTemplateRevision]
	}
	return p.Revisions[daemonSet]
}

// activeRevision returns the name of the revision that a node runs, or will run after its move. It can
// be compared with a subset's stable and target revisions.
func (p *planner) activeRevision(n *node) string {
	daemonSet := n.activeDaemonSet()
	if daemonSet != AdoptedDaemonSet || p.UndoAdoption {
		return daemonSet
	}
	if pod := n.pod(AdoptedDaemonSet); pod != nil {
		return pod.Revision
	}
	return p.AdoptedTemplateRevision
}
