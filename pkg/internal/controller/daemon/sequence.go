package daemon

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// failingDaemonTimeout is how long the later daemons of a sequence wait for a daemon whose every reconcile fails.
const failingDaemonTimeout = time.Minute

// planSummary is the immutable part of a daemon's last plan that the other daemons of its sequence read.
// A sequence is a group of daemons that update each node one at a time, lowest position first.
//
// Only the order of moves depends on summaries. Mutual exclusion of moves depends on a node's labels,
// and on patches that apply only to the version of the node that the plan used.
type planSummary struct {
	uid        types.UID
	generation int64
	// cannotPlan is whether the daemon is invalid or keeps failing to reconcile.
	cannotPlan   bool
	moveStatuses map[string]rollout.MoveStatus
	// nodeChangeNumbers hold each node's changeNumber as the plan saw it, by node name. That number increases with each
	// change of the node that can affect a rollout.
	nodeChangeNumbers map[string]uint64
}

// shareSummaryWithSequence stores a summary in memory, where summaryOf finds it for the other daemons.
func (d *daemonCache) shareSummaryWithSequence(summary planSummary, cachedNodes []*cachedNode) {
	if d.daemon.Spec.Sequence == nil {
		return
	}
	summary.uid, summary.generation, summary.nodeChangeNumbers = d.daemon.UID, d.daemon.Generation, make(map[string]uint64, len(cachedNodes))
	for _, cached := range cachedNodes {
		summary.nodeChangeNumbers[cached.Name] = cached.changeNumber
	}
	d.summary.Store(&summary)
}

// otherDaemon is another daemon of a sequence.
type otherDaemon struct {
	id string
	// earlier is whether the other daemon has a lower position than the daemon that is being planned.
	earlier bool
	// planSummary is empty if the daemon's current spec has not been planned yet.
	planSummary
}

// moveStatus returns the status of the other daemon's move on a node. An earlier daemon that has not planned
// for the node's current version may have a pending move.
func (p *otherDaemon) moveStatus(node *cachedNode) rollout.MoveStatus {
	status, moving := p.moveStatuses[node.Name], node.states[p.id].Move.InProgress()
	switch {
	case moving && (p.cannotPlan || status == rollout.MoveStuck):
		return rollout.MoveStuck
	case moving:
		return rollout.MoveActive
	case p.earlier && !p.cannotPlan && (status != rollout.NoMove || p.nodeChangeNumbers[node.Name] < node.changeNumber):
		return rollout.MovePending
	}
	return rollout.NoMove
}

// addOtherDaemonMoves sets, for each node, the most blocking move of the other daemons of the sequence.
func (r *reconciler) addOtherDaemonMoves(ctx context.Context, daemon *v1alpha1.UnitedDaemonSet, observed observation) error {
	sequence := daemon.Spec.Sequence
	if sequence == nil {
		return nil
	}
	var daemons v1alpha1.UnitedDaemonSetList
	if err := r.client.List(ctx, &daemons, client.InNamespace(daemon.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("list UnitedDaemonSets: %w", err)
	}
	// If this daemon's spec is missing from the cache, other daemons' specs that were written just before it may also
	// be missing.
	if !slices.ContainsFunc(daemons.Items, func(d v1alpha1.UnitedDaemonSet) bool { return d.UID == daemon.UID && d.Generation >= daemon.Generation }) {
		// Decoding into the cache's items would change them.
		daemons.Items = nil
		if err := r.apiReader.List(ctx, &daemons, client.InNamespace(daemon.Namespace)); err != nil {
			return fmt.Errorf("list UnitedDaemonSets: %w", err)
		}
	}
	// Sort, or the daemon that is shown in status would keep changing.
	slices.SortFunc(daemons.Items, func(a, b v1alpha1.UnitedDaemonSet) int { return strings.Compare(a.Name, b.Name) })
	for i := range daemons.Items {
		other := &daemons.Items[i]
		if other.Name == daemon.Name || other.Spec.Sequence == nil || other.Spec.Sequence.Group != sequence.Group {
			continue
		}
		p := otherDaemon{id: other.ID(), earlier: other.Spec.Sequence.Position < sequence.Position && other.DeletionTimestamp == nil, planSummary: r.summaryOf(other)}
		for j, cached := range observed.cachedNodes {
			if status := p.moveStatus(cached); status > observed.Nodes[j].OtherDaemonMove.Status {
				observed.Nodes[j].OtherDaemonMove = rollout.OtherDaemonMove{Status: status, Daemon: other.Name}
			}
		}
	}
	return nil
}

func (r *reconciler) summaryOf(daemon *v1alpha1.UnitedDaemonSet) planSummary {
	r.mu.Lock()
	d := r.daemonCaches[client.ObjectKeyFromObject(daemon)]
	r.mu.Unlock()
	if d == nil {
		return planSummary{}
	}
	if since := d.failingSince.Load(); since != nil && time.Since(*since) > failingDaemonTimeout {
		return planSummary{cannotPlan: true}
	}
	if n := d.summary.Load(); n != nil && n.uid == daemon.UID && n.generation >= daemon.Generation {
		return *n
	}
	return planSummary{}
}
