// Package rollout decides which nodes of a UnitedDaemonSet move next, and which pods of a paced
// workload may start. It has no client, no clock and no memory: all it knows is in its input, so
// any leader can go on where another stopped.
package rollout

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// Input is everything that a plan depends on. Plan changes none of it.
type Input struct {
	// Daemon holds the spec, and the status of the last plan.
	Daemon *v1alpha1.UnitedDaemonSet
	// Targets has an entry for each subset, "default" included.
	Targets map[string]Target
	// Revisions are the known revisions, by name.
	Revisions map[string]*Revision
	// Base is the revision of the adopted DaemonSet's own template, if there is such a DaemonSet.
	Base string
	// HandBack moves every node to [Origin], within the budget but heedless of waves and pauses.
	HandBack bool

	Pools v1alpha1.PoolLabels
	// Nodes are all the cluster's nodes. Among equals, earlier ones move first.
	Nodes []Node
}

// Target is the revision that the spec asks of a subset, or the reason why there is none.
type Target struct {
	Revision string
	Problem  string
}

// Result is what to do now. Changes may rest on decisions that only Status records, so store Status first.
type Result struct {
	Status  v1alpha1.UnitedDaemonSetStatus
	Changes []Change
	// Run names the revisions that need a DaemonSet, and Pull those that need one that pulls.
	Run, Pull sets.Set[string]
	// Renamed gives the former name of each subset that has just been renamed.
	Renamed map[string]string
	// Claims are for the other daemons of the sequence, by node. Without a sequence it is nil.
	Claims map[string]Claim
	// RequeueAfter is when time alone will change the plan, or 0 if it will not.
	RequeueAfter time.Duration
}

// Change is a new state for a node. It holds only if the node is still as it was observed.
type Change struct {
	// Node is an index into [Input.Nodes].
	Node  int
	State State
}

// Plan returns the next step of every subset's rollout.
func Plan(in Input, now time.Time) Result {
	p := &planner{Input: in, now: now, renamed: map[string]string{}}
	if in.Daemon.Spec.Sequence != nil {
		p.claims = map[string]Claim{}
	}
	nodes := make([]node, len(in.Nodes))
	for i := range nodes {
		nodes[i] = node{Node: &in.Nodes[i], next: in.Nodes[i].State}
	}

	result := Result{Run: sets.New[string](), Pull: sets.New[string](), Renamed: p.renamed, Claims: p.claims}
	var statuses []v1alpha1.SubsetStatus
	for _, s := range p.divide(nodes) {
		s.plan()
		statuses = append(statuses, s.status)
		result.Run.Insert(s.stable, s.target)
	}
	result.Status = summarize(in.Daemon, statuses, now)

	for i := range nodes {
		n := &nodes[i]
		if !n.next.Equal(n.State) {
			result.Changes = append(result.Changes, Change{i, n.next})
		}
		// A change may not be carried out, so what the node uses now is needed too.
		for _, state := range []State{n.State, n.next} {
			result.Run.Insert(state.Holds...).Insert(state.Move.To)
			result.Pull.Insert(state.Pull.Revision)
		}
		for _, pod := range n.Pods {
			result.Run.Insert(pod.Place)
		}
	}
	result.Run.Delete("", Origin)
	result.Pull.Delete("")
	if !p.wake.IsZero() {
		result.RequeueAfter = p.wake.Sub(now)
	}
	return result
}

// planner is what the subsets share during one plan.
type planner struct {
	Input
	now     time.Time
	wake    time.Time
	renamed map[string]string
	claims  map[string]Claim
}

// passed reports whether a moment has come. If not, it asks for another plan then.
func (p *planner) passed(moment time.Time) bool {
	if !p.now.Before(moment) {
		return true
	}
	if p.wake.IsZero() || moment.Before(p.wake) {
		p.wake = moment
	}
	return false
}

// revision returns what a new pod at a place would run, or nil if that is not known.
func (p *planner) revision(place string) *Revision {
	if place == Origin {
		return p.Revisions[p.Base]
	}
	return p.Revisions[place]
}

// running returns the name of what a node runs, or will run when its move is over. It can be
// compared with a subset's stable and target.
func (p *planner) running(n *node) string {
	place := n.place()
	if place != Origin || p.HandBack {
		return place
	}
	if pod := n.pod(Origin); pod != nil {
		return pod.Revision
	}
	return p.Base
}

// divide gives each node to the first subset that matches it.
func (p *planner) divide(nodes []node) []*subset {
	spec := &p.Daemon.Spec
	var (
		subsets  []*subset
		matchers []func(string, labels.Set) bool
		// After a selector that does not parse, nobody knows which nodes the later subsets have.
		doubt string
	)
	for i := range spec.Subsets {
		entry := &spec.Subsets[i]
		if entry.Name == v1alpha1.DefaultSubset {
			continue
		}
		matches, err := entry.Matcher(p.Pools)
		if err != nil {
			subsets = append(subsets, p.newSubset(entry, err.Error()))
			matchers = append(matchers, func(string, labels.Set) bool { return false })
			doubt = fmt.Sprintf("its nodes are not known until the selector of subset %s is mended", entry.Name)
			continue
		}
		subsets = append(subsets, p.newSubset(entry, doubt))
		matchers = append(matchers, matches)
	}
	rest := spec.Subset(v1alpha1.DefaultSubset)
	if rest == nil {
		rest = &v1alpha1.Subset{Name: v1alpha1.DefaultSubset}
	}
	subsets = append(subsets, p.newSubset(rest, doubt))
	matchers = append(matchers, func(string, labels.Set) bool { return true })

	for i := range nodes {
		n := &nodes[i]
		s := subsets[slices.IndexFunc(matchers, func(matches func(string, labels.Set) bool) bool { return matches(n.Name, n.Labels) })]
		s.nodes = append(s.nodes, n)
	}
	return subsets
}
