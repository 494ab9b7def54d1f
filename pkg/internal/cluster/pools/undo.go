package pools

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Undo takes the pool back to the revision with that number, or with 0 to the last good one.
// Among several daemons it takes those whose rollout is unfinished, or else those that moved last.
func (r *Rollouts) Undo(ctx context.Context, number int64, noWait bool) error {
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
		m.edit = func(d daemons.Daemon) error {
			if d.Subset(r.pool).Paused {
				d.Own(r.pool).Paused = false
			}
			return d.SetTemplate(r.pool, back.template)
		}
		if err := m.foresee(); err != nil {
			return err
		}
		moves = append(moves, m)
	}
	if unfinished := lists.Filter(moves, (*move).incomplete); len(unfinished) > 0 {
		moves = unfinished
	} else {
		latest := ""
		for _, m := range moves {
			latest = max(latest, m.daemon.Annotations[m.movedAt()])
		}
		moves = lists.Filter(moves, func(m *move) bool { return m.daemon.Annotations[m.movedAt()] == latest })
	}
	if len(moves) == 0 {
		return fmt.Errorf("pool %s has no such earlier revision to go back to\nsee yurtadm rollout history --pool %[1]s", r.pool.Name)
	}

	for _, m := range lists.Filter(moves, func(m *move) bool { return m.differs }) {
		r.session.Out.Say(fmt.Sprintf("Pool %s: %s goes back from %s to %s.", r.pool.Name, m.daemon.Name, m.from, m.to))
	}
	if err := r.session.EditRecord(ctx, func(record *state.Record) { noteDaemons(record, r.pool.Name, moves, true) }); err != nil {
		return err
	}
	if err := startMoves(ctx, r.session, moves); err != nil {
		return err
	}
	return waitForRollout(ctx, r.session, moves, noWait)
}

// incomplete is unfinished, but for a rollout that waits only for offline nodes, as some always are.
func (m *move) incomplete() bool {
	status := m.daemon.Progress(m.pool)
	return status != nil && !status.Phase.Complete()
}

func (m *move) undoUnderWay() bool {
	return m.incomplete() && !m.daemon.Progress(m.pool).Phase.Stalled() && strings.HasSuffix(m.daemon.Annotations[m.movedAt()], undoMark)
}

// wayBack picks the revision for Undo: in mid-rollout the stable one, else the latest that did not fail.
func wayBack(history []Revision, number int64) *Revision {
	if number != 0 {
		return lists.Find(history, func(r *Revision) bool { return r.Number == number })
	}
	if stable := lists.Find(history, func(r *Revision) bool { return r.Stable && !r.Target }); stable != nil {
		return stable
	}
	for i, revision := range slices.Backward(history) {
		if !revision.Target && !revision.Failed {
			return &history[i]
		}
	}
	return nil
}
