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

// failingLimit is for how long a daemon whose every pass fails keeps its place in its sequence.
const failingLimit = time.Minute

// notice is what a daemon's last plan tells the others in its sequence. It never changes.
//
// Only the order of moves rests on notices. That moves exclude one another rests on a node's
// labels, and on patches that apply only to the version of the node that was planned for.
type notice struct {
	uid        types.UID
	generation int64
	// halted is whether the daemon cannot be planned.
	halted bool
	claims map[string]rollout.Claim
	// epochs are those of the nodes that the plan saw.
	epochs map[string]uint64
}

func (s *session) post(n notice, views []*nodeView) {
	if s.daemon.Spec.Sequence == nil {
		return
	}
	n.uid, n.generation, n.epochs = s.daemon.UID, s.daemon.Generation, make(map[string]uint64, len(views))
	for _, view := range views {
		n.epochs[view.Name] = view.epoch
	}
	s.notice.Store(&n)
}

// peer is another daemon of a sequence.
type peer struct {
	id string
	// first is whether its position is the lower one.
	first bool
	// notice is empty if the daemon's spec has yet to be planned.
	notice
}

// claim returns what the peer asks of a node. One that goes first and has not seen the node as it
// is now may well have a move due.
func (p *peer) claim(node *nodeView) rollout.Claim {
	claim, moving := p.claims[node.Name], node.states[p.id].Move.UnderWay()
	switch {
	case moving && (p.halted || claim == rollout.Stuck):
		return rollout.Stuck
	case moving:
		return rollout.Busy
	case p.first && !p.halted && (claim != rollout.Unclaimed || p.epochs[node.Name] < node.epoch):
		return rollout.Due
	}
	return rollout.Unclaimed
}

// addTurns tells each node what the other daemons of the sequence ask of it.
func (r *reconciler) addTurns(ctx context.Context, daemon *v1alpha1.UnitedDaemonSet, seen observation) error {
	sequence := daemon.Spec.Sequence
	if sequence == nil {
		return nil
	}
	var daemons v1alpha1.UnitedDaemonSetList
	if err := r.client.List(ctx, &daemons, client.InNamespace(daemon.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("list UnitedDaemonSets: %w", err)
	}
	// A cache that lacks this daemon's spec may lack the ones that were written just before it.
	if !slices.ContainsFunc(daemons.Items, func(d v1alpha1.UnitedDaemonSet) bool { return d.UID == daemon.UID && d.Generation >= daemon.Generation }) {
		// Decoding into the cache's items would change them.
		daemons.Items = nil
		if err := r.live.List(ctx, &daemons, client.InNamespace(daemon.Namespace)); err != nil {
			return fmt.Errorf("list UnitedDaemonSets: %w", err)
		}
	}
	// In a fixed order, or status would name now one and now another.
	slices.SortFunc(daemons.Items, func(a, b v1alpha1.UnitedDaemonSet) int { return strings.Compare(a.Name, b.Name) })
	for i := range daemons.Items {
		other := &daemons.Items[i]
		if other.Name == daemon.Name || other.Spec.Sequence == nil || other.Spec.Sequence.Group != sequence.Group {
			continue
		}
		p := peer{id: other.ID(), first: other.Spec.Sequence.Position < sequence.Position && other.DeletionTimestamp == nil, notice: r.noticeOf(other)}
		for j, view := range seen.views {
			if claim := p.claim(view); claim > seen.Nodes[j].Turn.Claim {
				seen.Nodes[j].Turn = rollout.Turn{Claim: claim, Daemon: other.Name}
			}
		}
	}
	return nil
}

func (r *reconciler) noticeOf(daemon *v1alpha1.UnitedDaemonSet) notice {
	r.mu.Lock()
	s := r.sessions[client.ObjectKeyFromObject(daemon)]
	r.mu.Unlock()
	if s == nil {
		return notice{}
	}
	if since := s.failingSince.Load(); since != nil && time.Since(*since) > failingLimit {
		return notice{halted: true}
	}
	if n := s.notice.Load(); n != nil && n.uid == daemon.UID && n.generation >= daemon.Generation {
		return *n
	}
	return notice{}
}
