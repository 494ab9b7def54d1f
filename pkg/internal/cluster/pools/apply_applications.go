package pools

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Applications are the per-pool applications of a desired state's images.
type Applications struct {
	desired *state.Desired
	// defaults are the revisions (chart versions) in the cluster's image. all also has those in the pools' images.
	defaults, all []*poolapps.Revision
	// recreatedAfterDeletion names the applications whose object was deleted. Their releases already have the default revision.
	recreatedAfterDeletion []string
}

// LoadApplications renders the applications now, so that an invalid one stops the run before any host is changed.
func LoadApplications(ctx context.Context, desired *state.Desired) (a *Applications, err error) {
	a = &Applications{desired: desired}
	if a.defaults, err = imageRevisions(ctx, desired.Record, desired.Image, desired.Blobs); err != nil {
		return nil, err
	}
	a.all = slices.Clone(a.defaults)
	for _, pinned := range desired.DistinctPinnedImages() {
		revisions, err := imageRevisions(ctx, desired.Record, pinned.Image, pinned.Blobs)
		if err != nil {
			return nil, err
		}
		a.all = append(a.all, revisions...)
	}
	if len(a.all) > 0 && !render.SupportsPoolApplications(desired.Image) {
		return nil, fmt.Errorf("the daemon controller of image %s is too old for the per-pool application %s. Nothing was changed.\n"+
			"build the image FROM an edge image of this yurtadm version", desired.Image.Name, a.all[0].Application)
	}
	return a, nil
}

// Warnings names the pools' values that no application reads. installed are the cluster's applications.
func (a *Applications) Warnings(installed []poolapps.Application) (warnings []string) {
	known := sets.New(lists.Map(a.all, func(r *poolapps.Revision) string { return r.Application })...).Insert(lists.Map(installed, poolapps.Application.GetName)...)
	poolsWith := map[string][]string{}
	for _, pool := range a.desired.Record.Spec.Pools {
		for name := range sets.KeySet(pool.Values).Difference(known) {
			poolsWith[name] = append(poolsWith[name], pool.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(poolsWith)) {
		warnings = append(warnings, fmt.Sprintf("values.%s of the pool %s has no effect: no image has a per-pool application of that name", name, ui.JoinTruncated(poolsWith[name])))
	}
	return warnings
}

// Create returns the step of init that stores the values and creates the applications that are missing. It must come
// before nodes register.
func (a *Applications) Create(s *session.Session) *steps.Step {
	var pools []clusterfile.Pool
	var missing []*poolapps.Revision
	return &steps.Step{
		Name: stepid.CreatePoolApplications.Named("create per-pool applications"), Targets: steps.WholeCluster(),
		Done: func(ctx context.Context, _ *session.Host) (bool, error) {
			pools = lists.Filter(a.desired.Record.Spec.Pools, func(pool clusterfile.Pool) bool { return len(pool.Values) > 0 })
			if len(pools)+len(a.defaults) == 0 || !render.SupportsPoolApplications(a.desired.Image) {
				return true, nil
			}
			stored, err := poolapps.ListValues(ctx, s.API)
			if err != nil {
				return false, err
			}
			existing, err := poolapps.List(ctx, s.API)
			pools = lists.Filter(pools, func(pool clusterfile.Pool) bool { return stored[pool.Name] == nil })
			missing = lists.Filter(a.defaults, func(r *poolapps.Revision) bool {
				return !slices.ContainsFunc(existing, func(e poolapps.Application) bool { return e.Name == r.Application })
			})
			return len(pools)+len(missing) == 0, err
		},
		Do: func(ctx context.Context, _ *session.Host) error {
			if err := storeValuesOf(ctx, s, pools); err != nil {
				return err
			}
			return a.setDefaults(ctx, s, missing, nil)
		},
	}
}

func storeValuesOf(ctx context.Context, s *session.Session, pools []clusterfile.Pool) error {
	for _, pool := range pools {
		if err := poolapps.StoreValues(ctx, s.API, pool.Name, pool.Values); err != nil {
			return err
		}
	}
	return nil
}

// setDefaults sets the applications' default revisions, and first pins the pools in frozen to their current ones.
func (a *Applications) setDefaults(ctx context.Context, s *session.Session, revisions []*poolapps.Revision, frozen []daemons.Pool) error {
	for _, revision := range revisions {
		history.NoteDefaultRevision(ctx, history.ApplicationRevision(revision.Application, revision.Name))
		application := poolapps.New(revision.Application)
		if err := application.EditWithRevisions(ctx, s.API, []*poolapps.Revision{revision}, func(application poolapps.Application) {
			a.setDefault(application, revision, frozen)
		}); err != nil {
			return err
		}
	}
	return nil
}

func (a *Applications) setDefault(application poolapps.Application, revision *poolapps.Revision, frozen []daemons.Pool) {
	if application.Spec.DefaultRevision == revision.Name {
		return
	}
	frozen = lists.Filter(frozen, func(pool daemons.Pool) bool {
		return a.desired.Record.Pool(pool.Name) != nil && (!slices.Contains(a.recreatedAfterDeletion, application.Name) || a.isInPoolImage(pool.Name, application.Name))
	})
	application.EditPools(frozen, func(pool daemons.Pool, settings *apps.ReleaseSettings) {
		effective, _ := application.Spec.EffectiveSettingsOf(pool.Name)
		settings.Revision = effective.Revision
	})
	application.AddRevision(revision)
	application.Spec.DefaultRevision = revision.Name
}

// isInPoolImage reports whether a pool is pinned to an image that has an application. Only then does a later stage
// give the pool a revision. An application that was recreated could only freeze a pool at apps.NoRevision.
func (a *Applications) isInPoolImage(pool, application string) bool {
	pinned := a.desired.PinnedImages[pool]
	return pinned != nil && slices.Contains(render.PoolApplicationNames(a.desired.Record, pinned.Image), application)
}

// PlanValues stores the values that no installed application reads yet, so that a new pool has them from its start. The
// others change in their pool's turn. The stage must run after the addons are updated, and before pools are created.
func (a *Applier) PlanValues(ctx context.Context, p *steps.Plan) (warnings []string, err error) {
	if a.applications, err = LoadApplications(ctx, a.Desired); err != nil {
		return nil, err
	}
	installed, err := poolapps.List(ctx, a.Session.API)
	if err != nil {
		return nil, err
	}
	if !render.SupportsPoolApplications(a.Desired.Image) {
		if len(installed) > 0 {
			return nil, fmt.Errorf("the daemon controller of image %s does not support the per-pool application %s. Nothing was changed.\n"+
				"rebuild the image with this yurtadm version, or roll back with yurtadm restore and the pre-upgrade backup", a.Desired.Image.Name, installed[0].Name)
		}
		return a.applications.Warnings(nil), nil
	}
	if err := a.summarizeDeselected(ctx, p.Summary, installed); err != nil {
		return nil, err
	}
	stored, err := poolapps.ListValues(ctx, a.Session.API)
	if err != nil {
		return nil, err
	}
	pools := lists.Filter(a.Desired.Record.Spec.Pools, func(pool clusterfile.Pool) bool {
		readsChangedValues := func(application poolapps.Application) bool {
			return application.IsInstalled(pool.Name) && !bytes.Equal(stored[pool.Name][application.Name], pool.Values[application.Name])
		}
		isEqual := maps.EqualFunc(stored[pool.Name], pool.Values, func(a, b json.RawMessage) bool { return bytes.Equal(a, b) })
		return !isEqual && !slices.ContainsFunc(installed, readsChangedValues)
	})
	if len(pools) > 0 {
		name := stepid.StorePoolValues.Named("store the values of " + describePools(lists.Map(pools, func(pool clusterfile.Pool) daemons.Pool { return daemons.Pool{Name: pool.Name} })))
		p.Summary.Add("", name)
		p.AddStage(name, func(ctx context.Context) error { return storeValuesOf(ctx, a.Session, pools) })
	}
	return a.applications.Warnings(installed), nil
}

// summarizeDeselected adds the applications that new labels take out of a pool. That happens without waves.
func (a *Applier) summarizeDeselected(ctx context.Context, summary *plan.Summary, installed []poolapps.Application) error {
	if len(installed) == 0 {
		return nil
	}
	pools, err := a.Session.ListPools(ctx)
	if kube.IsNotFoundOrNoMatch(err) {
		return nil
	}
	for _, pool := range pools {
		previous, wanted := cmp.Or(a.Current.Record.Pool(pool.Name), &clusterfile.Pool{}), a.Desired.Record.Pool(pool.Name)
		if wanted == nil {
			continue
		}
		relabelled := daemons.Pool{Name: pool.Name, Labels: render.MergeLabels(pool.Labels, previous.Labels, wanted.Labels)}
		for _, application := range installed {
			if application.IsInstalled(pool.Name) && application.RevisionOf(pool) != apps.NoRevision && application.RevisionOf(relabelled) == apps.NoRevision {
				addUninstall(summary, application.Name, pool.Name)
			}
		}
	}
	return err
}

func addUninstall(summary *plan.Summary, application, pool string) {
	summary.Changes = append(summary.Changes, plan.Change{
		Pool: pool, ID: stepid.UninstallPoolApplication, Destructive: true,
		Action: fmt.Sprintf("uninstall application %s from pool %s, and keep its volumes", application, pool),
	})
}

// forgetOverrides removes the version overrides of the deleted application or daemon with that key from a record, and
// returns their pools. They would keep apply from managing it in those pools again.
func forgetOverrides(record *state.Record, key string) (pools []string) {
	for _, pins := range lists.Filter(record.PinnedPools, func(pins state.PinnedVersions) bool { return slices.Contains(pins.Daemons, key) }) {
		pins.Daemons, pools = lists.Filter(pins.Daemons, func(other string) bool { return other != key }), append(pools, pins.Name)
		record.SetPinnedVersions(pins)
	}
	return pools
}

// planDefaultRevisions plans the new default revisions, with every pool frozen: pinned to its current revision until
// PlanPools updates it. It also repairs charts that were deleted.
func (a *Applier) planDefaultRevisions(ctx context.Context, p *steps.Plan) error {
	installed, err := poolapps.List(ctx, a.Session.API)
	if err != nil {
		return err
	}
	var lost []*poolapps.Revision
	for _, revision := range a.applications.all {
		application, notFound := poolapps.FindByName(installed, revision.Application)
		if notFound != nil {
			a.planRecreation(p, revision.Application)
		}
		if slices.Contains(a.applications.defaults, revision) && (notFound != nil || application.Spec.DefaultRevision != revision.Name) {
			a.newDefaultRevisions = append(a.newDefaultRevisions, revision)
			p.Summary.Add("", stepid.UpdatePoolApplication.Named(fmt.Sprintf("update application %s to %s, pool by pool", revision.Application, revision.Version)))
		} else if notFound == nil && slices.ContainsFunc(application.Spec.Revisions, func(r apps.ApplicationRevision) bool { return r.Name == revision.Name }) {
			if _, err := poolapps.ReadChart(ctx, a.Session.API, revision.Application, revision.Name); apierrors.IsNotFound(err) {
				lost = append(lost, revision)
				p.Summary.Add("", stepid.CreateMissingObject.Named(fmt.Sprintf("drift: create the missing chart of application %s %s", revision.Application, revision.Version)))
			} else if err != nil {
				return err
			}
		}
	}
	if len(a.newDefaultRevisions)+len(lost) == 0 {
		return nil
	}
	a.hasRollouts = a.hasRollouts || len(a.newDefaultRevisions) > 0
	p.AddStage(stepid.UpdatePoolApplication.Named("store the charts of per-pool applications"), func(ctx context.Context) error {
		for _, revision := range lost {
			if err := revision.Store(ctx, a.Session.API); err != nil {
				return err
			}
		}
		pools, err := a.Session.ListPools(ctx)
		if err != nil {
			return err
		}
		return a.applications.setDefaults(ctx, a.Session, a.newDefaultRevisions, pools)
	})
	return nil
}

// planRecreation prepares for creating an application that does not exist, and may have been deleted.
func (a *Applier) planRecreation(p *steps.Plan, application string) {
	if a.Desired.Record.Image.HasSameDigest(&a.Current.Record.Image) && slices.Contains(render.PoolApplicationNames(a.Current.Record, a.Current.Image), application) {
		a.applications.recreatedAfterDeletion = append(a.applications.recreatedAfterDeletion, application)
	}
	key := poolapps.New(application).Key()
	if pools := forgetOverrides(a.Desired.Record, key); len(pools) > 0 {
		p.Summary.Notes = append(p.Summary.Notes, fmt.Sprintf("the PoolApplication %s was deleted, so its version overrides are lost in: %s", application, ui.JoinTruncated(pools)))
		p.AddStage(stepid.UpdatePoolApplication.Named("remove lost version overrides"), func(ctx context.Context) error {
			return a.Session.EditRecord(ctx, func(stored *state.Record) { forgetOverrides(stored, key) })
		})
	}
}

// simulateDefaultRevisions gives snapshot copies of the applications as they will be after planDefaultRevisions' stage.
func (a *Applier) simulateDefaultRevisions(snapshot *poolsAndDaemons) {
	snapshot.applications = lists.Map(snapshot.applications, poolapps.Application.Copy)
	for _, revision := range a.newDefaultRevisions {
		application, err := poolapps.FindByName(snapshot.applications, revision.Application)
		if err != nil {
			application = poolapps.New(revision.Application)
			snapshot.applications = append(snapshot.applications, application)
		}
		a.applications.setDefault(application, revision, snapshot.pools)
	}
}

// readApplicationInputs adds what planPoolUpdates needs: the applications of the pools' images, and the stored values.
func (snapshot *poolsAndDaemons) readApplicationInputs(ctx context.Context, desired *state.Desired) (err error) {
	for _, pinned := range desired.DistinctPinnedImages() {
		if err := snapshot.addImage(ctx, desired.Record, pinned.Image, pinned.Blobs); err != nil {
			return err
		}
	}
	if len(snapshot.applications) > 0 {
		snapshot.values, err = poolapps.ListValues(ctx, snapshot.session.API)
	}
	return err
}
