package pools

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/retired"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// afterRollouts is what a plan says a deletion needs if apply --no-wait has to skip it.
const afterRollouts = "another apply --prune after the rollouts"

// Pruner plans the removal of what no image in use has any more.
type Pruner struct {
	*Applier
	// Prune is false if the plan only lists the removals. NamedForPruning are objects to remove that would otherwise be kept.
	Prune           bool
	NamedForPruning []retired.Name
	// Stored are the OCI descriptors of the cluster images in the image store.
	Stored []v1.Descriptor

	catalog *retired.Catalog
	// planned is what the user confirms. The stages search again, and remove only what both searches have found.
	planned *retired.Result
}

// PlanInventory finds what is retired, and plans the update of the inventory, the cluster's list of what each image has
// installed. Call it before any stage that creates the images' objects is planned.
func (r *Pruner) PlanInventory(ctx context.Context, p *steps.Plan) (err error) {
	if r.catalog, err = retired.Load(ctx, r.Session.API, retired.Sources{Desired: r.Desired, Current: r.Current, Stored: r.Stored}); err != nil {
		return err
	}
	if r.planned, err = r.find(ctx, retired.Options{BeforeRollouts: r.changesImages()}); err != nil {
		return err
	}
	r.pruner = r
	p.AddStage(stepid.UpdateInventory.Named("update inventory"), func(ctx context.Context) error {
		if p.Summary.IsNoOp() && r.planned.IsEmpty() {
			return nil
		}
		return r.catalog.Save(ctx, r.Session.API)
	})
	return nil
}

// changesImages is also true if an earlier apply has not succeeded, which ApplyStartTime shows.
func (r *Pruner) changesImages() bool {
	from, to := r.Current.Record, r.Desired.Record
	return r.Current.Image.Root.Digest != r.Desired.Image.Root.Digest || from.ApplyStartTime != nil ||
		slices.ContainsFunc(to.Spec.Pools, func(pool clusterfile.Pool) bool {
			return !from.PinnedVersions(pool.Name).Image.HasSameDigest(to.PinnedVersions(pool.Name).Image)
		})
}

func (r *Pruner) find(ctx context.Context, options retired.Options) (*retired.Result, error) {
	pools, err := r.Session.ListPools(ctx)
	if err != nil {
		return nil, err
	}
	options.NamedForPruning = r.NamedForPruning
	return r.catalog.Find(ctx, r.Session.API, pools, options)
}

// PlanRemovals must come last, so that whatever replaces a retired part is running by then.
func (r *Pruner) PlanRemovals(ctx context.Context, p *steps.Plan) error {
	var stopping []poolPlan
	if len(r.planned.Daemons)+len(r.planned.PoolApplications) > 0 {
		snapshot, err := readPoolsAndDaemons(ctx, r.Session, Scope{})
		if err != nil {
			return err
		}
		if stopping, err = r.planStops(ctx, snapshot, r.planned); err != nil {
			return err
		}
	}
	var needs string
	switch {
	case !r.Prune:
		needs = "--prune"
	case r.NoWait && !r.planned.IsEmpty():
		unfinished, err := r.listUnfinished(ctx)
		if err != nil {
			return err
		}
		if r.hasRollouts || len(stopping)+len(unfinished) > 0 {
			needs = afterRollouts
		}
	}
	summarizeRemovals(p.Summary, r.planned, needs)
	summarizeKept(p.Summary, r.planned, r.NamedForPruning)
	if needs == afterRollouts {
		for _, ofComponent := range lists.Partition(updatesOf(withoutStartedUpdates(stopping)), (*poolUpdate).key) {
			const noHost = ""
			p.Summary.AddDestructive(noHost, stepid.StopRetired.Named(fmt.Sprintf("stop %s in %s", ofComponent[0].name(), describePools(poolsOf(ofComponent)))))
		}
	}
	if r.Prune && len(stopping) > 0 {
		p.AddStage(stepid.StopRetired.Named("stop retired daemons and applications in the pools"), r.stopInPools)
	}
	if needs == "" && !r.planned.IsEmpty() {
		p.AddStage(stepid.DeleteRetired.Named("delete what no image has"), r.deleteRetired)
	}
	p.AddStage(stepid.UpdateInventory.Named("compact inventory"), func(ctx context.Context) error {
		return r.catalog.Compact(ctx, r.Session.API, r.planned)
	})
	return nil
}

func summarizeRemovals(summary *plan.Summary, found *retired.Result, needs string) {
	add := func(id stepid.ID, format string, args ...any) {
		summary.Changes = append(summary.Changes, plan.Change{ID: id, Action: fmt.Sprintf(format, args...), Needs: needs, Destructive: needs == ""})
	}
	for _, application := range found.PoolApplications {
		add(stepid.RemovePoolApplication, "remove per-pool application %s, which no image has, pool by pool, and keep its volumes", application.Name)
	}
	for _, d := range found.Daemons {
		add(stepid.RemoveDaemon, "remove daemon %s, which no image has, pool by pool", d.Key())
	}
	for _, application := range found.Applications {
		text := ""
		if own := lists.Filter(found.Objects, func(o retired.Object) bool { return found.IsPartOfApplication(o) && o.Application == application.Name }); len(own) > 0 {
			text = ": delete " + ui.JoinTruncated(lists.Map(own, func(o retired.Object) string { return o.ID().String() }))
		}
		add(stepid.RemoveApplication, "remove application %s, which no image launches, and keep its volumes%s", application.Name, text)
	}
	var empty []string
	for _, object := range found.Objects {
		switch {
		case found.IsPartOfApplication(object):
		case object.IsNamedForPruning && object.IsNamespace():
			add(stepid.DeleteObject, "delete %s and everything in it, as --prune-object asks", object.ID())
		case object.IsNamedForPruning:
			add(stepid.DeleteObject, "delete %s and its data, as --prune-object asks", object.ID())
		case object.IsNamespace():
			empty = append(empty, object.GetName())
		default:
			add(stepid.DeleteObject, "delete %s, which no image has", object.ID())
		}
	}
	if len(empty) > 0 {
		add(stepid.DeleteObject, "delete %s in which nothing remains: %s", ui.Count(len(empty), "namespace"), ui.JoinTruncated(empty))
	}
}

func summarizeKept(summary *plan.Summary, found *retired.Result, named []retired.Name) {
	for _, same := range lists.Partition(found.Kept, func(k retired.Kept) string { return k.Reason }) {
		note := fmt.Sprintf("kept although no image has it, because %s: %s.", same[0].Reason, ui.JoinTruncated(lists.Map(same, func(k retired.Kept) string { return k.What })))
		if same[0].CanBeNamedForPruning {
			note += " To delete it, add --prune --prune-object " + same[0].What
		}
		summary.Notes = append(summary.Notes, note)
	}
	// This is no error, so that the same command can be repeated.
	for _, name := range found.Unmatched(named) {
		summary.Notes = append(summary.Notes, fmt.Sprintf("--prune-object %s has no effect: that object does not exist, is in use, or did not come from an image.", name))
	}
}

// listUnfinished names the images' daemons and applications that an online node has yet to be updated to.
func (r *Pruner) listUnfinished(ctx context.Context) (names []string, err error) {
	snapshot, err := readPoolsAndDaemons(ctx, r.Session, Scope{})
	if err != nil && !errors.Is(err, daemons.ErrNoController) {
		return nil, err
	}
	for _, d := range lists.Filter(snapshot.clusterDaemons, func(d daemons.Daemon) bool { return r.catalog.HasComponent(d.Key()) }) {
		if slices.ContainsFunc(d.Status.Subsets, func(s apps.SubsetStatus) bool {
			return s.Updated+s.OfflineBehind < s.Desired || s.PoolRollout.RolledBack
		}) {
			names = append(names, d.Name)
		}
	}
	for _, application := range snapshot.applications {
		for _, release := range application.Releases {
			if r.catalog.HasComponent(application.Key()) && !release.Offline && release.HasNodes && !release.Phase.Complete() &&
				(release.TargetRevision != release.StableRevision || release.PoolRollout.RolledBack) {
				names = append(names, application.Name)
				break
			}
		}
	}
	return names, nil
}

func (r *Pruner) deleteRetired(ctx context.Context) error {
	s := r.Session
	defer s.Out.StartTask(ui.ClusterTarget, stepid.DeleteRetired.Named("delete what no image has")).End()
	found, err := r.find(ctx, retired.Options{})
	if err != nil {
		return err
	}
	found = found.Intersect(r.planned)
	for _, application := range found.PoolApplications {
		if err := r.deleteApplication(ctx, application); err != nil {
			return err
		}
	}
	for _, d := range found.Daemons {
		if err := r.deleteDaemon(ctx, d); err != nil {
			return err
		}
	}
	if len(found.Daemons)+len(found.PoolApplications) > 0 {
		if err := errors.Join(pruneSettings(ctx, s), prunePoolRollouts(ctx, s.API)); err != nil {
			return err
		}
	}
	if len(found.Objects)+len(found.Applications) == 0 {
		return nil
	}
	if unfinished, err := r.listUnfinished(ctx); err != nil {
		return err
	} else if len(unfinished) > 0 {
		return &failure.UnfinishedError{List: failure.List{Headline: fmt.Sprintf("The objects that no image has were not deleted, because the previous version of %s still runs and may need them.\n"+
			"Finish that rollout, and run the same command again. See yurtadm rollout status.", ui.JoinTruncated(unfinished))}}
	}
	// The removal of the pods may have taken hours.
	if found, err = r.find(ctx, retired.Options{}); err != nil {
		return err
	}
	return objects.DeleteRetired(ctx, s, found.Intersect(r.planned))
}
