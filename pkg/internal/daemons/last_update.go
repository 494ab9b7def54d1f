package daemons

import (
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// updatedAtPrefix plus a pool's name is the key of an annotation on a daemon. Its value is the time at which yurtadm
// last updated ("moved") the daemon in that pool. For a listed pool, spec.poolUpdates has that time instead.
const updatedAtPrefix = "moved-at.apps.yurtadm.io/"

// undoSuffix follows the time in that annotation if the update was a rollback.
const undoSuffix = " undo"

// Update describes how yurtadm last updated a daemon in a pool.
type Update struct {
	// At is the same for daemons that were updated together, so that they can be rolled back together. It is zero
	// if yurtadm has never updated the daemon in that pool.
	At     time.Time
	IsUndo bool
}

// LastUpdate returns what SetLastUpdate has stored.
func (d Daemon) LastUpdate(pool Pool) Update {
	if d.isListed(pool) {
		for _, update := range d.Spec.PoolUpdates {
			if slices.Contains(update.Pools, pool.Name) {
				return Update{At: update.Time.UTC(), IsUndo: update.Undo}
			}
		}
	}
	text, undo := strings.CutSuffix(d.Annotations[updatedAtPrefix+pool.Name], undoSuffix)
	at, _ := time.Parse(metav1.RFC3339Micro, text)
	return Update{At: at, IsUndo: undo}
}

// WasUpdatedByYurtadm reports whether yurtadm has ever updated the daemon in a pool.
func (d Daemon) WasUpdatedByYurtadm(pool Pool) bool { return !d.LastUpdate(pool).At.IsZero() }

// HasUserPatch reports whether the pool uses a patch that yurtadm did not write.
func (d Daemon) HasUserPatch(pool Pool) bool {
	return d.subsetEntry(pool).Patch != nil && !d.WasUpdatedByYurtadm(pool) && !d.HasPatchSavedByFreeze(pool)
}

// SetLastUpdate records an update.
func (d Daemon) SetLastUpdate(pool Pool, update Update) {
	d.moveOutOfList(pool)
	text := update.At.UTC().Format(metav1.RFC3339Micro)
	if update.IsUndo {
		text += undoSuffix
	}
	metav1.SetMetaDataAnnotation(&d.ObjectMeta, updatedAtPrefix+pool.Name, text)
}

// MarkAsUpdated makes WasUpdatedByYurtadm true for a pool whose pods do not change. The time is that of no command, so
// a rollback does not mistake the mark for the last upgrade.
func (d Daemon) MarkAsUpdated(pool Pool) {
	if !d.WasUpdatedByYurtadm(pool) {
		d.SetLastUpdate(pool, Update{At: time.Unix(0, 0)})
	}
}

// IsPlaceholderOrUnset reports whether the update comes from MarkAsUpdated, or there is none.
func (u Update) IsPlaceholderOrUnset() bool { return u.At.Unix() <= 0 }

func (u Update) equal(other Update) bool { return u.At.Equal(other.At) && u.IsUndo == other.IsUndo }

// storeListedUpdate sets the last update of listed pools, or deletes it if update is zero.
func (d Daemon) storeListedUpdate(pools sets.Set[string], update Update) {
	all, placed := d.Spec.PoolUpdates, update.At.IsZero()
	for i := range all {
		stored := &all[i]
		stored.Pools = slices.DeleteFunc(stored.Pools, pools.Has)
		if !placed && update.equal(Update{At: stored.Time.Time, IsUndo: stored.Undo}) {
			stored.Pools, placed = sets.List(pools.Clone().Insert(stored.Pools...)), true
		}
	}
	if !placed {
		all = append(all, apps.PoolUpdate{Time: metav1.NewMicroTime(update.At), Undo: update.IsUndo, Pools: sets.List(pools)})
	}
	d.Spec.PoolUpdates = lists.Filter(all, func(stored apps.PoolUpdate) bool { return len(stored.Pools) > 0 })
}
