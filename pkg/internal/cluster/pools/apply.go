package pools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Applier plans what apply does to the daemons and applications of all pools.
type Applier struct {
	Session *session.Session
	// Current is the state that was last applied.
	Current, Desired *state.Desired
	Pace             daemons.Pace
	// PoolWaves overrides the waves of pools in spec.rollout.
	PoolWaves rolloutpolicy.PoolWaves
	// NoWait leaves the rollouts in the pools to a PoolRollout.
	NoWait bool
	// ForceConflicts also reverts the flags of a rollout that is still in progress.
	ForceConflicts bool
	AllowDowngrade bool

	policy policyChange
	// hasRollouts is true if at least one daemon or application will be updated.
	hasRollouts         bool
	baseTemplateUpdates []baseTemplateUpdate
	settings            *objects.DaemonSettings
	applications        *Applications
	// newDefaultRevisions are the revisions of the cluster's image that are not their application's default yet.
	newDefaultRevisions []*poolapps.Revision
	// pruner is nil until it has found what is retired.
	pruner *Pruner
}

// PlanTemplates plans the update of the daemons' base templates, with every pool frozen: pinned to its
// current template until PlanPools updates it. The stages must run before the image and the settings are
// stored. They do not wait for a rollout, because the user rolls back a failed rollout by applying the previous
// image, and apply rejects that image while the upgrade is unfinished. Call it after PlanValues.
func (a *Applier) PlanTemplates(ctx context.Context, p *steps.Plan) (err error) {
	if a.Pace, err = resolvePace(a.Pace, a.poolWaves()); err != nil {
		return err
	}
	if a.settings, err = objects.ReadDaemonSettings(ctx, a.Session.API, a.Current, a.Desired); err != nil {
		return err
	}
	if err := a.checkController(ctx); err != nil {
		return err
	}
	if err := a.planSettings(ctx, p); err != nil {
		return err
	}
	if err := a.planPolicy(ctx, p); err != nil {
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
	return a.planDefaultRevisions(ctx, p)
}

// checkController rejects an image whose daemon controller is too old for the rollouts. It would ignore the fields pools
// and poolRollout of a subset, and so update the wrong nodes.
func (a *Applier) checkController(ctx context.Context) error {
	if !render.HasControllerWithoutPoolLists(a.Desired.Image) {
		return nil
	}
	if a.poolWaves().Waves != nil {
		return errNoPoolRollouts
	}
	all, err := daemons.List(ctx, a.Session.API)
	if err != nil && !errors.Is(err, daemons.ErrNoController) {
		return err
	}
	isWaiting := func(s apps.SubsetStatus) bool { return s.PoolRollout.IsUnfinished() }
	for _, d := range all {
		if d.HasPoolLists() || slices.ContainsFunc(d.Status.Subsets, isWaiting) {
			return fmt.Errorf("the daemon controller of image %s does not support the lists of pools, or the PoolRollout, that %s uses. Nothing was changed.\n"+
				"rebuild the image with this yurtadm version, or roll back with yurtadm restore and the pre-upgrade backup", a.Desired.Image.Name, d.Key())
		}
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
		return daemons.NewReference(r.wanted.Namespace, r.wanted.Name)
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
		return a.ignoringRolloutWindow(ctx, toWatch, func() error { return a.followDefaultSubsets(ctx, toWatch) })
	})
}

func (a *Applier) followDefaultSubsets(ctx context.Context, all []daemons.Daemon) error {
	var rollouts []daemons.Rollout
	for _, d := range all {
		if err := d.RetryDefaultSubset(ctx, a.Session.API); err != nil {
			return err
		}
		rollouts = append(rollouts, d.SubsetRollout(apps.DefaultSubset))
	}
	_, err := daemons.Follow(ctx, a.Session.API, rollouts, a.Session.Out)
	return err
}

// readPoolsAndDaemons returns the pools and daemons with the desired spec's settings, whether or not they are stored yet.
func (a *Applier) readPoolsAndDaemons(ctx context.Context) (poolsAndDaemons, error) {
	snapshot, err := readPoolsAndDaemons(ctx, a.Session, Scope{})
	err = cmp.Or(snapshot.readApplicationInputs(ctx, a.Desired), err)
	// Applied are the current image's daemon settings. Known adds those of the desired image and the pools' images.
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
			d.AssumePoolListSupport(!render.HasControllerWithoutPoolLists(a.Desired.Image))
			if err := a.setBaseTemplate(*d, *r, snapshot.pools); err != nil {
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

// updateBaseTemplates sets the daemons' new base templates. Only the control planes and the nodes without a pool get
// them immediately.
func (a *Applier) updateBaseTemplates(ctx context.Context) error {
	pools, err := a.Session.ListPools(ctx)
	if err != nil {
		return err
	}
	for _, r := range a.baseTemplateUpdates {
		d := daemons.NewReference(r.wanted.Namespace, r.wanted.Name)
		read := d.Refresh
		if a.needsPoolLists(pools) {
			read = d.AwaitPoolListSupport
		}
		if err := read(ctx, a.Session.API); err != nil {
			return fmt.Errorf("daemon %s: %w", d.Key(), err)
		}
		err := withSettingsCopiesStored(ctx, a.Session, a.settings.Known, settings.ReferencedBy(d.Namespace, r.template(d)), func() error {
			return d.Edit(ctx, a.Session.API, func(d daemons.Daemon) error { return a.setBaseTemplate(d, r, pools) })
		})
		if err != nil {
			return fmt.Errorf("daemon %s: %w", d.Key(), err)
		}
	}
	return nil
}

// needsPoolLists reports whether the daemon controller that this run installs must have taken over before the pools
// are edited.
func (a *Applier) needsPoolLists(pools []daemons.Pool) bool {
	return (a.poolWaves().Waves != nil || len(pools) > daemons.MaxSubsetsWithoutLists) && !render.HasControllerWithoutPoolLists(a.Desired.Image)
}

func (a *Applier) setBaseTemplate(d daemons.Daemon, r baseTemplateUpdate, pools []daemons.Pool) error {
	template := r.template(d)
	if daemons.SameTemplate(d.BaseTemplate, template) {
		return nil
	}
	record := a.Desired.Record
	hasOverride := func(pool daemons.Pool) bool {
		return slices.Contains(record.PinnedVersions(pool.Name).Daemons, d.Key())
	}
	following := lists.Filter(pools, func(pool daemons.Pool) bool { return record.Pool(pool.Name) != nil && !d.IsPinned(pool) })
	for _, alike := range lists.Partition(following, hasOverride) {
		if err := d.EditPools(alike, func(pool daemons.Pool) error {
			keepsPatch := d.HasUserPatch(pool) || (d.Subset(pool).Patch != nil && hasOverride(pool))
			// Freeze pins the pool to its current template, and saves a user-written patch until the pool is unpinned.
			err := d.Freeze(pool)
			if !keepsPatch {
				d.MarkAsUpdated(pool) // Otherwise the patch that Freeze wrote would later be mistaken for the user's.
			}
			return err
		}); err != nil {
			return err
		}
	}
	d.SetBaseTemplate(template)
	d.Spec.Sequence = r.wanted.Spec.Sequence
	return nil
}
