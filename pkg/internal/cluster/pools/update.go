package pools

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// daemonUpdate is what an upgrade does to one daemon in one pool.
type daemonUpdate struct {
	pool   daemons.Pool
	daemon daemons.Daemon
	// isNew is true if the daemon is in the image, but not yet in the cluster.
	isNew bool
	// edit makes the update in the daemon's spec. It returns the user's edits that it overwrites.
	edit func(daemons.Daemon) (dropped []string, err error)

	fromVersion, toVersion string
	// replacesPods is true if the pool's pods will be replaced.
	replacesPods bool
	// unpins is true if the pool will follow the daemon's base template again.
	unpins           bool
	isUndo           bool
	overwrittenEdits []string

	// newTemplate is the pool's template after the edit.
	newTemplate *corev1.PodTemplateSpec
	// imageSettings has the content of the settings copies that the update needs, and settingsChanges describes how they changed.
	imageSettings   settings.Set
	settingsChanges []string
}

func (u *daemonUpdate) daemonKey() string { return u.daemon.Key() }

func (u *daemonUpdate) sequencePosition() int32 {
	if sequence := u.daemon.Spec.Sequence; sequence != nil {
		return sequence.Position
	}
	return 0
}

// poolsAndDaemons is the cluster's pools and daemons, read once for planning any number of pools.
type poolsAndDaemons struct {
	session        *session.Session
	pools          []daemons.Pool
	clusterDaemons []daemons.Daemon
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
}

func newPoolsAndDaemons(s *session.Session) poolsAndDaemons {
	return poolsAndDaemons{
		session: s, resourcesByImage: map[*image.Image]render.DaemonResources{},
		settingsContents: map[settings.Ref]*settings.Content{}, adoptedOriginals: map[string][]settings.Ref{},
	}
}

func readPoolsAndDaemons(ctx context.Context, s *session.Session) (snapshot poolsAndDaemons, err error) {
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
	if snapshot.pools, err = s.ListPools(ctx); err == nil {
		snapshot.clusterDaemons, err = daemons.List(ctx, s.API)
	}
	return snapshot, err
}

// planUpdates returns an update for each daemon that the upgrade selects. It changes nothing.
func (snapshot poolsAndDaemons) planUpdates(ctx context.Context, poolName string, opts UpgradeOptions, img *image.Image) ([]*daemonUpdate, error) {
	pool, err := session.FindPoolIn(snapshot.pools, poolName)
	if err != nil {
		return nil, err
	}
	candidates, err := snapshot.selectDaemons(opts.Daemon, img)
	if err != nil {
		return nil, err
	}
	var updates []*daemonUpdate
	for _, candidate := range candidates {
		u := &daemonUpdate{pool: pool, imageSettings: snapshot.resourcesByImage[img].Settings}
		var want *corev1.PodTemplateSpec
		if img != nil {
			want = candidate.BaseTemplate
		}
		if u.daemon, err = daemons.FindByName(snapshot.clusterDaemons, candidate.Key()); err != nil {
			u.daemon, u.isNew = newDisabledDaemon(candidate), true
		}
		current, _ := u.daemon.Template(pool) // The upgrade may be meant to repair an invalid patch.
		// Note which ConfigMaps and Secrets the daemon still reads by their original names.
		if _, err := u.daemon.AdoptSettings(ctx, snapshot.session.API, referencedSettings(u.daemon, current), u.imageSettings, snapshot.appliedSettings); err != nil {
			return nil, err
		}
		// A user-written patch is not a pin. It changes only if --daemon selects its daemon, or for a new version.
		sameVersion := want != nil && u.daemon.BaseTemplate != nil && daemons.SameTemplate(u.daemon.BaseTemplate, u.daemon.KeepAdoptedSettings(want, u.daemon.BaseTemplate, nil))
		if u.daemon.HasUserPatch(pool) && opts.Daemon == "" && (opts.Unpin || sameVersion) {
			continue
		}
		if want, err = snapshot.keepAdoptedSettings(ctx, u.daemon, want, current); err != nil {
			return nil, err
		}
		daemonOpts := opts
		// A pool has a saved patch if apply froze it (pinned it temporarily) while it had a user-written patch.
		switch {
		case opts.Daemon != "" || !u.daemon.HasSavedPatch(pool): // The options apply unchanged.
		case sameVersion: // Unpinning gives the same version, and restores the user's patch.
			want, daemonOpts.Unpin = nil, true
		case u.daemon.IsFrozenAt(pool, want): // The pool already runs that template with the saved patch.
			continue
		}
		inferred, err := u.daemon.InferUneditedTemplate(ctx, snapshot.session.API, pool)
		if err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
		u.edit = func(d daemons.Daemon) ([]string, error) { return daemonOpts.editSubset(d, pool, want, inferred) }
		if err := u.simulate(ctx, snapshot); err != nil {
			return nil, err
		}
		updates = append(updates, u)
	}
	// Start the updates in sequence order: a daemon's update must exist before the updates that have to wait for it.
	slices.SortStableFunc(updates, func(a, b *daemonUpdate) int { return cmp.Compare(a.sequencePosition(), b.sequencePosition()) })
	return updates, nil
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
func (u *daemonUpdate) simulate(ctx context.Context, snapshot poolsAndDaemons) (err error) {
	edited := u.daemon.Copy()
	if u.overwrittenEdits, err = u.edit(edited); err != nil {
		return err
	}
	to, err := edited.Template(u.pool)
	if err != nil {
		return err
	}
	u.fromVersion, u.toVersion, u.replacesPods, u.newTemplate = "none", apps.Version(to), true, to
	u.unpins = u.daemon.IsPinned(u.pool) && !edited.IsPinned(u.pool)
	// An error is ignored: the upgrade may be meant to repair an invalid patch. A template that selects NoNodeLabel
	// runs on no node, so its version is "none".
	if from, err := u.daemon.Template(u.pool); err == nil && from.Spec.NodeSelector[render.NoNodeLabel] == "" {
		u.fromVersion, u.replacesPods = apps.Version(from), !daemons.SameTemplate(from, to)
		u.settingsChanges = snapshot.describeSettingsChanges(ctx, u.daemon.Namespace, from, to, slices.Concat(u.imageSettings, snapshot.knownSettings))
	}
	if to.Spec.NodeSelector[render.NoNodeLabel] != "" {
		u.toVersion, u.replacesPods = "none", u.fromVersion != "none"
	}
	return nil
}

// describeOverwrittenEdits returns a line for each update that overwrites a user's edit.
func describeOverwrittenEdits(updates []*daemonUpdate) []string {
	return lists.Map(lists.Filter(updates, func(u *daemonUpdate) bool { return u.replacesPods && len(u.overwrittenEdits) > 0 }), func(u *daemonUpdate) string {
		return fmt.Sprintf("in pool %s, the new version of %s overwrites these parts of your patch in the subset %s: %s", u.pool.Name, u.daemon.Name, u.daemon.Subset(u.pool).Name, ui.JoinTruncated(u.overwrittenEdits))
	})
}

// isSubsetIncomplete reports whether the pool's subset has an online node that is not updated yet.
func (u *daemonUpdate) isSubsetIncomplete() bool {
	status := u.daemon.SubsetStatus(u.pool)
	return status != nil && !status.Phase.Complete()
}

// isPending reports whether apply has anything to change or to wait for.
func (u *daemonUpdate) isPending() bool { return u.replacesPods || u.unpins || u.isSubsetIncomplete() }

// hasOutdatedNodes reports whether an earlier rollout has not updated every node of the pool yet.
func (u *daemonUpdate) hasOutdatedNodes(ctx context.Context, s *session.Session) bool {
	status := u.daemon.SubsetStatus(u.pool)
	if u.daemon.HasPoolSubset(u.pool) {
		return !u.daemon.IsObserved() || status == nil || status.Phase != apps.PhaseDone
	}
	if status == nil || status.Phase == apps.PhaseDone {
		return false
	}
	own, err := u.daemon.PoolStatus(ctx, s.API, u.pool)
	return err != nil || own.Updated < own.Desired
}

// newDisabledDaemon returns a copy of an image's daemon that runs on no node.
func newDisabledDaemon(shipped daemons.Daemon) daemons.Daemon {
	daemon := shipped.DeepCopy()
	daemon.Spec.Subsets = nil
	daemon.Spec.Strategy.OnExcluded = apps.ExclusionRemove // so that unpinning the pool stops it again
	daemon.Spec.Template.Spec.NodeSelector = map[string]string{render.NoNodeLabel: "true"}
	return daemons.Daemon{UnitedDaemonSet: daemon, BaseTemplate: daemon.Spec.Template}
}

func startUpdates(ctx context.Context, s *session.Session, updates []*daemonUpdate) error {
	defer s.Out.StartTask(ui.ClusterTarget, stepid.StartRollouts.Named("start rollouts")).End()
	now := time.Now()
	for _, u := range updates {
		var referenced []settings.Ref
		if u.replacesPods {
			referenced = settings.ReferencedBy(u.daemon.Namespace, u.newTemplate)
		}
		if err := withSettings(ctx, s, u.imageSettings, referenced, func() error { return u.start(ctx, s, now) }); err != nil {
			return fmt.Errorf("daemon %s: %w", u.daemonKey(), err)
		}
	}
	return nil
}

func (u *daemonUpdate) start(ctx context.Context, s *session.Session, now time.Time) error {
	if u.isNew {
		objects, err := s.API.ToUnstructured(u.daemon.UnitedDaemonSet)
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
	return u.daemon.Edit(ctx, s.API, func(d daemons.Daemon) error {
		wasSaved := d.HasSavedPatch(u.pool)
		_, err := u.edit(d)
		updated := u.replacesPods
		if wasSaved && !d.HasSavedPatch(u.pool) {
			updated = d.IsPinned(u.pool) // If the edit restored the user's own patch, the pool is not pinned and no update is recorded.
		}
		if updated {
			d.SetLastUpdate(u.pool, daemons.Update{At: now, Undo: u.isUndo})
		}
		return err
	})
}
