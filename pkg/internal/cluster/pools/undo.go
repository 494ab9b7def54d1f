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

// Undo rolls the pool back to the revision with that number, or to the last good one if number is 0. With
// several daemons, it selects those whose rollout is unfinished, or else those that were updated last.
func (r *Rollouts) Undo(ctx context.Context, number int64, noWait bool) error {
	if !r.IsOnePool() {
		return fmt.Errorf("rollout undo takes one pool, but %d are selected\nrun it for each pool that the upgrade changed: see yurtadm rollout history", len(r.pools))
	}
	pool := r.pools[0]
	snapshot, err := readPoolsAndDaemons(ctx, r.session)
	if err != nil {
		return err
	}
	var updates []*daemonUpdate
	for _, d := range r.daemons {
		if err := d.AwaitObserved(ctx, r.session.API); err != nil {
			return err
		}
		history, err := r.history(ctx, d, pool)
		if err != nil {
			return err
		}
		u := &daemonUpdate{pool: pool, daemon: d, isUndo: true}
		target := selectRollbackTarget(history, number)
		if number == 0 && u.isUndoInProgress() {
			target = lists.Find(history, func(r *Revision) bool { return r.Target }) // A second rollback would undo the first.
		}
		if target == nil || len(r.daemons) > 1 && !d.HasPoolSubset(pool) {
			continue
		}
		// inferred is the pool's unedited template, if it had to be found in the revision history.
		inferred, err := d.InferUneditedTemplate(ctx, r.session.API, pool)
		if err != nil {
			return err
		}
		u.edit = func(d daemons.Daemon) ([]string, error) {
			if d.Subset(pool).Paused {
				d.EnsurePoolSubset(pool).Paused = false
			}
			return nil, d.Revert(pool, target.template, inferred)
		}
		if err := u.simulate(ctx, snapshot); err != nil {
			return err
		}
		updates = append(updates, u)
	}
	if updates = selectForUndo(updates); len(updates) == 0 {
		return fmt.Errorf("pool %s has no earlier revision to roll back to\nsee yurtadm rollout history --pool %[1]s", pool.Name)
	}

	for _, u := range lists.Filter(updates, func(u *daemonUpdate) bool { return u.replacesPods }) {
		missing, err := settings.FindMissing(ctx, r.session.API, lists.Filter(settings.ReferencedBy(u.daemon.Namespace, u.newTemplate), settings.Ref.IsCopy))
		if err != nil && !apierrors.IsForbidden(err) {
			return err
		}
		if len(missing) > 0 {
			return fmt.Errorf("%s %s needs %s, which was deleted\nroll back with its image: yurtadm upgrade --pool %s --daemon %[1]s --image IMAGE", u.daemon.Name, u.toVersion, missing[0], pool.Name)
		}
		r.session.Out.Print(fmt.Sprintf("Pool %s: roll back %s from %s to %s%s.", pool.Name, u.daemon.Name, u.fromVersion, u.toVersion, formatChanges(u.settingsChanges)))
	}
	warnIfRecordForbidden(r.session)
	if err := r.session.EditRecord(ctx, func(record *state.Record) { recordUndo(record, pool, snapshot.clusterDaemons, updates) }); err != nil {
		return err
	}
	if err := startUpdates(ctx, r.session, updates); err != nil {
		return err
	}
	return waitForRollout(ctx, r.session, updates, noWait)
}

// selectForUndo returns the updates whose rollout is unfinished, or else those that were made last.
func selectForUndo(updates []*daemonUpdate) []*daemonUpdate {
	if unfinished := lists.Filter(updates, (*daemonUpdate).isSubsetIncomplete); len(unfinished) > 0 || len(updates) == 0 {
		return unfinished
	}
	latest := slices.MaxFunc(updates, func(a, b *daemonUpdate) int { return a.lastUpdate().At.Compare(b.lastUpdate().At) })
	return lists.Filter(updates, func(u *daemonUpdate) bool { return u.lastUpdate().At.Equal(latest.lastUpdate().At) })
}

// recordUndo records that the rolled-back daemons now have version overrides. If the whole upgrade that pinned
// the pool has been rolled back, it removes the pool's image from the record, and records the daemons that are still
// pinned as version overrides.
func recordUndo(r *state.Record, pool daemons.Pool, all []daemons.Daemon, updates []*daemonUpdate) {
	isFromImage := func(d daemons.Daemon) bool {
		return d.WasUpdatedByYurtadm(pool) && !slices.Contains(r.PinnedVersions(pool.Name).Daemons, d.Key())
	}
	undone := lists.Filter(updates, func(u *daemonUpdate) bool { return u.replacesPods && isFromImage(u.daemon) })
	recordVersionOverrides(r, pool.Name, updates, true)
	pins, remaining := r.PinnedVersions(pool.Name), lists.Filter(all, isFromImage)
	if pins.Image == nil || len(undone) == 0 || slices.ContainsFunc(remaining, func(d daemons.Daemon) bool { return !d.LastUpdate(pool).At.Before(undone[0].lastUpdate().At) }) {
		return
	}
	pinnedDaemons := lists.Map(lists.Filter(remaining, func(d daemons.Daemon) bool { return d.IsPinned(pool) }), daemons.Daemon.Key)
	r.SetPinnedVersions(state.PinnedVersions{Name: pool.Name, Daemons: slices.Sorted(slices.Values(slices.Concat(pins.Daemons, pinnedDaemons)))})
	r.EnsurePool(pool.Name).Image = ""
}

func (u *daemonUpdate) lastUpdate() daemons.Update { return u.daemon.LastUpdate(u.pool) }

func (u *daemonUpdate) isUndoInProgress() bool {
	return u.isSubsetIncomplete() && !u.daemon.SubsetStatus(u.pool).Phase.Stalled() && u.lastUpdate().Undo
}

// selectRollbackTarget selects the revision for Undo: the stable one during a rollout, otherwise the latest
// that worked.
func selectRollbackTarget(history []Revision, number int64) *Revision {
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
