package pools

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// startUpdates writes updates to the daemons and then to the applications, with one write for each. at identifies the command for
// rollout undo. supportsLists tells whether the controller supports lists of pools, for a daemon that it has not
// observed yet.
func startUpdates(ctx context.Context, s *session.Session, updates []*poolUpdate, at time.Time, supportsLists bool) error {
	defer s.Out.StartTask(ui.ClusterTarget, stepid.StartRollouts.Named("start rollouts")).End()
	for _, ofDaemon := range partitionByDaemon(updates) {
		var fromImages settings.Set
		var referenced []settings.Ref
		for _, same := range lists.Partition(ofDaemon, func(u *poolUpdate) *classChange { return u.classChange }) {
			if u := same[0]; u.replacesPods {
				fromImages = append(fromImages, u.imageSettings...)
				referenced = append(referenced, settings.ReferencedBy(u.daemon.Namespace, u.newTemplate)...)
			}
		}
		start := func() error { return startDaemon(ctx, s, ofDaemon, at, supportsLists) }
		if err := withSettingsCopiesStored(ctx, s, fromImages, settings.SortUnique(referenced), start); err != nil {
			return fmt.Errorf("daemon %s: %w", ofDaemon[0].key(), err)
		}
	}
	if err := startApplicationUpdates(ctx, s, lists.Filter(updates, (*poolUpdate).isApplication), at); err != nil {
		return err
	}
	noteRevisionsInHistory(ctx, updates)
	stopStagingOf(ctx, s, updates)
	return nil
}

// partitionByDaemon returns the daemons' updates in sequence order: a daemon's update must exist before the updates
// that have to wait for it.
func partitionByDaemon(updates []*poolUpdate) [][]*poolUpdate {
	byDaemon := lists.Partition(lists.Filter(updates, (*poolUpdate).isDaemon), (*poolUpdate).key)
	slices.SortStableFunc(byDaemon, func(a, b []*poolUpdate) int { return cmp.Compare(a[0].sequencePosition(), b[0].sequencePosition()) })
	return byDaemon
}

// startDaemon makes the updates of one daemon, and gives each the daemon as it was written.
func startDaemon(ctx context.Context, s *session.Session, updates []*poolUpdate, at time.Time, supportsLists bool) error {
	d := updates[0].daemon
	if updates[0].isNew {
		objects, err := s.API.ToUnstructured(d.UnitedDaemonSet)
		if err == nil {
			objects, err = s.API.FindMissing(ctx, objects)
		}
		if err == nil {
			err = s.API.ApplyAll(ctx, objects)
		}
		if err != nil {
			return err
		}
	}
	err := d.Edit(ctx, s.API, func(d daemons.Daemon) error { return editDaemon(d, updates, at, supportsLists) })
	for _, u := range updates {
		u.daemon = d
	}
	return err
}

// editDaemon makes updates in a daemon's spec.
func editDaemon(d daemons.Daemon, updates []*poolUpdate, at time.Time, supportsLists bool) error {
	if d.Status.Phase == "" { // The controller has not observed the daemon yet.
		d.AssumePoolListSupport(supportsLists)
	}
	type sameEdit struct {
		change      *classChange
		poolRollout string
		policy      *rolloutpolicy.PoolPolicy
	}
	for _, same := range lists.Partition(updates, func(u *poolUpdate) sameEdit { return sameEdit{u.classChange, u.poolRollout, u.policy} }) {
		if err := d.EditPools(poolsOf(same), func(pool daemons.Pool) error { return same[0].write(d, pool, at) }); err != nil {
			return err
		}
	}
	return nil
}

// write makes the update in a daemon's spec, for its own pool or another one with the same subset settings.
func (u *poolUpdate) write(d daemons.Daemon, pool daemons.Pool, at time.Time) error {
	wasSaved := d.HasPatchSavedByFreeze(pool)
	_, err := u.edit(d, pool)
	updated := u.replacesPods
	if wasSaved && !d.HasPatchSavedByFreeze(pool) {
		updated = d.IsPinned(pool) // If the edit restored the user's own patch, the pool is not pinned and no update is recorded.
	}
	if updated {
		d.SetLastUpdate(pool, daemons.Update{At: at, IsUndo: u.isUndo})
	}
	d.SetPoolRollout(pool, u.poolRollout)
	if u.policy != nil && d.FollowsRolloutPolicy() && d.HasPoolSubset(pool) {
		d.SetPoolPolicy(pool, *u.policy)
	}
	return err
}
