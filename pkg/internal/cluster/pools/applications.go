package pools

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
)

// releaseChange is the part of a change that only an application has.
type releaseChange struct {
	edit func(*apps.ReleaseSettings)
	// revision is the one that the edit needs, if it comes from an image.
	revision *poolapps.Revision
	// toRevision names the revision that the pool runs after the edit.
	toRevision string
	// changesRevision and changesValues tell why pods are replaced.
	changesRevision, changesValues bool
	// values are all new values of the pool, if changesValues is set.
	values poolapps.Values
}

// listApplications returns the applications of a scope, with their statuses in at least the given pools. A user who may
// only manage daemons gets none.
func listApplications(ctx context.Context, s *session.Session, scope Scope, pools ...daemons.Pool) ([]poolapps.Application, error) {
	if scope.Daemon != "" {
		return nil, nil
	}
	all, err := poolapps.List(ctx, s.API, pools...)
	if apierrors.IsForbidden(err) && scope.Application == "" {
		s.Out.Warn("per-pool applications are left out: " + err.Error())
		return nil, nil
	}
	return all, err
}

// imageRevisions returns the revisions of an image's per-pool applications, with a record's variables.
func imageRevisions(ctx context.Context, record *state.Record, img *image.Image, blobs image.Blobs) (revisions []*poolapps.Revision, err error) {
	charts, err := render.PoolCharts(ctx, record, img, blobs)
	if err != nil {
		return nil, err
	}
	for _, chart := range charts {
		revision, err := poolapps.NewRevision(chart)
		if err != nil {
			return nil, err
		}
		revisions = append(revisions, revision)
	}
	return revisions, nil
}

// addImage makes an image's applications known to planApplications.
func (snapshot *poolsAndDaemons) addImage(ctx context.Context, record *state.Record, img *image.Image, blobs image.Blobs) (err error) {
	if _, known := snapshot.revisionsByImage[img]; known {
		return nil
	}
	if snapshot.revisionsByImage[img], err = imageRevisions(ctx, record, img, blobs); err != nil {
		return err
	}
	for _, revision := range snapshot.revisionsByImage[img] {
		if _, err := poolapps.FindByName(snapshot.applications, revision.Application); err != nil {
			snapshot.applications = append(snapshot.applications, poolapps.New(revision.Application))
		}
		application, _ := poolapps.FindByName(snapshot.applications, revision.Application)
		application.AddRevision(revision)
	}
	return nil
}

// planApplications returns an update for each application that the upgrade selects. It changes nothing.
func (snapshot poolsAndDaemons) planApplications(pool daemons.Pool, opts UpgradeOptions, img *image.Image) (updates []*poolUpdate, err error) {
	if opts.Daemon != "" {
		return nil, nil
	}
	var candidates []string
	for _, application := range snapshot.applications {
		revision := lists.Find(snapshot.revisionsByImage[img], func(r **poolapps.Revision) bool { return (*r).Application == application.Name })
		if img != nil && revision == nil {
			continue
		}
		if candidates = append(candidates, application.Name); opts.Application != "" && opts.Application != application.Name {
			continue
		}
		c := &releaseChange{}
		if revision != nil {
			c.revision = *revision
		}
		c.edit = func(settings *apps.ReleaseSettings) {
			if c.revision == nil {
				settings.Revision = ""
			} else if settings.Revision != "" || c.revision.Name != application.Spec.DefaultRevision {
				settings.Revision = c.revision.Name
			}
			if soak := opts.Pace.Soak; soak != nil {
				settings.Strategy.Soak = &metav1.Duration{Duration: *soak}
			}
		}
		updates = append(updates, newReleaseUpdate(application, pool, c))
	}
	if opts.Application != "" && len(updates) == 0 {
		return nil, poolapps.NewNotFoundError(opts.Application, candidates)
	}
	return updates, nil
}

// newReleaseUpdate runs the edit on a copy of the pool's settings, and records the result.
func newReleaseUpdate(application poolapps.Application, pool daemons.Pool, c *releaseChange) *poolUpdate {
	settings := application.Settings(pool)
	wasPinned := settings.Revision != ""
	// SelectRevision returns the name of the revision that the pool gets with that pin, or "none".
	from, _ := application.SelectRevision(pool, settings.Revision) // The upgrade may be meant to repair an invalid revision.
	c.edit(&settings)
	to, _ := application.SelectRevision(pool, settings.Revision)
	c.toRevision, c.changesRevision = to, from != to
	return &poolUpdate{pool: pool, application: application, classChange: &classChange{
		release: c, replacesPods: c.changesRevision, unpins: wasPinned && settings.Revision == "",
		fromVersion: rollout.VersionOf(&application.Spec, from), toVersion: rollout.VersionOf(&application.Spec, to),
	}}
}

// withValues adds the change of a pool's values to its updates, for each application that is installed there.
func (snapshot poolsAndDaemons) withValues(updates []*poolUpdate, pool daemons.Pool, wanted poolapps.Values) []*poolUpdate {
	for _, application := range snapshot.applications {
		if !application.IsInstalled(pool.Name) || bytes.Equal(snapshot.values[pool.Name][application.Name], wanted[application.Name]) {
			continue
		}
		at := slices.IndexFunc(updates, func(u *poolUpdate) bool { return u.key() == application.Key() })
		if at < 0 {
			at, updates = len(updates), append(updates, newReleaseUpdate(application, pool, &releaseChange{edit: func(*apps.ReleaseSettings) {}}))
		}
		u := updates[at]
		u.replacesPods, u.settingsChanges = true, []string{"the pool's values"}
		u.release.changesValues, u.release.values = true, wanted
	}
	return updates
}

// startApplicationUpdates writes updates to the applications' specs, with one write for each application, and stores the values
// that they change.
func startApplicationUpdates(ctx context.Context, s *session.Session, updates []*poolUpdate, at time.Time) error {
	storeValues := func(inWaves bool) error {
		for _, ofPool := range lists.Partition(lists.Filter(updates, func(u *poolUpdate) bool {
			return u.release.changesValues && (u.poolRollout != "") == inWaves
		}), func(u *poolUpdate) string { return u.pool.Name }) {
			if err := poolapps.StoreValues(ctx, s.API, ofPool[0].pool.Name, ofPool[0].release.values); err != nil {
				return err
			}
		}
		return nil
	}
	// A new revision may need the new values. But a pool that is to wait for its wave must know that first.
	if err := storeValues(false); err != nil {
		return err
	}
	for _, ofApplication := range lists.Partition(updates, (*poolUpdate).key) {
		if err := startApplication(ctx, s, ofApplication, at); err != nil {
			return err
		}
	}
	if err := storeValues(true); err != nil {
		return err
	}
	// Until the controller has observed the new values, a pool would look updated, and its wave would pass.
	for _, same := range lists.Partition(lists.Filter(updates, func(u *poolUpdate) bool { return u.release.changesValues && u.poolRollout != "" }), (*poolUpdate).key) {
		if err := same[0].application.AwaitValuesObserved(ctx, s.API, poolsOf(same)); err != nil {
			return err
		}
	}
	return nil
}

// startApplication makes the updates of one application, and gives each the application as it was written.
func startApplication(ctx context.Context, s *session.Session, updates []*poolUpdate, at time.Time) error {
	var revisions []*poolapps.Revision
	byPool := map[string]*poolUpdate{}
	for _, u := range updates {
		if byPool[u.pool.Name] = u; u.release.revision != nil && !slices.Contains(revisions, u.release.revision) {
			revisions = append(revisions, u.release.revision)
		}
	}
	application, now := updates[0].application, new(metav1.NewMicroTime(at.Truncate(time.Microsecond)))
	err := application.EditWithRevisions(ctx, s.API, revisions, func(application poolapps.Application) {
		// A new application gets the cluster's rollout policy as the strategy that all its pools share.
		if policy := updates[0].policy; policy != nil && application.UID == "" {
			application.Spec.Strategy = rolloutpolicy.PoolPolicy{Own: policy.Cluster}.ReleaseStrategy(application.Spec.Strategy, apps.ReleaseStrategy{})
		}
		application.EditPools(poolsOf(updates), func(pool daemons.Pool, settings *apps.ReleaseSettings) {
			u := byPool[pool.Name]
			if u.release.edit(settings); u.release.changesRevision {
				settings.UpdatedAt, settings.Undo = now, u.isUndo
			} else if status := u.status(); status != nil && (status.TargetFailed() || status.Phase == apps.PhaseFailed) {
				settings.RetriedAt = now
			}
			if settings.PoolRollout = u.poolRollout; u.policy != nil {
				settings.Strategy = u.policy.ReleaseStrategy(settings.Strategy, application.Spec.Strategy)
			}
		})
	})
	for _, u := range updates {
		u.application = application
	}
	return err
}

// isReleaseRolling reports whether an application's update has a rollout to wait for.
func (u *poolUpdate) isReleaseRolling() bool {
	return u.replacesPods || !u.application.IsDone(u.pool)
}

// listReleaseRevisions returns an application's history in a pool, oldest first.
func listReleaseRevisions(application poolapps.Application, pool daemons.Pool) []Revision {
	release := application.Releases[pool.Name]
	if release == nil {
		return nil
	}
	return lists.Map(release.History, func(entry apps.ReleaseHistoryEntry) Revision {
		return Revision{
			Pool: pool.Name, Application: application.Name, Namespace: release.Namespace, Number: entry.Number, Revision: entry.Revision,
			Version: rollout.VersionOf(&application.Spec, entry.Revision), Created: entry.Created.UTC(),
			Stable: entry.Revision == release.StableRevision, Target: entry.Revision == release.TargetRevision, Failed: entry.Failed,
			Unproven: !entry.WasStable && entry.Revision != release.TargetRevision,
		}
	})
}

// followApplications waits for the applications of a pool, and describes those that wait for an offline node.
// Unless anyRevision is set, it fails if the pool's revision changes meanwhile.
func followApplications(ctx context.Context, s *session.Session, p followedPool, anyRevision bool) (offline []string, err error) {
	err = followEach(ctx, p.applications, func(application poolapps.Application) error {
		status, err := application.Follow(ctx, s.API, p.Pool, anyRevision, s.Out)
		if err == nil && status != nil && status.Phase == apps.PhaseOnlyOfflineLeft {
			offline = append(offline, fmt.Sprintf("the application %s, which is %s", application.Name, status.Message))
		}
		return err
	})
	return offline, err
}
