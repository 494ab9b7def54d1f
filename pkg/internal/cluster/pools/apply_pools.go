package pools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// PlanPools plans the rollouts in the pools. Call it after PlanTemplates.
func (a *Applier) PlanPools(ctx context.Context, p *steps.Plan) error {
	snapshot, err := a.readPoolsAndDaemons(ctx)
	if err != nil && !errors.Is(err, daemons.ErrNoController) { // An earlier stage reinstalls it.
		return err
	}
	before := snapshot.clusterDaemons
	if snapshot, err = a.simulateBaseUpdates(snapshot); err != nil {
		return err
	}
	a.simulateDefaultRevisions(&snapshot)
	a.planDefaultSubsets(p)
	nodesByPool := sync.OnceValues(func() (map[string][]corev1.Node, error) { return a.Session.NodesByPool(ctx) })
	var all []*poolUpdate
	for _, specPool := range a.Desired.Record.Spec.Pools {
		pins := a.Desired.Record.PinnedVersions(specPool.Name)
		if err := a.planPin(p.Summary, pins, nodesByPool); err != nil {
			return err
		}
		for _, key := range pins.Daemons {
			if _, err := daemons.FindByName(snapshot.clusterDaemons, key); err != nil && !poolapps.IsKey(key) {
				p.Summary.Notes = append(p.Summary.Notes, fmt.Sprintf("the daemon %s was deleted, so its version override in pool %s is lost. Set it again with yurtadm upgrade --daemon.", key, specPool.Name))
			}
		}
		// The updates of a new pool are known only after it is created.
		pool := findPool(snapshot.pools, specPool.Name)
		if pool == nil {
			a.hasRollouts = a.hasRollouts || pins.Image != nil
			continue
		}
		updates, err := a.planPool(ctx, snapshot, *pool)
		if err != nil {
			return err
		}
		all = append(all, updates...)
	}
	if err := a.checkPoolRollouts(all); err != nil {
		return err
	}
	a.summarizeUpdates(p.Summary, all, before)
	a.summarizeLeftOut(p.Summary)
	if err := a.summarizeNetworkPolicies(ctx, p.Summary, before, snapshot, all); err != nil {
		return err
	}
	if err := a.summarizeLoadBalancers(ctx, p.Summary); err != nil {
		return err
	}
	if err := a.summarizeWaves(ctx, p.Summary, all); err != nil {
		return err
	}
	p.AddStage(stepid.RollOutPools.Named("roll out daemons in the pools"), a.rollOutPools)
	p.AddStage(stepid.PruneDaemonSettings.Named("prune unused daemon settings"), func(ctx context.Context) error {
		return cmp.Or(a.cleanUpDaemonSettings(ctx), poolapps.PruneRevisions(ctx, a.Session.API))
	})
	return nil
}

// applySuffix marks the name of a PoolRollout that apply has started. The pools' statuses have only the name.
const applySuffix = "-apply"

// isInOtherCommandsPoolRollout reports whether a pool still has to get, or has given up, a version that upgrade --pool-waves
// or apply --no-wait wrote. The PoolRollout of an unfinished apply is this run's own.
func (a *Applier) isInOtherCommandsPoolRollout(u *poolUpdate) bool {
	status := u.status()
	return a.Current.Record.ApplyStartTime == nil && status != nil && status.PoolRollout.IsUnfinished()
}

// checkPoolRollouts rejects new settings for a pool that waits for its wave, because they would also bring it the
// version that is being tested, or that has failed. A new image for the pool replaces that version.
func (a *Applier) checkPoolRollouts(updates []*poolUpdate) error {
	for _, u := range lists.Filter(updates, func(u *poolUpdate) bool { return u.replacesPods && a.isInOtherCommandsPoolRollout(u) }) {
		status, pool := u.status(), u.pool.Name
		keepsImage := a.Desired.Record.PinnedVersions(pool).Image.HasSameDigest(a.Current.Record.PinnedVersions(pool).Image)
		if !keepsImage || (status.Phase != apps.PhaseWaitingForPoolWave && !status.PoolRollout.RolledBack) {
			continue
		}
		cancel := "with yurtadm rollout undo"
		if strings.Contains(status.PoolRollout.Name, applySuffix) {
			if !a.skipsWaves(u) {
				continue
			}
			cancel = "by applying the previous image"
		}
		return fmt.Errorf("this change would update %s in pool %s, which the PoolRollout %s has not updated. Nothing was changed.\n"+
			"finish that rollout first, or cancel it %s; see yurtadm rollout status", u.name(), pool, status.PoolRollout.Name, cancel)
	}
	return nil
}

// skipsWaves reports whether a change of one pool would bring it the version that an earlier apply is still rolling out.
// A change for all pools replaces that rollout instead, and a return to the stable version cancels it.
func (a *Applier) skipsWaves(u *poolUpdate) bool {
	if status := u.status(); status.TargetVersion == status.StableVersion || u.toVersion == status.StableVersion {
		return false
	}
	if u.isApplication() {
		return !a.hasNewDefault(u.name())
	}
	return a.baseUpdateOf(u.daemon) == nil
}

func (a *Applier) hasNewDefault(application string) bool {
	return slices.ContainsFunc(a.newDefaultRevisions, func(r *poolapps.Revision) bool { return r.Application == application })
}

// planPin adds a change of the image that a pool is pinned to, if any, to the summary.
func (a *Applier) planPin(summary *plan.Summary, pins state.PinnedVersions, nodesByPool func() (map[string][]corev1.Node, error)) error {
	previous := cmp.Or(a.Current.Record.PinnedVersions(pins.Name).Image, &a.Current.Record.Image)
	for _, key := range a.revertedOverrides(pins.Name) {
		summary.AddInPool(pins.Name, stepid.UnpinPool.Named(fmt.Sprintf("remove the version override of %s in pool %s", path.Base(key), pins.Name)))
	}
	switch {
	case pins.Image.HasSameDigest(a.Current.Record.PinnedVersions(pins.Name).Image): // The pin is unchanged.
	case pins.Image == nil:
		summary.AddInPool(pins.Name, stepid.UnpinPool.Named(fmt.Sprintf("unpin pool %s, so that it follows the cluster's image instead of %s", pins.Name, previous)))
	default:
		summary.AddInPool(pins.Name, stepid.PinPool.Named(fmt.Sprintf("pin pool %s to %s, instead of %s", pins.Name, pins.Image, previous)))
		nodesIn, err := nodesByPool()
		if err != nil {
			return err
		}
		return CheckImage(pins.Name, nodesIn[pins.Name], a.Desired.PinnedImages[pins.Name].Image, a.AllowDowngrade)
	}
	return nil
}

// summarizeUpdates adds updates to the summary. They were planned on the result of simulateBaseUpdates, and before has
// the unchanged daemons.
func (a *Applier) summarizeUpdates(summary *plan.Summary, updates []*poolUpdate, before []daemons.Daemon) {
	for _, u := range updates {
		pool := u.pool.Name
		previous, notFound := daemons.FindByName(before, u.key())
		// frozen is true if this apply pins the pool only temporarily, while it updates the base template.
		frozen := notFound == nil && a.baseUpdateOf(previous) != nil && !previous.IsPinned(u.pool) && u.daemon.IsPinned(u.pool)
		if u.isApplication() {
			frozen = a.hasNewDefault(u.name())
		} else if frozen && !previous.HasPoolSubset(u.pool) && previous.Subset(u.pool).Patch != nil {
			summary.Notes = append(summary.Notes, fmt.Sprintf("pool %s gets its own subset %s of %s, with a copy of the patch of the subset %s. Later edits of the shared subset will not affect the pool.",
				pool, u.daemon.SubsetName(u.pool), u.daemon.Name, previous.SubsetName(u.pool)))
		}
		switch {
		case u.isApplication() && u.replacesPods && u.toVersion == apps.NoRevision && u.application.IsInstalled(pool):
			addUninstall(summary, u.name(), pool)
		case u.replacesPods && frozen && u.unpins: // The plan already has one line for all pools that get the new base template.
		case u.replacesPods:
			summary.AddInPool(pool, stepid.UpdateDaemonInPool.Named(fmt.Sprintf("update %s from %s to %s in pool %s%s", u.name(), u.fromVersion, u.toVersion, pool, formatChanges(u.settingsChanges))))
		case a.Current.Record.ApplyStartTime != nil && u.isOwnSubsetIncomplete():
			summary.AddInPool(pool, stepid.FinishRolloutInPool.Named(fmt.Sprintf("finish rollout of %s %s in pool %s", u.name(), u.toVersion, pool)))
		default:
			continue
		}
		a.hasRollouts = true
	}
	summary.Notes = append(summary.Notes, describeOverwrittenEdits(updates)...)
}

// summarizeLeftOut names the pinned pools that get no new version of an application, from either image.
func (a *Applier) summarizeLeftOut(summary *plan.Summary) {
	pinned := slices.Sorted(maps.Keys(a.Desired.PinnedImages))
	for _, revision := range a.newDefaultRevisions {
		name := revision.Application
		leftOut := lists.Filter(pinned, func(pool string) bool { return !a.applications.isInPoolImage(pool, name) })
		if len(leftOut) > 0 && !slices.Contains(a.applications.recreatedAfterDeletion, name) {
			summary.Notes = append(summary.Notes, fmt.Sprintf("application %s stays as it is in the pinned pools whose image does not have it (%s). "+
				"Unpin them, or add it to their image.", name, ui.JoinTruncated(leftOut)))
		}
	}
}

// planPoolUpdates returns the updates that bring a pool to its pinned image, or else to the cluster's. It
// skips the versions that are overridden.
func planPoolUpdates(ctx context.Context, snapshot poolsAndDaemons, desired *state.Desired, pool daemons.Pool, pace daemons.Pace) ([]*poolUpdate, error) {
	var img *image.Image
	if pinned := desired.PinnedImages[pool.Name]; pinned != nil {
		img = pinned.Image
	}
	updates, err := snapshot.planUpdates(ctx, pool, UpgradeOptions{Unpin: img == nil, Pace: pace}, img)
	overrides := desired.Record.PinnedVersions(pool.Name).Daemons
	return lists.Filter(updates, func(u *poolUpdate) bool { return !slices.Contains(overrides, u.key()) }), err
}

// planPool is planPoolUpdates with the pool's values. Unless the Clusterfile changes those, they come from the latest
// record, so that a "yurtadm pool set" which ran meanwhile is not reverted.
func (a *Applier) planPool(ctx context.Context, snapshot poolsAndDaemons, pool daemons.Pool) ([]*poolUpdate, error) {
	values := a.Desired.Record.Pool(pool.Name).Values
	if latest := a.Session.StoredRecord; latest != nil && len(snapshot.applications) > 0 && !a.changesValues(pool.Name) && latest.Pool(pool.Name) != nil {
		values = latest.Pool(pool.Name).Values
	}
	updates, err := planPoolUpdates(ctx, snapshot, a.Desired, pool, a.Pace)
	// The pool's own image has no version to return to for these, so they get the cluster's.
	if lacking := lists.Filter(a.revertedOverrides(pool.Name), func(key string) bool {
		return !slices.ContainsFunc(updates, func(u *poolUpdate) bool { return u.key() == key })
	}); err == nil && len(lacking) > 0 {
		var unpinning []*poolUpdate
		unpinning, err = snapshot.planUpdates(ctx, pool, UpgradeOptions{Unpin: true, Pace: a.Pace}, nil)
		updates = append(updates, lists.Filter(unpinning, func(u *poolUpdate) bool { return slices.Contains(lacking, u.key()) })...)
	}
	return slices.DeleteFunc(snapshot.withValues(updates, pool, values), a.pruner.makesUpdateObsolete), err
}

// revertedOverrides returns the keys of a pool's version overrides that --force-conflicts removes.
func (a *Applier) revertedOverrides(pool string) []string {
	if !a.ForceConflicts {
		return nil
	}
	kept := a.Desired.Record.PinnedVersions(pool).Daemons
	return lists.Filter(a.Current.Record.PinnedVersions(pool).Daemons, func(key string) bool { return !slices.Contains(kept, key) })
}

func (a *Applier) changesValues(pool string) bool {
	previous := a.Current.Record.Pool(pool)
	return previous == nil || previous.Values.Digest() != a.Desired.Record.Pool(pool).Values.Digest()
}

// rollOutPools also waits for rollouts that an earlier run left unfinished, so that a failure in one pool prevents the
// rollout in the next.
func (a *Applier) rollOutPools(ctx context.Context) error {
	if !a.hasRollouts {
		return a.Session.EditRecord(ctx, func(stored *state.Record) {
			for _, pool := range a.Desired.Record.Spec.Pools {
				a.recordPin(stored, pool.Name)
			}
		})
	}
	if err := a.reapplyPolicy(ctx); err != nil {
		return err
	}
	plans, err := a.planRollouts(ctx)
	if err != nil {
		return err
	}
	a.policy.to.addTo(updatesOf(plans), a.Pace) // policy.to is the desired spec's rollout policy.
	run := poolUpdater{
		session: a.Session, waves: a.poolWaves().Spec(), atOnce: a.NoWait, noWait: a.NoWait, nameSuffix: applySuffix,
		supportsLists:  !render.HasControllerWithoutPoolLists(a.Desired.Image),
		recordVersions: func(stored *state.Record, p poolPlan) { a.recordPin(stored, p.pool.Name) },
	}
	if err := run.run(ctx, plans); err != nil {
		return err
	}
	return a.reapplyPolicy(ctx)
}

// planRollouts reads the daemons again, because earlier stages have changed them.
func (a *Applier) planRollouts(ctx context.Context) ([]poolPlan, error) {
	snapshot, err := a.readPoolsAndDaemons(ctx)
	if err != nil {
		return nil, err
	}
	for i := range snapshot.clusterDaemons {
		if d := &snapshot.clusterDaemons[i]; a.needsPoolLists(snapshot.pools) && !d.SupportsPoolLists() {
			if err := cmp.Or(d.AwaitPoolListSupport(ctx, a.Session.API), d.ReadPoolStatuses(ctx, a.Session.API)); err != nil {
				return nil, err
			}
		}
	}
	isPending := func(u *poolUpdate) bool {
		return u.replacesPods || (u.isPending() && !a.isInOtherCommandsPoolRollout(u))
	}
	var pools []daemons.Pool
	var pending []*poolUpdate
	for _, specPool := range a.Desired.Record.Spec.Pools {
		pool := findPool(snapshot.pools, specPool.Name)
		if pool == nil {
			continue // Another command has deleted it.
		}
		updates, err := a.planPool(ctx, snapshot, *pool)
		if err != nil {
			return nil, err
		}
		pools, pending = append(pools, *pool), append(pending, lists.Filter(updates, isPending)...)
	}
	if err := keepRunningPoolRollouts(ctx, snapshot, pending); err != nil {
		return nil, err
	}
	nodesIn, err := a.Session.NodesByPool(ctx)
	toWrite, toAwait := pending, pending
	return newPoolPlans(pools, toWrite, toAwait, nodesIn), err
}

// keepRunningPoolRollouts leaves a rollout that an interrupted apply has started in its PoolRollout, so that it still
// gets that one's soaks. If that has ended or is missing, this run takes the rollout over.
func keepRunningPoolRollouts(ctx context.Context, snapshot poolsAndDaemons, pending []*poolUpdate) error {
	poolRollouts, err := daemons.ReadPoolRollouts(ctx, snapshot.session.API, daemons.PoolRolloutNames(snapshot.clusterDaemons).Union(poolapps.PoolRolloutNames(snapshot.applications)))
	if err != nil {
		return err
	}
	for _, u := range pending {
		name := u.currentPoolRollout()
		if !u.replacesPods && slices.ContainsFunc(poolRollouts, func(p apps.PoolRollout) bool { return p.Name == name && p.Status.IsRunning() }) {
			u.poolRollout = name
		}
	}
	return nil
}

// recordPin stores only what the Clusterfile changes, so that a command which ran meanwhile is not reverted.
func (a *Applier) recordPin(stored *state.Record, name string) {
	pool, previous, pins := a.Desired.Record.Pool(name), a.Current.Record.Pool(name), a.Desired.Record.PinnedVersions(name)
	isChanged := previous == nil || previous.Image != pool.Image || !pins.Image.HasSameDigest(a.Current.Record.PinnedVersions(name).Image) || len(a.revertedOverrides(name)) > 0
	storedPool := stored.Pool(name)
	if storedPool != nil && isChanged {
		storedPool.Image = pool.Image
		stored.SetPinnedVersions(pins)
	}
	if storedPool != nil && a.changesValues(name) {
		storedPool.Values = pool.Values
	}
}

// PinPools sets the daemons and applications of each pinned pool to the versions in its image, before its nodes register.
func PinPools(s *session.Session, desired *state.Desired) *steps.Step {
	var updates []*poolUpdate
	return &steps.Step{
		Name: stepid.PinPools.Named("pin pools to their images"), Targets: steps.WholeCluster(),
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			if updates = nil; len(desired.PinnedImages) == 0 {
				return true, nil
			}
			snapshot, err := readPoolsAndDaemons(ctx, s, Scope{})
			if err == nil {
				err = snapshot.readApplicationInputs(ctx, desired)
			}
			if err != nil {
				return false, err
			}
			snapshot.spec, snapshot.appliedSettings = desired.Record.Spec, func() (settings.Set, error) { return render.ImageSettings(desired.Image, desired.Record.Spec) }
			for _, name := range slices.Sorted(maps.Keys(desired.PinnedImages)) {
				pool, err := session.FindPoolIn(snapshot.pools, name)
				if err != nil {
					return false, err
				}
				planned, err := planPoolUpdates(ctx, snapshot, desired, pool, daemons.Pace{})
				if err != nil {
					return false, err
				}
				updates = append(updates, lists.Filter(planned, func(u *poolUpdate) bool { return u.replacesPods })...)
			}
			return len(updates) == 0, nil
		},
		Do: func(ctx context.Context, _ *session.Host) error {
			// The controller may not run yet, so the image tells what it supports.
			return startUpdates(ctx, s, updates, time.Now(), !render.HasControllerWithoutPoolLists(desired.Image))
		},
	}
}
