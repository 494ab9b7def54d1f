package pools

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// component is what daemons and per-pool applications have in common.
type component interface {
	Key() string
	GetName() string
	SubsetStatus(daemons.Pool) *apps.SubsetStatus
	LastUpdate(daemons.Pool) daemons.Update
	WasUpdatedByYurtadm(daemons.Pool) bool
	IsPinned(daemons.Pool) bool
	PoolRolloutOf(daemons.Pool) string
}

func componentsOf(all []daemons.Daemon, applications []poolapps.Application) []component {
	return slices.Concat(
		lists.Map(all, func(d daemons.Daemon) component { return d }),
		lists.Map(applications, func(a poolapps.Application) component { return a }),
	)
}

// poolUpdate is what an upgrade does to one daemon, or one application, in one pool.
type poolUpdate struct {
	pool        daemons.Pool
	daemon      daemons.Daemon
	application poolapps.Application
	// poolRollout names the PoolRollout that the pool's rollout must wait for, if any.
	poolRollout string
	// policy, if set, is written together with the update.
	policy *rolloutpolicy.PoolPolicy
	*classChange
}

// classChange is the part of an update that is the same for all pools of a class: pools that share a daemon's subset
// settings, so that an edit has the same result for each. It is planned only once for them.
// Each update of an application has its own.
type classChange struct {
	// release is set for an application, in place of isNew, edit, newTemplate and imageSettings.
	release *releaseChange
	// isNew is true if the daemon is in the image, but not yet in the cluster.
	isNew bool
	// edit makes the update in the daemon's spec. It returns the user's edits that it overwrites.
	edit func(daemons.Daemon, daemons.Pool) (dropped []string, err error)

	fromVersion, toVersion string
	// replacesPods is true if the pool's pods will be replaced.
	replacesPods bool
	// unpins is true if the pool will follow the daemon's base template again.
	unpins           bool
	isUndo           bool
	overwrittenEdits []string

	// newTemplate is the pool's template after the edit. oldTemplate is the one before, or nil if no node runs one.
	oldTemplate, newTemplate *corev1.PodTemplateSpec
	// imageSettings has the content of the settings copies that the update needs, and settingsChanges describes how they changed.
	imageSettings   settings.Set
	settingsChanges []string
}

func (u *poolUpdate) isApplication() bool { return u.application.PoolApplication != nil }

func (u *poolUpdate) isDaemon() bool { return !u.isApplication() }

func (u *poolUpdate) component() component {
	if u.isApplication() {
		return u.application
	}
	return u.daemon
}

func (u *poolUpdate) key() string { return u.component().Key() }

func (u *poolUpdate) name() string { return u.component().GetName() }

// status is the pool's status from before the update, or nil.
func (u *poolUpdate) status() *apps.SubsetStatus { return u.component().SubsetStatus(u.pool) }

// currentPoolRollout names the PoolRollout that the pool is part of before the update, if any.
func (u *poolUpdate) currentPoolRollout() string { return u.component().PoolRolloutOf(u.pool) }

func (u *poolUpdate) sequencePosition() int32 {
	if sequence := u.daemon.Spec.Sequence; sequence != nil {
		return sequence.Position
	}
	return 0
}

// poolsAndDaemons is the cluster's pools, daemons and applications, read once for planning any number of pools.
type poolsAndDaemons struct {
	session        *session.Session
	pools          []daemons.Pool
	clusterDaemons []daemons.Daemon
	// applications include those that only an image has. values are the pools' stored ones, and only apply reads them.
	applications     []poolapps.Application
	values           map[string]poolapps.Values
	revisionsByImage map[*image.Image][]*poolapps.Revision
	// spec provides the settings for an image's daemons. It is nil if there is no cluster record.
	spec *clusterfile.Cluster
	// appliedSettings returns the settings of the cluster's image.
	appliedSettings func() (settings.Set, error)
	// knownSettings has settings that the cluster may not have stored yet.
	knownSettings settings.Set
	// These caches avoid decoding and reading the same objects for each pool.
	resourcesByImage map[*image.Image]render.DaemonResources
	settingsContents map[settings.Ref]*settings.Content
	adoptedOriginals map[string][]settings.Ref
	newDaemons       map[string]daemons.Daemon
	// changes has nil for a class of pools whose daemon is left alone.
	changes map[changeKey]*classChange
}

type changeKey struct {
	class daemons.PoolClass
	img   *image.Image
}

func newPoolsAndDaemons(s *session.Session) poolsAndDaemons {
	return poolsAndDaemons{
		session: s, resourcesByImage: map[*image.Image]render.DaemonResources{},
		settingsContents: map[settings.Ref]*settings.Content{}, adoptedOriginals: map[string][]settings.Ref{},
		newDaemons: map[string]daemons.Daemon{}, changes: map[changeKey]*classChange{}, revisionsByImage: map[*image.Image][]*poolapps.Revision{},
	}
}

// readPoolsAndDaemons reads the statuses of listed pools only for the daemons of the scope.
func readPoolsAndDaemons(ctx context.Context, s *session.Session, scope Scope) (snapshot poolsAndDaemons, err error) {
	snapshot = newPoolsAndDaemons(s)
	if stored := s.StoredRecord; stored != nil {
		snapshot.spec = stored.Spec
		snapshot.appliedSettings = sync.OnceValues(func() (settings.Set, error) {
			img, err := loadClusterImage(ctx, s)
			if err != nil {
				return nil, err
			}
			return render.ImageSettings(img, stored.Spec)
		})
	}
	var reads errgroup.Group
	reads.Go(func() (err error) {
		snapshot.pools, err = s.ListPools(ctx)
		return err
	})
	reads.Go(func() (err error) {
		snapshot.applications, err = listApplications(ctx, s, scope)
		return err
	})
	all, listErr := daemons.List(ctx, s.API)
	for i := range all {
		if d := &all[i]; scope.IsEmpty() || d.Name == path.Base(scope.Daemon) {
			reads.Go(func() error { return d.ReadPoolStatuses(ctx, s.API) })
		}
	}
	err = cmp.Or(reads.Wait(), listErr)
	snapshot.clusterDaemons = all
	return snapshot, err
}

// planUpdates returns an update for each daemon and application that the upgrade selects. It changes nothing. All calls
// for one snapshot and image must have the same options.
func (snapshot poolsAndDaemons) planUpdates(ctx context.Context, pool daemons.Pool, opts UpgradeOptions, img *image.Image) ([]*poolUpdate, error) {
	ofApplications, err := snapshot.planApplications(pool, opts, img)
	if err != nil || opts.Application != "" {
		return ofApplications, err
	}
	candidates, err := snapshot.selectDaemons(opts.Daemon, img)
	if err != nil {
		return nil, err
	}
	var updates []*poolUpdate
	for _, candidate := range candidates {
		u := &poolUpdate{pool: pool, daemon: snapshot.inCluster(candidate)}
		key := changeKey{u.daemon.ClassOf(pool), img}
		if _, planned := snapshot.changes[key]; !planned {
			if snapshot.changes[key], err = snapshot.planChange(ctx, u.daemon, pool, opts, img, candidate); err != nil {
				return nil, err
			}
		}
		if u.classChange = snapshot.changes[key]; u.classChange != nil {
			updates = append(updates, u)
		}
	}
	return append(updates, ofApplications...), nil
}

// inCluster returns the cluster's daemon of the same name, or the one that would be created.
func (snapshot poolsAndDaemons) inCluster(candidate daemons.Daemon) daemons.Daemon {
	if d := lists.Find(snapshot.clusterDaemons, func(d *daemons.Daemon) bool { return d.Key() == candidate.Key() }); d != nil {
		return *d
	}
	if _, built := snapshot.newDaemons[candidate.Key()]; !built {
		snapshot.newDaemons[candidate.Key()] = newDisabledDaemon(candidate)
		if policy := policyOf(snapshot.spec); !policy.isZero() {
			snapshot.newDaemons[candidate.Key()].SetPolicy(policy.cluster)
		}
	}
	return snapshot.newDaemons[candidate.Key()]
}

// planChange returns nil if the upgrade leaves the daemon alone in this pool. shipped is the image's daemon, if there
// is an image.
func (snapshot poolsAndDaemons) planChange(ctx context.Context, d daemons.Daemon, pool daemons.Pool, opts UpgradeOptions, img *image.Image, shipped daemons.Daemon) (_ *classChange, err error) {
	c := &classChange{imageSettings: snapshot.resourcesByImage[img].Settings}
	_, c.isNew = snapshot.newDaemons[d.Key()]
	var want *corev1.PodTemplateSpec
	if img != nil {
		want = shipped.BaseTemplate
	}
	current, _ := d.Template(pool) // The upgrade may be meant to repair an invalid patch.
	// Note which ConfigMaps and Secrets the daemon still reads by their original names.
	if _, err := d.AdoptSettings(ctx, snapshot.session.API, referencedSettings(d, current), c.imageSettings, snapshot.appliedSettings); err != nil {
		return nil, err
	}
	// A user-written patch is not a pin. It changes only if --daemon selects its daemon, or for a new version.
	sameVersion := want != nil && d.BaseTemplate != nil && daemons.SameTemplate(d.BaseTemplate, d.KeepAdoptedSettings(want, d.BaseTemplate, nil))
	if d.HasUserPatch(pool) && opts.Daemon == "" && (opts.Unpin || sameVersion) {
		return nil, nil
	}
	if want, err = snapshot.keepAdoptedSettings(ctx, d, want, current); err != nil {
		return nil, err
	}
	// A pool has a saved patch if apply froze it (pinned it temporarily) while it had a user-written patch.
	switch {
	case opts.Daemon != "" || !d.HasPatchSavedByFreeze(pool): // The options apply unchanged.
	case sameVersion: // Unpinning gives the same version, and restores the user's patch.
		want, opts.Unpin = nil, true
	case d.IsFrozenAt(pool, want): // The pool already runs that template with the saved patch.
		return nil, nil
	}
	inferred, err := d.InferUneditedTemplate(ctx, snapshot.session.API, pool)
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	c.edit = func(d daemons.Daemon, pool daemons.Pool) ([]string, error) {
		return opts.editSubset(d, pool, want, inferred)
	}
	return c, c.simulate(ctx, snapshot, d, pool)
}

// keepAdoptedSettings returns want, with each settings copy replaced by the adopted original that has the same
// content, so that no pod restarts only for a new name. It reads the adopted originals only once for each daemon.
func (snapshot poolsAndDaemons) keepAdoptedSettings(ctx context.Context, d daemons.Daemon, want, current *corev1.PodTemplateSpec) (_ *corev1.PodTemplateSpec, err error) {
	if _, read := snapshot.adoptedOriginals[d.Key()]; !read && want != nil {
		snapshot.adoptedOriginals[d.Key()], err = d.AdoptedSettingsInUse(ctx, snapshot.session.API)
	}
	return d.KeepAdoptedSettings(want, current, snapshot.adoptedOriginals[d.Key()]), err
}

// referencedSettings returns the settings that a daemon's base template and another template reference. Either may be nil.
func referencedSettings(d daemons.Daemon, template *corev1.PodTemplateSpec) []settings.Ref {
	return settings.ReferencedBy(d.Namespace, lists.Filter([]*corev1.PodTemplateSpec{d.BaseTemplate, template}, func(t *corev1.PodTemplateSpec) bool { return t != nil })...)
}

// selectDaemons returns the daemons of an image or else of the cluster, or only the one with that name.
func (snapshot poolsAndDaemons) selectDaemons(name string, img *image.Image) (all []daemons.Daemon, err error) {
	if all = snapshot.clusterDaemons; img != nil {
		if _, decoded := snapshot.resourcesByImage[img]; !decoded {
			if snapshot.resourcesByImage[img], err = render.DecodeDaemonResources(img, snapshot.spec); err != nil {
				return nil, err
			}
		}
		all = snapshot.resourcesByImage[img].Daemons
	}
	if name == "" {
		return all, nil
	}
	one, err := daemons.FindByName(all, name)
	return []daemons.Daemon{one}, err
}

// editSubset applies the upgrade to the pool's subset. want is the image's template, if any. inferred is
// the pool's unedited template, if it had to be found in the revision history.
func (opts UpgradeOptions) editSubset(d daemons.Daemon, pool daemons.Pool, want, inferred *corev1.PodTemplateSpec) (dropped []string, err error) {
	switch {
	case want != nil:
		dropped, err = d.Pin(pool, want, inferred)
	case opts.Unpin && opts.Daemon != "":
		d.RemovePatch(pool)
	case opts.Unpin:
		dropped, err = d.Unpin(pool, inferred)
	}
	if err != nil {
		return nil, err
	}
	for _, container := range slices.Sorted(maps.Keys(opts.ContainerImages)) {
		if err := d.SetImage(pool, container, opts.ContainerImages[container]); err != nil {
			return nil, err
		}
	}
	if d.HasPoolSubset(pool) {
		d.SetPace(pool, opts.Pace)
	}
	return dropped, nil
}

// simulate runs the edit on a copy of the daemon, and records the result.
func (c *classChange) simulate(ctx context.Context, snapshot poolsAndDaemons, d daemons.Daemon, pool daemons.Pool) (err error) {
	edited := d.Copy()
	if c.overwrittenEdits, err = c.edit(edited, pool); err != nil {
		return err
	}
	to, err := edited.Template(pool)
	if err != nil {
		return err
	}
	c.fromVersion, c.toVersion, c.replacesPods, c.newTemplate = "none", apps.Version(to), true, to
	c.unpins = d.IsPinned(pool) && !edited.IsPinned(pool)
	// An error is ignored: the upgrade may be meant to repair an invalid patch. A template that selects NoNodeLabel
	// runs on no node, so its version is "none".
	if from, err := d.Template(pool); err == nil && !render.RunsNowhere(from) {
		c.oldTemplate, c.fromVersion, c.replacesPods = from, apps.Version(from), !daemons.SameTemplate(from, to)
		c.settingsChanges = snapshot.describeSettingsChanges(ctx, d.Namespace, from, to, slices.Concat(c.imageSettings, snapshot.knownSettings))
	}
	if render.RunsNowhere(to) {
		c.toVersion, c.replacesPods = "none", c.fromVersion != "none"
	}
	return nil
}

// describeReplacements returns a line for each set of pools in which a daemon's pods are replaced in the same way.
func describeReplacements(verb string, updates []*poolUpdate) []string {
	describe := func(u *poolUpdate) string {
		return fmt.Sprintf("%s %s from %s to %s%s.", verb, u.name(), u.fromVersion, u.toVersion, formatChanges(u.settingsChanges))
	}
	return lists.Map(lists.Partition(lists.Filter(updates, func(u *poolUpdate) bool { return u.replacesPods }), describe), func(same []*poolUpdate) string {
		return describePoolsAsSubject(poolsOf(same)) + ": " + describe(same[0])
	})
}

// describeOverwrittenEdits returns a line for each change that overwrites a user's edit.
func describeOverwrittenEdits(updates []*poolUpdate) []string {
	overwriting := lists.Filter(updates, func(u *poolUpdate) bool { return u.replacesPods && len(u.overwrittenEdits) > 0 })
	return lists.Map(lists.Partition(overwriting, func(u *poolUpdate) *classChange { return u.classChange }), func(same []*poolUpdate) string {
		u := same[0]
		return fmt.Sprintf("in %s, the new version of %s overwrites these parts of your patch in the subset %s: %s",
			describePools(poolsOf(same)), u.daemon.Name, u.daemon.SubsetNameInSpec(u.pool), ui.JoinTruncated(u.overwrittenEdits))
	})
}

func poolsOf(updates []*poolUpdate) []daemons.Pool {
	return lists.Map(updates, func(u *poolUpdate) daemons.Pool { return u.pool })
}

// isSubsetIncomplete reports whether the pool's subset has an online node that is not updated yet.
func (u *poolUpdate) isSubsetIncomplete() bool {
	status := u.status()
	return status != nil && !status.Phase.Complete()
}

// isOwnSubsetIncomplete is isSubsetIncomplete for a subset that the pool does not share with other nodes.
func (u *poolUpdate) isOwnSubsetIncomplete() bool {
	return u.isSubsetIncomplete() && (u.isApplication() || u.daemon.HasPoolSubset(u.pool))
}

// isPending reports whether apply has anything to change or to wait for.
func (u *poolUpdate) isPending() bool { return u.replacesPods || u.unpins || u.isSubsetIncomplete() }

// selectRolling returns the updates that replace pods, or for which an earlier rollout has not updated every node of
// the pool yet.
func selectRolling(ctx context.Context, s *session.Session, updates []*poolUpdate) []*poolUpdate {
	rolling := sets.New(lists.Filter(updates, func(u *poolUpdate) bool { return u.isApplication() && u.isReleaseRolling() })...)
	for _, ofDaemon := range partitionByDaemon(updates) {
		var sharing []*poolUpdate
		for _, u := range ofDaemon {
			status := u.daemon.SubsetStatus(u.pool)
			isDone := status != nil && status.Phase == apps.PhaseDone
			switch own := u.daemon.HasPoolSubset(u.pool); {
			case u.replacesPods || (own && (!isDone || !u.daemon.IsObserved())):
				rolling.Insert(u)
			case !own && status != nil && !isDone:
				sharing = append(sharing, u)
			}
		}
		statuses, err := ofDaemon[0].daemon.PoolStatuses(ctx, s.API, poolsOf(sharing))
		for i, u := range sharing {
			if err != nil || statuses[i].Updated < statuses[i].Desired {
				rolling.Insert(u)
			}
		}
	}
	return lists.Filter(updates, rolling.Has)
}

// newDisabledDaemon returns a copy of an image's daemon that runs on no node.
func newDisabledDaemon(shipped daemons.Daemon) daemons.Daemon {
	daemon := shipped.DeepCopy()
	daemon.Spec.Subsets = nil
	daemon.Spec.Strategy.OnExcluded = apps.ExclusionRemove // so that unpinning the pool stops it again
	daemon.Spec.Template.Spec.NodeSelector = map[string]string{render.NoNodeLabel: "true"}
	return daemons.Daemon{UnitedDaemonSet: daemon, BaseTemplate: daemon.Spec.Template}
}
