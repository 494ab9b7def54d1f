// Package poolapps reads and edits per-pool applications, their charts and the pools' values, using only the Kubernetes API.
package poolapps

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Namespace has the Secrets with the charts and the pools' values, and the ServiceAccount that installs the charts.
const Namespace = "yurtadm-applications"

// keyPrefix is not a valid namespace, so an application's key is never that of a daemon.
const keyPrefix = "apps.yurtadm.io/"

// Application is a PoolApplication and the statuses that were read for it.
type Application struct {
	*apps.PoolApplication
	// Releases are by pool.
	Releases map[string]*apps.PoolReleaseStatus
}

// New returns an application that is not in the cluster yet.
func New(name string) Application {
	return Application{PoolApplication: &apps.PoolApplication{ObjectMeta: metav1.ObjectMeta{Name: name}}}
}

// Copy returns an application whose spec can be edited without changing a.
func (a Application) Copy() Application { return Application{a.DeepCopy(), a.Releases} }

// List returns every application, ordered by name, with its statuses in at least the given pools, or in all if none is
// given. A cluster with an older daemon controller has none.
func List(ctx context.Context, api client.Reader, pools ...daemons.Pool) ([]Application, error) {
	var list apps.PoolApplicationList
	if err := api.List(ctx, &list); kube.IsNotFoundOrNoMatch(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	all := make([]Application, len(list.Items))
	for i := range all {
		all[i].PoolApplication = &list.Items[i]
		if err := all[i].ReadReleases(ctx, api, pools...); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// ReadReleases reads the statuses in at least the given pools, or in all if none is given.
func (a *Application) ReadReleases(ctx context.Context, api client.Reader, pools ...daemons.Pool) (err error) {
	var stored apps.PoolReleaseList
	if len(pools) == 1 {
		stored.Items = make([]apps.PoolRelease, 1)
		err = client.IgnoreNotFound(api.Get(ctx, client.ObjectKey{Name: apps.PoolReleaseName(a.Name, pools[0].Name)}, &stored.Items[0]))
	} else {
		err = api.List(ctx, &stored, client.MatchingLabels{apps.ApplicationLabel: a.Name})
	}
	if err != nil {
		return fmt.Errorf("read the status of the application %s: %w", a.Name, err)
	}
	a.Releases = map[string]*apps.PoolReleaseStatus{}
	for i := range stored.Items {
		if release := &stored.Items[i]; metav1.IsControlledBy(release, a.PoolApplication) {
			a.Releases[release.Labels[apps.PoolLabel]] = &release.Status
		}
	}
	return nil
}

// FindByName returns the application with that name.
func FindByName(all []Application, name string) (Application, error) {
	if found := lists.Find(all, func(a *Application) bool { return a.Name == name }); found != nil {
		return *found, nil
	}
	return Application{}, NewNotFoundError(name, lists.Map(all, Application.GetName))
}

// NewNotFoundError returns the error for a name that is not one of the known applications.
func NewNotFoundError(name string, known []string) error {
	if len(known) == 0 {
		return fmt.Errorf("per-pool application %q not found\nthere are none: add one to a Kubefile with APP --per-pool, and list it in LAUNCH", name)
	}
	return fmt.Errorf("per-pool application %q not found\nit must be one of: %s", name, strings.Join(known, ", "))
}

// Key identifies the application among daemons and applications.
func (a Application) Key() string { return keyPrefix + a.Name }

// IsKey reports whether a key is that of an application.
func IsKey(key string) bool { return strings.HasPrefix(key, keyPrefix) }

// Edit applies a change to the latest spec, and creates the application if it is missing. An edit that changes nothing is
// not written.
func (a *Application) Edit(ctx context.Context, api client.Client, edit func(Application)) error {
	return await.Until(ctx, "the API server to store the application "+a.Name, time.Minute, func(ctx context.Context) error {
		latest := New(a.Name)
		err := client.IgnoreNotFound(api.Get(ctx, client.ObjectKey{Name: a.Name}, latest.PoolApplication))
		before := latest.Spec.DeepCopy()
		latest.Releases = a.Releases
		edit(latest)
		switch {
		case err != nil || equality.Semantic.DeepEqual(before, &latest.Spec):
		case latest.UID == "":
			err = api.Create(ctx, latest.PoolApplication)
		default:
			err = api.Update(ctx, latest.PoolApplication)
		}
		// The CRD may have been created a moment ago.
		if err != nil && !kube.IsConflictOrAlreadyExists(err) && !kube.IsNotFoundOrNoMatch(err) {
			return await.Permanent(fmt.Errorf("application %s: %w", a.Name, err))
		}
		*a = latest
		return err
	})
}

// EditPools changes the settings of pools, and puts all pools whose settings are then equal in one group.
func (a Application) EditPools(pools []daemons.Pool, edit func(daemons.Pool, *apps.ReleaseSettings)) {
	byPool := map[string]apps.ReleaseSettings{}
	for _, group := range slices.Backward(a.Spec.Groups) {
		for _, name := range group.Pools {
			byPool[name] = group.ReleaseSettings
		}
	}
	for _, pool := range pools {
		settings := byPool[pool.Name]
		edit(pool, &settings)
		byPool[pool.Name] = settings
	}
	listed := lists.Filter(sets.List(sets.KeySet(byPool)), func(name string) bool { return byPool[name] != apps.ReleaseSettings{} })
	a.Spec.Groups = lists.Map(lists.Partition(listed, func(name string) string {
		text, _ := json.Marshal(byPool[name]) // Every field can be encoded.
		return string(text)
	}), func(names []string) apps.PoolGroup {
		return apps.PoolGroup{Pools: names, ReleaseSettings: byPool[names[0]]}
	})
}

// Settings returns the pool's own settings.
func (a Application) Settings(pool daemons.Pool) apps.ReleaseSettings {
	settings, _ := a.Spec.SettingsOf(pool.Name)
	return settings
}

// SelectRevision returns the revision that a pool gets if it is pinned to one, or to none if pinned is empty. That is "none" if
// the revision's selector excludes the pool.
func (a Application) SelectRevision(pool daemons.Pool, pinned string) (string, error) {
	name := cmp.Or(pinned, a.Spec.DefaultRevision, apps.NoRevision)
	if name == apps.NoRevision {
		return name, nil
	}
	revision := lists.Find(a.Spec.Revisions, func(r *apps.ApplicationRevision) bool { return r.Name == name })
	if revision == nil {
		return name, fmt.Errorf("the revision %s is not in spec.revisions of the PoolApplication %s; upgrade the pool again", name, a.Name)
	}
	selector, err := labels.Parse(revision.PoolSelector)
	if err != nil {
		return name, fmt.Errorf("the poolSelector of the revision %s is invalid: %w", name, err)
	}
	if !selector.Matches(pool.Labels) {
		return apps.NoRevision, nil
	}
	return name, nil
}

// RevisionOf returns the revision that the pool should run. The controller reports one that is invalid.
func (a Application) RevisionOf(pool daemons.Pool) string {
	revision, _ := a.SelectRevision(pool, a.Settings(pool).Revision)
	return revision
}

// IsPinned reports whether the pool ignores the default revision.
func (a Application) IsPinned(pool daemons.Pool) bool { return a.Settings(pool).Revision != "" }

// PoolRolloutOf returns the name of the PoolRollout that the pool is part of, or "".
func (a Application) PoolRolloutOf(pool daemons.Pool) string { return a.Settings(pool).PoolRollout }

// LastUpdate returns how yurtadm last changed the pool's revision.
func (a Application) LastUpdate(pool daemons.Pool) daemons.Update {
	if settings := a.Settings(pool); settings.UpdatedAt != nil {
		return daemons.Update{At: settings.UpdatedAt.UTC(), IsUndo: settings.Undo}
	}
	return daemons.Update{}
}

// WasUpdatedByYurtadm reports whether yurtadm has ever chosen a revision for the pool.
func (a Application) WasUpdatedByYurtadm(pool daemons.Pool) bool {
	return a.IsPinned(pool) || !a.LastUpdate(pool).At.IsZero()
}

// SubsetStatus returns the pool's status in the form that daemons have, or nil.
func (a Application) SubsetStatus(pool daemons.Pool) *apps.SubsetStatus {
	if release := a.Releases[pool.Name]; release != nil {
		return release.AsSubset()
	}
	return nil
}

// IsInstalled reports whether the pool has a Helm release, or is getting one.
func (a Application) IsInstalled(pool string) bool {
	release := a.Releases[pool]
	return release != nil && release.Installed.Revision != apps.NoRevision
}

// Covers reports whether the pool has a status, or is about to get one.
func (a Application) Covers(pool daemons.Pool) bool {
	_, listed := a.Spec.SettingsOf(pool.Name)
	return listed || a.Releases[pool.Name] != nil || a.RevisionOf(pool) != apps.NoRevision
}

// IsObserved reports whether the pool's status describes the current spec, or it needs none.
func (a Application) IsObserved(pool daemons.Pool) bool {
	release := a.Releases[pool.Name]
	if release == nil {
		return !a.Covers(pool)
	}
	settings, _ := a.Spec.EffectiveSettingsOf(pool.Name)
	return equality.Semantic.DeepEqual(settings, release.ObservedSettings) && (release.TargetRevision == a.RevisionOf(pool) || release.PoolRollout.RolledBack)
}

// PoolRolloutNames returns the PoolRollouts that the groups of these applications name.
func PoolRolloutNames(all []Application) sets.Set[string] {
	names := sets.New[string]()
	for _, a := range all {
		names.Insert(lists.Map(a.Spec.Groups, func(group apps.PoolGroup) string { return group.PoolRollout })...)
	}
	return names.Delete("")
}

// AwaitedPoolRollouts returns the PoolRollouts that a release is waiting for, according to the statuses that were read.
func AwaitedPoolRollouts(all []Application) sets.Set[string] {
	names := sets.New[string]()
	for _, a := range all {
		for _, release := range a.Releases {
			if release.Phase == apps.PhaseWaitingForPoolWave {
				names.Insert(release.PoolRollout.Name)
			}
		}
	}
	return names
}
