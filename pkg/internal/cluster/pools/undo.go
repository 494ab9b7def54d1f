package pools

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

// Undo rolls one pool back to the revision with that number, or to the last good one if number is 0. With several
// daemons, it selects those whose rollout is unfinished, or else those that were updated last. With several pools, it
// rolls back the last upgrade of any of them, in all the pools that this upgrade changed, at once.
func (r *Rollouts) Undo(ctx context.Context, number int64, noWait bool) error {
	s := r.session
	if number != 0 && !r.IsOnePool() {
		return errors.New("--to-revision requires one pool, because each pool has its own revision numbers")
	}
	if err := r.awaitLatestSpecObserved(ctx); err != nil {
		return err
	}
	var updates []*poolUpdate
	planner := undoPlanner{snapshot: newPoolsAndDaemons(s), number: number, changes: map[undoKey]*classChange{}, hasSeveralPools: !r.IsOnePool()}
	for _, d := range r.daemons {
		ofDaemon, err := planner.plan(ctx, d, lists.Filter(r.pools, func(pool daemons.Pool) bool { return len(r.daemons) == 1 || d.HasPoolSubset(pool) }))
		if err != nil {
			return err
		}
		updates = append(updates, ofDaemon...)
	}
	for _, application := range r.applications {
		updates = append(updates, planner.planApplication(application, r.pools, len(r.daemons) == 0)...)
	}
	if r.IsOnePool() {
		updates = selectForUndo(updates)
	} else {
		updates = r.selectLastUpgrade(updates)
	}
	if len(updates) == 0 && r.IsOnePool() {
		return fmt.Errorf("pool %s has no earlier revision to roll back to\nsee yurtadm rollout history --pool %[1]s", r.pools[0].Name)
	} else if len(updates) == 0 {
		return fmt.Errorf("%s have no upgrade that can be rolled back\nsee yurtadm rollout history", describePools(r.pools))
	}
	if err := r.checkSettingsExist(ctx, updates); err != nil {
		return err
	}

	withRolloutToAwait := updates
	plans := newPoolPlans(r.pools, updates, withRolloutToAwait, nil)
	if others := lists.Filter(plans, func(p poolPlan) bool { return len(p.updates) == 0 }); len(others) > 0 {
		if updates[0].lastUpdate().IsUndo {
			return fmt.Errorf("the last change of these pools was a rollback, which did not include %s. Nothing was changed.\n"+
				"to roll those back too, select only them", describePools(poolsOfPlans(others)))
		}
		s.Out.Warn(fmt.Sprintf("skipping %s: not part of the last upgrade, or without an earlier revision", describePools(poolsOfPlans(others))))
	}
	if lines := describeReplacements("roll back", updates); len(lines) > 0 {
		s.Out.Print(lines...)
	}
	if err := r.warnIfPoolRolloutContinues(ctx); err != nil {
		return err
	}
	warnIfRecordForbidden(s)
	// The record also depends on the daemons and applications that the user did not select.
	allDaemons, err := daemons.List(ctx, s.API)
	if err != nil {
		return err
	}
	applications, err := poolapps.List(ctx, s.API, r.pools[0])
	if err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	all := componentsOf(allDaemons, applications)
	run := poolUpdater{session: s, atOnce: true, noWait: noWait, recordVersions: func(record *state.Record, p poolPlan) { recordUndo(record, p.pool, all, p.updates) }}
	return run.run(ctx, lists.Filter(plans, func(p poolPlan) bool { return len(p.updates) > 0 }))
}

// undoPlanner plans the rollback of daemons in pools.
type undoPlanner struct {
	snapshot poolsAndDaemons
	// number is that of the revision to roll back to, or 0.
	number          int64
	hasSeveralPools bool
	changes         map[undoKey]*classChange
}

type undoKey struct {
	class    daemons.PoolClass
	revision string
}

// plan returns an update for each pool that has a revision to roll back to.
func (p undoPlanner) plan(ctx context.Context, d daemons.Daemon, pools []daemons.Pool) (updates []*poolUpdate, err error) {
	history, err := d.ReadHistory(ctx, p.snapshot.session.API)
	if err != nil {
		return nil, err
	}
	for _, pool := range pools {
		u := &poolUpdate{pool: pool, daemon: d}
		target := p.selectTarget(u, listRevisions(d, history, pool))
		if target == nil {
			continue
		}
		key := undoKey{d.ClassOf(pool), target.Revision}
		if p.changes[key] == nil {
			if p.changes[key], err = p.planChange(ctx, d, pool, target); err != nil {
				return nil, err
			}
		}
		u.classChange = p.changes[key]
		updates = append(updates, u)
	}
	return updates, nil
}

// planApplication returns an update for each pool that has a revision to roll back to. Unless the user has named the
// application, it skips the pools in which no command has changed it.
func (p undoPlanner) planApplication(application poolapps.Application, pools []daemons.Pool, isNamed bool) (updates []*poolUpdate) {
	for _, pool := range lists.Filter(pools, func(pool daemons.Pool) bool { return isNamed || application.WasUpdatedByYurtadm(pool) }) {
		history := listReleaseRevisions(application, pool)
		if p.number == 0 {
			history = withoutUninstall(history, application.LastUpdate(pool))
		}
		if target := p.selectTarget(&poolUpdate{pool: pool, application: application}, history); target != nil {
			u := newReleaseUpdate(application, pool, &releaseChange{edit: func(settings *apps.ReleaseSettings) { settings.Revision, settings.Paused = target.Revision, false }})
			u.isUndo, updates = true, append(updates, u)
		}
	}
	return updates
}

// withoutUninstall drops the revision "none" from a history, unless the last command made the first installation.
func withoutUninstall(history []Revision, last daemons.Update) []Revision {
	at := slices.IndexFunc(history, func(r Revision) bool { return r.Revision == apps.NoRevision })
	if at < 0 || history[at].Target || history[at].Stable || (at == len(history)-2 && !last.IsUndo && !last.At.IsZero()) {
		return history
	}
	return slices.Delete(history, at, at+1)
}

func (p undoPlanner) selectTarget(u *poolUpdate, history []Revision) *Revision {
	status := u.status()
	// A second rollback would undo the first. Only for one pool is that what a user may want.
	isRolledBack := status != nil && (status.PoolRollout.RolledBack || u.isUndoInProgress() || (p.hasSeveralPools && u.lastUpdate().IsUndo))
	if p.number == 0 && isRolledBack {
		return lists.Find(history, func(r *Revision) bool { return r.Target })
	}
	return selectRollbackTarget(history, p.number)
}

func (p undoPlanner) planChange(ctx context.Context, d daemons.Daemon, pool daemons.Pool, target *Revision) (*classChange, error) {
	// inferred is the pool's unedited template, if it had to be found in the revision history.
	inferred, err := d.InferUneditedTemplate(ctx, p.snapshot.session.API, pool)
	if err != nil {
		return nil, err
	}
	c := &classChange{isUndo: true, edit: func(d daemons.Daemon, pool daemons.Pool) ([]string, error) {
		if d.IsPaused(pool) {
			d.EnsurePoolSubset(pool).Paused = false
		}
		return nil, d.Revert(pool, target.template, inferred)
	}}
	return c, c.simulate(ctx, p.snapshot, d, pool)
}

// checkSettingsExist fails if an earlier revision needs a copy of a ConfigMap or Secret that was deleted.
func (r *Rollouts) checkSettingsExist(ctx context.Context, updates []*poolUpdate) error {
	for _, same := range lists.Partition(lists.Filter(updates, func(u *poolUpdate) bool { return u.replacesPods && u.isDaemon() }), func(u *poolUpdate) *classChange { return u.classChange }) {
		u := same[0]
		missing, err := settings.FindMissing(ctx, r.session.API, lists.Filter(settings.ReferencedBy(u.daemon.Namespace, u.newTemplate), settings.Ref.IsCopy))
		if err != nil && !apierrors.IsForbidden(err) {
			return err
		}
		if len(missing) > 0 {
			return fmt.Errorf("%s %s needs %s, which was deleted\nroll back with its image: yurtadm upgrade --pool %s --daemon %[1]s --image IMAGE", u.daemon.Name, u.toVersion, missing[0], u.pool.Name)
		}
	}
	return nil
}

// selectLastUpgrade returns the updates that roll back the last command which changed any of the pools. A command
// records one time for all its pools. So a pool that it never reached keeps its version.
func (r *Rollouts) selectLastUpgrade(updates []*poolUpdate) []*poolUpdate {
	var latest daemons.Update
	for _, c := range componentsOf(r.daemons, r.applications) {
		for _, pool := range r.pools {
			if update := c.LastUpdate(pool); update.At.After(latest.At) {
				latest = update
			}
		}
	}
	isLatest := func(u *poolUpdate) bool { return !latest.IsPlaceholderOrUnset() && u.lastUpdate().At.Equal(latest.At) }
	// That command's PoolRollout has also taken over the unfinished rollouts of earlier ones.
	poolRollouts := sets.New(lists.Map(lists.Filter(updates, isLatest), (*poolUpdate).currentPoolRollout)...).Delete("")
	return lists.Filter(updates, func(u *poolUpdate) bool {
		status := u.status()
		changesRevision := status.PoolRollout.RolledBack || status.PoolRollout.PreviousRevision != status.TargetRevision
		return isLatest(u) || (poolRollouts.Has(u.currentPoolRollout()) && changesRevision)
	})
}

// warnIfPoolRolloutContinues warns if only some pools of an unfinished PoolRollout are rolled back.
func (r *Rollouts) warnIfPoolRolloutContinues(ctx context.Context) error {
	poolRollouts, err := daemons.ReadPoolRollouts(ctx, r.session.API, r.poolRolloutNames())
	for _, p := range poolRollouts {
		others := sets.New(p.Spec.Pools...).Delete(poolNames(r.pools)...)
		if p.Status.IsRunning() && len(others) > 0 {
			r.session.Out.Warn(fmt.Sprintf("the PoolRollout %s continues in its other pools, such as %s; to cancel it, select them too", p.Name, sets.List(others)[0]))
		}
	}
	return err
}

// selectForUndo returns the updates whose rollout is unfinished, or else those that were made last.
func selectForUndo(updates []*poolUpdate) []*poolUpdate {
	if unfinished := lists.Filter(updates, (*poolUpdate).isUnfinished); len(unfinished) > 0 || len(updates) == 0 {
		return unfinished
	}
	latest := slices.MaxFunc(updates, func(a, b *poolUpdate) int { return a.lastUpdate().At.Compare(b.lastUpdate().At) })
	return lists.Filter(updates, func(u *poolUpdate) bool { return u.lastUpdate().At.Equal(latest.lastUpdate().At) })
}

// recordUndo records that the rolled-back daemons now have version overrides. If the whole upgrade that pinned
// the pool has been rolled back, it removes the pool's image from the record, and records the daemons that are still
// pinned as version overrides.
func recordUndo(r *state.Record, pool daemons.Pool, all []component, updates []*poolUpdate) {
	isFromImage := func(d component) bool {
		return d.WasUpdatedByYurtadm(pool) && !slices.Contains(r.PinnedVersions(pool.Name).Daemons, d.Key())
	}
	undone := lists.Filter(updates, func(u *poolUpdate) bool { return u.replacesPods && isFromImage(u.component()) })
	const overridden = true
	recordVersionOverrides(r, pool.Name, updates, overridden)
	pins, remaining := r.PinnedVersions(pool.Name), lists.Filter(all, isFromImage)
	if pins.Image == nil || len(undone) == 0 || slices.ContainsFunc(remaining, func(d component) bool { return !d.LastUpdate(pool).At.Before(undone[0].lastUpdate().At) }) {
		return
	}
	pinnedDaemons := lists.Map(lists.Filter(remaining, func(d component) bool { return d.IsPinned(pool) }), component.Key)
	r.SetPinnedVersions(state.PinnedVersions{Name: pool.Name, Daemons: slices.Sorted(slices.Values(slices.Concat(pins.Daemons, pinnedDaemons)))})
	r.EnsurePool(pool.Name).Image = ""
}

func (u *poolUpdate) lastUpdate() daemons.Update { return u.component().LastUpdate(u.pool) }

// isUnfinished is false for an application whose stable revision is only unhealthy: no rollout has caused that.
func (u *poolUpdate) isUnfinished() bool {
	status := u.status()
	return u.isSubsetIncomplete() && (u.isDaemon() || status.StableRevision != status.TargetRevision || status.PoolRollout.RolledBack)
}

func (u *poolUpdate) isUndoInProgress() bool {
	return u.isSubsetIncomplete() && !u.status().Phase.Stalled() && u.lastUpdate().IsUndo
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
