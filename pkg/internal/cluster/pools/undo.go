package pools

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Undo takes the pool back to the revision with that number, or with 0 to the last good one.
// Among several daemons it takes those whose rollout is unfinished, or else those that moved last.
func (r *Rollouts) Undo(ctx context.Context, number int64, noWait bool) error {
	inv, err := readInventory(ctx, r.session)
	if err != nil {
		return err
	}
	var moves []*move
	for _, d := range r.daemons {
		if err := d.AwaitObserved(ctx, r.session.API); err != nil {
			return err
		}
		history, err := r.history(ctx, d)
		if err != nil {
			return err
		}
		m := &move{pool: r.pool, daemon: d, isUndo: true}
		back := wayBack(history, number)
		if number == 0 && m.undoUnderWay() {
			back = lists.Find(history, func(r *Revision) bool { return r.Target }) // Going back again would go forward.
		}
		if back == nil || len(r.daemons) > 1 && !d.HasOwn(r.pool) {
			continue
		}
		inferred, err := d.InferOrigin(ctx, r.session.API, r.pool)
		if err != nil {
			return err
		}
		m.edit = func(d daemons.Daemon) ([]string, error) {
			if d.Subset(r.pool).Paused {
				d.Own(r.pool).Paused = false
			}
			return nil, d.Revert(r.pool, back.template, inferred)
		}
		if err := m.foresee(ctx, inv); err != nil {
			return err
		}
		moves = append(moves, m)
	}
	if moves = pickUndone(moves); len(moves) == 0 {
		return fmt.Errorf("pool %s has no such earlier revision to go back to\nsee yurtadm rollout history --pool %[1]s", r.pool.Name)
	}

	for _, m := range lists.Filter(moves, func(m *move) bool { return m.differs }) {
		missing, err := settings.Missing(ctx, r.session.API, lists.Filter(settings.Named(m.daemon.Namespace, m.after), settings.Ref.IsCopy))
		if err != nil && !apierrors.IsForbidden(err) {
			return err
		}
		if len(missing) > 0 {
			return fmt.Errorf("%s %s needs %s, which was deleted\ngo back with its image: yurtadm upgrade --pool %s --daemon %[1]s --image IMAGE", m.daemon.Name, m.to, missing[0], r.pool.Name)
		}
		r.session.Out.Say(fmt.Sprintf("Pool %s: %s goes back from %s to %s%s.", r.pool.Name, m.daemon.Name, m.from, m.to, withChanges(m.changes)))
	}
	warnUnrecorded(r.session)
	if err := r.session.EditRecord(ctx, func(record *state.Record) { noteUndo(record, r.pool, inv.running, moves) }); err != nil {
		return err
	}
	if err := startMoves(ctx, r.session, moves); err != nil {
		return err
	}
	return waitForRollout(ctx, r.session, moves, noWait)
}

// pickUndone returns the moves whose rollout is unfinished, or else those that were made last.
func pickUndone(moves []*move) []*move {
	if unfinished := lists.Filter(moves, (*move).incomplete); len(unfinished) > 0 || len(moves) == 0 {
		return unfinished
	}
	latest := slices.MaxFunc(moves, func(a, b *move) int { return a.last().At.Compare(b.last().At) })
	return lists.Filter(moves, func(m *move) bool { return m.last().At.Equal(latest.last().At) })
}

// noteUndo records that some daemons now have versions of their own. If nothing is left of the upgrade
// that gave the pool its image, the pool loses that image, and keeps every version that it runs.
func noteUndo(r *state.Record, pool daemons.Pool, all []daemons.Daemon, moves []*move) {
	ofImage := func(d daemons.Daemon) bool {
		return d.Moved(pool) && !slices.Contains(r.Pins(pool.Name).Daemons, d.Key())
	}
	undone := lists.Filter(moves, func(m *move) bool { return m.differs && ofImage(m.daemon) })
	noteDaemons(r, pool.Name, moves, true)
	pins, left := r.Pins(pool.Name), lists.Filter(all, ofImage)
	if pins.Image == nil || len(undone) == 0 || slices.ContainsFunc(left, func(d daemons.Daemon) bool { return !d.LastMove(pool).At.Before(undone[0].last().At) }) {
		return
	}
	own := lists.Map(lists.Filter(left, func(d daemons.Daemon) bool { return d.Pinned(pool) }), daemons.Daemon.Key)
	r.SetPins(state.Pins{Name: pool.Name, Daemons: slices.Sorted(slices.Values(slices.Concat(pins.Daemons, own)))})
	r.EnsurePool(pool.Name).Image = ""
}

func (m *move) last() daemons.Move { return m.daemon.LastMove(m.pool) }

func (m *move) undoUnderWay() bool {
	return m.incomplete() && !m.daemon.Progress(m.pool).Phase.Stalled() && m.last().Undo
}

// wayBack picks the revision for Undo: in mid-rollout the stable one, else the latest that has worked.
func wayBack(history []Revision, number int64) *Revision {
	if number != 0 {
		return lists.Find(history, func(r *Revision) bool { return r.Number == number })
	}
	stable := lists.Find(history, func(r *Revision) bool { return r.Stable && !r.Target })
	if stable != nil && !stable.Unproven {
		return stable
	}
	for i, revision := range slices.Backward(history) {
		if !revision.Target && !revision.Failed && !revision.Unproven {
			return &history[i]
		}
	}
	return stable
}
