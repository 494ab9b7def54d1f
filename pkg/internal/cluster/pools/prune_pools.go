package pools

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/retired"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

// A removal is a rollout to the version "none", so it has the budgets, waves, windows and pauses of any other.

// makesUpdateObsolete reports whether apply must leave out an update of a retired daemon or application: because it is about to
// be removed, or because the update would start it again in a pool where an interrupted removal has stopped it.
func (r *Pruner) makesUpdateObsolete(u *poolUpdate) bool {
	return r != nil && r.planned.Has(u.key()) && (r.Prune || u.fromVersion == apps.NoRevision)
}

// planStops returns the plans of the pools in which a retired daemon or application has not stopped yet.
func (r *Pruner) planStops(ctx context.Context, snapshot poolsAndDaemons, found *retired.Result) ([]poolPlan, error) {
	order := map[string]int{}
	for i, pool := range r.Desired.Record.Spec.Pools {
		order[pool.Name] = i - len(r.Desired.Record.Spec.Pools) // The pools outside the spec come last.
	}
	pools := slices.Clone(snapshot.pools)
	slices.SortStableFunc(pools, func(a, b daemons.Pool) int { return cmp.Compare(order[a.Name], order[b.Name]) })

	var updates []*poolUpdate
	for _, d := range lists.Filter(snapshot.clusterDaemons, func(d daemons.Daemon) bool { return found.Has(d.Key()) && d.Spec.Template != nil }) {
		for _, class := range lists.Partition(pools, d.ClassOf) {
			c := &classChange{edit: func(d daemons.Daemon, pool daemons.Pool) ([]string, error) {
				if current, err := d.Template(pool); err == nil && render.RunsNowhere(current) {
					return nil, nil
				}
				return UpgradeOptions{Pace: r.Pace}.editSubset(d, pool, withoutNodes(d.BaseTemplate), nil)
			}}
			if err := c.simulate(ctx, snapshot, d, class[0]); err != nil {
				return nil, fmt.Errorf("daemon %s: %w", d.Key(), err)
			}
			updates = append(updates, lists.Map(class, func(pool daemons.Pool) *poolUpdate { return &poolUpdate{pool: pool, daemon: d, classChange: c} })...)
		}
	}
	for _, application := range lists.Filter(snapshot.applications, func(a poolapps.Application) bool { return found.Has(a.Key()) }) {
		for _, pool := range lists.Filter(pools, application.Covers) {
			updates = append(updates, newReleaseUpdate(application, pool, &releaseChange{edit: uninstall}))
		}
	}
	updates = lists.Filter(updates, func(u *poolUpdate) bool { return u.replacesPods || u.isOwnSubsetIncomplete() })
	if err := keepRunningPoolRollouts(ctx, snapshot, updates); err != nil {
		return nil, err
	}
	nodesIn, err := r.Session.NodesByPool(ctx)
	rolling := updates // Each has a rollout to wait for.
	return lists.Filter(newPoolPlans(pools, updates, rolling, nodesIn), poolPlan.isRolling), err
}

func uninstall(settings *apps.ReleaseSettings) { settings.Revision = apps.NoRevision }

// withoutNodes returns a copy of a template that selects no node.
func withoutNodes(template *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	template = template.DeepCopy()
	selector := map[string]string{render.NoNodeLabel: "true"}
	maps.Copy(selector, template.Spec.NodeSelector)
	template.Spec.NodeSelector = selector
	return template
}

// withoutStartedUpdates leaves out the updates that have been written, and that need no command in order to continue.
func withoutStartedUpdates(plans []poolPlan) []poolPlan {
	return lists.Filter(lists.Map(plans, func(p poolPlan) poolPlan {
		p.updates = lists.Filter(p.updates, func(u *poolUpdate) bool { return u.replacesPods || u.poolRollout != u.currentPoolRollout() })
		p.updatesWithRollout = p.updates
		return p
	}), poolPlan.isRolling)
}

func (r *Pruner) stopInPools(ctx context.Context) error {
	found, err := r.find(ctx, retired.Options{SkipNamespaces: true})
	if err != nil {
		return err
	}
	found = found.Intersect(r.planned)
	for _, d := range found.Daemons {
		if err := d.Edit(ctx, r.Session.API, removeExcludedPods); err != nil {
			return fmt.Errorf("daemon %s: %w", d.Key(), err)
		}
		if err := d.AwaitObserved(ctx, r.Session.API); err != nil {
			return err
		}
	}
	snapshot, err := readPoolsAndDaemons(ctx, r.Session, Scope{})
	if err != nil {
		return err
	}
	plans, err := r.planStops(ctx, snapshot, found)
	if err != nil {
		return err
	}
	if r.NoWait {
		plans = withoutStartedUpdates(plans)
	}
	if len(plans) == 0 {
		return nil
	}
	r.policy.to.addTo(updatesOf(plans), r.Pace) // policy.to is the desired spec's rollout policy.
	run := poolUpdater{
		session: r.Session, waves: r.poolWaves().Spec(), noWait: r.NoWait,
		supportsLists: !render.HasControllerWithoutPoolLists(r.Desired.Image), recordVersions: func(*state.Record, poolPlan) {},
	}
	if run.waves != nil {
		run.waves.Removal = true
	}
	return run.run(ctx, plans)
}

// removeExcludedPods makes a daemon stop its pod on each node that its new template does not select.
func removeExcludedPods(d daemons.Daemon) error {
	d.Spec.Strategy.OnExcluded = apps.ExclusionRemove
	for _, subset := range d.Spec.Subsets {
		if subset.Strategy != nil {
			subset.Strategy.OnExcluded = ""
		}
	}
	return nil
}

// deleteDaemon first stops the pods outside the pools. An offline node stops its pod when it reconnects.
func (r *Pruner) deleteDaemon(ctx context.Context, d daemons.Daemon) error {
	api := r.Session.API
	// Deleting a daemon that has adopted a DaemonSet returns its nodes to that one, within the budget.
	if d.Spec.Template != nil && d.DeletionTimestamp == nil {
		subsets := []string{apps.DefaultSubset}
		err := d.Edit(ctx, api, func(d daemons.Daemon) error {
			*d.BaseTemplate = *withoutNodes(d.BaseTemplate) // It is spec.template.
			for i := range d.Spec.Subsets {
				subset := &d.Spec.Subsets[i]
				if template, invalid := d.TemplateOf(*subset); invalid != nil || !render.RunsNowhere(template) {
					subset.Patch = nil
				} else if len(subset.NamedPools()) > 0 { // They are in its field pool or pools.
					continue
				}
				if len(subset.Pools) == 0 && !slices.Contains(subsets, subset.Name) {
					subsets = append(subsets, subset.Name)
				}
			}
			return removeExcludedPods(d)
		})
		if err == nil {
			err = d.RetryDefaultSubset(ctx, api)
		}
		if err != nil {
			return fmt.Errorf("daemon %s: %w", d.Key(), err)
		}
		if err := r.ignoringRolloutWindow(ctx, []daemons.Daemon{d}, func() error {
			_, err := daemons.Follow(ctx, api, lists.Map(subsets, d.SubsetRollout), r.Session.Out)
			return err
		}); err != nil {
			return err
		}
	}
	line := "Removed the daemon " + d.Key() + "."
	if err := d.Refresh(ctx, api); err == nil && d.Status.Offline > 0 {
		line += " Offline nodes stop its pod when they reconnect."
	}
	if err := objects.DeleteAndWait(ctx, api, d.DeepCopy(), "the daemon "+d.Key()); err != nil {
		return err
	}
	// The copies of its ConfigMaps and Secrets are kept as long as a revision refers to them.
	if err := await.Until(ctx, "the deletion of the revisions of "+d.Key(), time.Minute, func(ctx context.Context) error {
		var revisions appsv1.ControllerRevisionList
		err := api.List(ctx, &revisions, client.InNamespace(d.Namespace), client.MatchingLabelsSelector{Selector: d.HistorySelector()})
		if err == nil && len(revisions.Items) > 0 {
			return errors.New("the garbage collector has not deleted them")
		}
		return err
	}); err != nil {
		return err
	}
	r.Session.Out.Print(line)
	return r.Session.EditRecord(ctx, func(stored *state.Record) { forgetOverrides(stored, d.Key()) })
}

// deleteApplication first uninstalls it from the pools that a PoolRollout has skipped as offline, and from those created
// since. That needs no node. Deleting a PoolApplication would uninstall nothing.
func (r *Pruner) deleteApplication(ctx context.Context, application poolapps.Application) error {
	api := r.Session.API
	if err := application.Edit(ctx, api, func(application poolapps.Application) {
		application.Spec.DefaultRevision = ""
		for i := range application.Spec.Groups {
			application.Spec.Groups[i].Revision, application.Spec.Groups[i].PoolRollout = apps.NoRevision, ""
		}
	}); err != nil {
		return err
	}
	if err := await.Until(ctx, "the application "+application.Name+" to be uninstalled", 5*time.Minute, func(ctx context.Context) error {
		if err := application.ReadReleases(ctx, api); err != nil {
			return err
		}
		for pool, release := range application.Releases {
			if installed := release.Installed; installed.Revision != apps.NoRevision || installed.EndedAt == nil || installed.Error != "" {
				return fmt.Errorf("in pool %s, it is %s: %s", pool, release.Phase, release.Message)
			}
		}
		return nil
	}); err != nil {
		return err
	}
	// The pools have kept their values of the application until now.
	stored, err := poolapps.ListValues(ctx, api)
	if err != nil {
		return err
	}
	if err := storeValuesOf(ctx, r.Session, lists.Filter(r.Desired.Record.Spec.Pools, func(pool clusterfile.Pool) bool {
		return !bytes.Equal(stored[pool.Name][application.Name], pool.Values[application.Name])
	})); err != nil {
		return err
	}
	if err := application.DeleteCharts(ctx, api); err != nil {
		return err
	}
	if err := objects.DeleteAndWait(ctx, api, application.DeepCopy(), "the application "+application.Name); err != nil {
		return err
	}
	r.Session.Out.Print("Removed the per-pool application " + application.Name + ".")
	return r.Session.EditRecord(ctx, func(stored *state.Record) { forgetOverrides(stored, application.Key()) })
}
