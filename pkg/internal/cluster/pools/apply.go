package pools

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Applier plans what apply does to the daemons of all pools.
type Applier struct {
	Session *session.Session
	// Current is the state that was last applied.
	Current, Desired *state.Desired
	Pace             daemons.Pace
	AllowDowngrade   bool

	// hasRollouts is true if at least one daemon will be updated.
	hasRollouts         bool
	baseTemplateUpdates []baseTemplateUpdate
	settings            *objects.DaemonSettings
}

// PlanTemplates plans the update of the daemons' base templates, with every pool frozen: pinned to its
// current template until PlanPools updates it. The stages must run before the image and the settings are
// stored. They do not wait for a rollout, because the user rolls back a failed rollout by applying the previous
// image, and apply rejects that image while the upgrade is unfinished.
func (a *Applier) PlanTemplates(ctx context.Context, p *steps.Plan) (err error) {
	if a.settings, err = objects.ReadDaemonSettings(ctx, a.Session.API, a.Current, a.Desired); err != nil {
		return err
	}
	if err := a.planSettings(ctx, p); err != nil {
		return err
	}
	before, beforeErr := render.ImageDaemons(a.Current.Image, a.Current.Record.Spec)
	after, afterErr := render.ImageDaemons(a.Desired.Image, a.Desired.Record.Spec)
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return err
	}
	snapshot := newPoolsAndDaemons(a.Session)
	for _, wanted := range after {
		r := baseTemplateUpdate{wanted: wanted}
		old, err := daemons.FindByName(before, wanted.Key())
		r.replaceTemplate = err != nil || !daemons.SameTemplate(settings.WithOriginalNames(old.BaseTemplate), settings.WithOriginalNames(wanted.BaseTemplate))
		changes, changed := []string(nil), r.replaceTemplate || !daemons.SameTemplate(old.BaseTemplate, wanted.BaseTemplate)
		if live, err := daemons.FindByName(a.settings.Daemons, wanted.Key()); err == nil && live.Spec.Template != nil {
			if r.adoptedOriginals, err = live.AdoptedSettingsInUse(ctx, a.Session.API); err != nil {
				return err
			}
			changes = snapshot.describeSettingsChanges(ctx, live.Namespace, live.BaseTemplate, r.template(live), a.settings.Known)
			changed = changed || !daemons.SameTemplate(live.BaseTemplate, r.template(live))
		}
		if changed {
			p.Summary.Add("", stepid.UpdateDaemon.Named(fmt.Sprintf("update %s to %s, pool by pool%s", wanted.Name, apps.Version(wanted.BaseTemplate), formatChanges(changes))))
			a.baseTemplateUpdates = append(a.baseTemplateUpdates, r)
		}
	}
	if a.hasRollouts = len(a.baseTemplateUpdates) > 0; a.hasRollouts {
		p.AddStage(stepid.UpdateDaemonTemplates.Named("update daemon templates"), a.updateBaseTemplates)
	}
	return nil
}

// baseTemplateUpdate is a new base template for a daemon.
type baseTemplateUpdate struct {
	wanted daemons.Daemon
	// replaceTemplate is true if the old and new image's templates differ in more than their ConfigMaps and Secrets.
	// Otherwise the user's edits of the base template are kept.
	replaceTemplate bool
	// adoptedOriginals are the ConfigMaps and Secrets that the daemon still reads by their original names.
	adoptedOriginals []settings.Ref
}

func (r baseTemplateUpdate) template(live daemons.Daemon) *corev1.PodTemplateSpec {
	template := r.wanted.BaseTemplate
	if !r.replaceTemplate && live.BaseTemplate != nil {
		template = settings.WithCopyNamesOf(live.BaseTemplate, template)
	}
	return live.KeepAdoptedSettings(template, live.BaseTemplate, r.adoptedOriginals)
}

// planDefaultSubsets waits for the control planes and the nodes without a pool, which get a new base
// template immediately. So a version that fails there reaches no pool, in this run or the next.
func (a *Applier) planDefaultSubsets(p *steps.Plan) {
	toWatch := lists.Map(a.baseTemplateUpdates, func(r baseTemplateUpdate) daemons.Daemon {
		return daemons.NewUnloaded(r.wanted.Namespace, r.wanted.Name)
	})
	for _, d := range a.settings.Daemons {
		status := d.Status.Subset(apps.DefaultSubset)
		// ApplyStartTime is set if the last apply did not finish.
		unfinished := a.Current.Record.ApplyStartTime != nil && status != nil && (!d.IsObserved() || status.TargetRevision != status.StableRevision && !status.Phase.Complete())
		if _, err := daemons.FindByName(toWatch, d.Key()); err != nil && unfinished {
			p.Summary.Add("", stepid.FinishRollout.Named(fmt.Sprintf("finish rollout of %s %s outside the pools", d.Name, status.TargetVersion)))
			toWatch = append(toWatch, d)
		}
	}
	if len(toWatch) == 0 {
		return
	}
	p.AddStage(stepid.RollOutDefaultSubset.Named("roll out daemons outside the pools"), func(ctx context.Context) error {
		var rollouts []daemons.Rollout
		for _, d := range toWatch {
			if err := d.RetryFailedSubsets(ctx, a.Session.API, apps.DefaultSubset); err != nil {
				return err
			}
			rollouts = append(rollouts, d.SubsetRollout(apps.DefaultSubset))
		}
		_, err := daemons.Follow(ctx, a.Session.API, rollouts, a.Session.Out)
		return err
	})
}

// readPoolsAndDaemons returns the pools and daemons with the desired spec's settings, whether or not they are stored yet.
func (a *Applier) readPoolsAndDaemons(ctx context.Context) (poolsAndDaemons, error) {
	snapshot, err := readPoolsAndDaemons(ctx, a.Session)
	snapshot.spec, snapshot.appliedSettings = a.Desired.Record.Spec, func() (settings.Set, error) { return a.settings.Applied, nil }
	snapshot.knownSettings = a.settings.Known
	return snapshot, err
}

// simulateBaseUpdates returns snapshot with copies of the daemons as they will be after PlanTemplates' stages.
func (a *Applier) simulateBaseUpdates(snapshot poolsAndDaemons) (poolsAndDaemons, error) {
	snapshot.clusterDaemons = lists.Map(snapshot.clusterDaemons, daemons.Daemon.Copy)
	for i := range snapshot.clusterDaemons {
		d := &snapshot.clusterDaemons[i]
		// An adoption notes that revisions read a ConfigMap or Secret by its original name. planSettings stores it.
		if err := errors.Join(lists.Map(a.settings.UnsavedAdoptions[d.Key()], d.SetSettingsAdoption)...); err != nil {
			return snapshot, err
		}
		if r := a.baseUpdateOf(*d); r != nil && d.Spec.Template != nil {
			if err := a.setBaseTemplate(*d, *r, snapshot.pools, time.Now()); err != nil {
				return snapshot, fmt.Errorf("daemon %s: %w", d.Key(), err)
			}
			d.BaseTemplate = d.Spec.Template
		}
	}
	return snapshot, nil
}

func (a *Applier) baseUpdateOf(d daemons.Daemon) *baseTemplateUpdate {
	return lists.Find(a.baseTemplateUpdates, func(r *baseTemplateUpdate) bool { return r.wanted.Key() == d.Key() })
}

// PlanPools plans the rollouts in the pools, one pool at a time. Call it after PlanTemplates.
func (a *Applier) PlanPools(ctx context.Context, p *steps.Plan) error {
	snapshot, err := a.readPoolsAndDaemons(ctx)
	if err != nil && !errors.Is(err, daemons.ErrNoController) { // An earlier stage reinstalls it.
		return err
	}
	before := snapshot.clusterDaemons
	if snapshot, err = a.simulateBaseUpdates(snapshot); err != nil {
		return err
	}
	a.planDefaultSubsets(p)
	for _, pool := range a.Desired.Record.Spec.Pools {
		pins := a.Desired.Record.PinnedVersions(pool.Name)
		if err := a.planPin(ctx, p.Summary, pins); err != nil {
			return err
		}
		for _, key := range pins.Daemons {
			if _, err := daemons.FindByName(snapshot.clusterDaemons, key); err != nil {
				p.Summary.Notes = append(p.Summary.Notes, fmt.Sprintf("the daemon %s was deleted, so its version override in pool %s is lost. Set it again with yurtadm upgrade --daemon.", key, pool.Name))
			}
		}
		// The updates of a new pool are known only after it is created.
		if _, err := session.FindPoolIn(snapshot.pools, pool.Name); err != nil {
			a.hasRollouts = a.hasRollouts || pins.Image != nil
		} else if err := a.summarizeUpdates(ctx, p.Summary, snapshot, before, pool.Name); err != nil {
			return err
		}
		p.AddStage(stepid.RollOutPool.Named("roll out daemons in pool "+pool.Name), func(ctx context.Context) error { return a.rollOutPool(ctx, pool) })
	}
	p.AddStage(stepid.PruneDaemonSettings.Named("prune unused daemon settings"), a.finishSettings)
	return nil
}

// planPin adds a change of the image that a pool is pinned to, if any, to the summary.
func (a *Applier) planPin(ctx context.Context, summary *plan.Summary, pins state.PinnedVersions) error {
	switch {
	case pins.Image.HasSameDigest(a.Current.Record.PinnedVersions(pins.Name).Image): // The pin is unchanged.
	case pins.Image == nil:
		summary.Add("", stepid.UnpinPool.Named("unpin pool "+pins.Name+", so that it follows the cluster's image"))
	default:
		summary.Add("", stepid.PinPool.Named(fmt.Sprintf("pin pool %s to %s", pins.Name, pins.Image)))
		return CheckImage(ctx, a.Session, pins.Name, a.Desired.PinnedImages[pins.Name].Image, a.AllowDowngrade)
	}
	return nil
}

// summarizeUpdates adds a pool's updates to the summary. snapshot is the result of simulateBaseUpdates, and
// before has the unchanged daemons.
func (a *Applier) summarizeUpdates(ctx context.Context, summary *plan.Summary, snapshot poolsAndDaemons, before []daemons.Daemon, pool string) error {
	updates, err := planPoolUpdates(ctx, snapshot, a.Desired, pool, a.Pace)
	for _, u := range updates {
		previous, notFound := daemons.FindByName(before, u.daemonKey())
		// frozen is true if this apply pins the pool only temporarily, while it updates the base template.
		frozen := notFound == nil && !previous.IsPinned(u.pool) && u.daemon.IsPinned(u.pool)
		if shared := u.daemon.Subset(u.pool); frozen && !previous.HasPoolSubset(u.pool) && previous.Subset(u.pool).Patch != nil {
			summary.Notes = append(summary.Notes, fmt.Sprintf("pool %s gets its own subset %s of %s, with a copy of the patch of the subset %s. Later edits of the shared subset will not affect the pool.",
				pool, shared.Name, u.daemon.Name, previous.Subset(u.pool).Name))
		}
		switch {
		case u.replacesPods && frozen && u.unpins: // The plan already has one line for all pools that get the new base template.
		case u.replacesPods:
			summary.Add("", stepid.UpdateDaemonInPool.Named(fmt.Sprintf("update %s from %s to %s in pool %s%s", u.daemon.Name, u.fromVersion, u.toVersion, pool, formatChanges(u.settingsChanges))))
		case a.Current.Record.ApplyStartTime != nil && u.isSubsetIncomplete() && u.daemon.HasPoolSubset(u.pool):
			summary.Add("", stepid.FinishRolloutInPool.Named(fmt.Sprintf("finish rollout of %s %s in pool %s", u.daemon.Name, u.toVersion, pool)))
		default:
			continue
		}
		a.hasRollouts = true
	}
	summary.Notes = append(summary.Notes, describeOverwrittenEdits(updates)...)
	return err
}

// updateBaseTemplates sets the daemons' new base templates. Only the control planes and the nodes without a pool get
// them immediately.
func (a *Applier) updateBaseTemplates(ctx context.Context) error {
	pools, err := a.Session.ListPools(ctx)
	if err != nil {
		return err
	}
	now := time.Now()
	for _, r := range a.baseTemplateUpdates {
		d := daemons.NewUnloaded(r.wanted.Namespace, r.wanted.Name)
		if err := d.Refresh(ctx, a.Session.API); err != nil {
			return fmt.Errorf("daemon %s: %w", d.Key(), err)
		}
		err := withSettings(ctx, a.Session, a.settings.Known, settings.ReferencedBy(d.Namespace, r.template(d)), func() error {
			return d.Edit(ctx, a.Session.API, func(d daemons.Daemon) error { return a.setBaseTemplate(d, r, pools, now) })
		})
		if err != nil {
			return fmt.Errorf("daemon %s: %w", d.Key(), err)
		}
	}
	return nil
}

func (a *Applier) setBaseTemplate(d daemons.Daemon, r baseTemplateUpdate, pools []daemons.Pool, now time.Time) error {
	template := r.template(d)
	if daemons.SameTemplate(d.BaseTemplate, template) {
		return nil
	}
	for _, pool := range pools {
		if a.Desired.Record.Pool(pool.Name) == nil || d.IsPinned(pool) {
			continue
		}
		hasOverride := d.Subset(pool).Patch != nil && slices.Contains(a.Desired.Record.PinnedVersions(pool.Name).Daemons, d.Key())
		userPatch := d.HasUserPatch(pool)
		// Freeze pins the pool to its current template, and saves a user-written patch until the pool is unpinned.
		if err := d.Freeze(pool); err != nil {
			return err
		}
		if !hasOverride && !userPatch {
			// Without this, the patch that Freeze wrote would later be mistaken for the user's.
			d.SetLastUpdate(pool, daemons.Update{At: now})
		}
	}
	d.SetBaseTemplate(template)
	d.Spec.Sequence = r.wanted.Spec.Sequence
	return nil
}

// planPoolUpdates returns the updates that bring a pool to its pinned image, or else to the cluster's. It
// skips daemons with a version override.
func planPoolUpdates(ctx context.Context, snapshot poolsAndDaemons, desired *state.Desired, pool string, pace daemons.Pace) ([]*daemonUpdate, error) {
	var img *image.Image
	if pinned := desired.PinnedImages[pool]; pinned != nil {
		img = pinned.Image
	}
	updates, err := snapshot.planUpdates(ctx, pool, UpgradeOptions{Unpin: img == nil, Pace: pace}, img)
	return lists.Filter(updates, func(u *daemonUpdate) bool {
		return !slices.Contains(desired.Record.PinnedVersions(pool).Daemons, u.daemonKey())
	}), err
}

// rollOutPool also waits for rollouts that an earlier run left unfinished, so that a failure in this pool prevents the
// rollout in the next pool.
func (a *Applier) rollOutPool(ctx context.Context, pool clusterfile.Pool) error {
	pins, previous := a.Desired.Record.PinnedVersions(pool.Name), a.Current.Record.Pool(pool.Name)
	// Only what the Clusterfile changes is stored, so that a command which ran meanwhile is not reverted.
	if previous == nil || previous.Image != pool.Image || !pins.Image.HasSameDigest(a.Current.Record.PinnedVersions(pool.Name).Image) {
		err := a.Session.EditRecord(ctx, func(stored *state.Record) {
			if listed := stored.Pool(pool.Name); listed != nil {
				listed.Image = pool.Image
				stored.SetPinnedVersions(pins)
			}
		})
		if err != nil {
			return err
		}
	}
	if !a.hasRollouts {
		return nil
	}
	snapshot, err := a.readPoolsAndDaemons(ctx)
	if _, deleted := session.FindPoolIn(snapshot.pools, pool.Name); err != nil || deleted != nil {
		return err
	}
	updates, err := planPoolUpdates(ctx, snapshot, a.Desired, pool.Name, a.Pace)
	if err != nil {
		return err
	}
	if updates = lists.Filter(updates, (*daemonUpdate).isPending); len(updates) == 0 {
		return nil
	}
	if err := startUpdates(ctx, a.Session, updates); err != nil {
		return err
	}
	return waitForRollout(ctx, a.Session, updates, false)
}

// PinPools sets the daemons of each pinned pool to the versions in its image, before its nodes register.
func PinPools(s *session.Session, desired *state.Desired) *steps.Step {
	var updates []*daemonUpdate
	return &steps.Step{
		Name: stepid.PinPools.Named("pin pools to their images"), Targets: steps.WholeCluster(),
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			if updates = nil; len(desired.PinnedImages) == 0 {
				return true, nil
			}
			snapshot, err := readPoolsAndDaemons(ctx, s)
			if err != nil {
				return false, err
			}
			snapshot.spec, snapshot.appliedSettings = desired.Record.Spec, func() (settings.Set, error) { return render.ImageSettings(desired.Image, desired.Record.Spec) }
			for _, pool := range slices.Sorted(maps.Keys(desired.PinnedImages)) {
				planned, err := planPoolUpdates(ctx, snapshot, desired, pool, daemons.Pace{})
				if err != nil {
					return false, err
				}
				updates = append(updates, lists.Filter(planned, func(u *daemonUpdate) bool { return u.replacesPods })...)
			}
			return len(updates) == 0, nil
		},
		Do: func(ctx context.Context, _ *session.Host) error { return startUpdates(ctx, s, updates) },
	}
}
