package daemons

import (
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// updatedAtPrefix plus a pool's name is the key of an annotation on a daemon. Its value is the time at which yurtadm
// last updated ("moved") the daemon in that pool.
const updatedAtPrefix = "moved-at.apps.yurtadm.io/"

// undoSuffix follows the time in that annotation if the update was a rollback.
const undoSuffix = " undo"

// Update describes how yurtadm last updated a daemon in a pool.
type Update struct {
	// At is the same for daemons that were updated together, so that they can be rolled back together. It is zero
	// if yurtadm has never updated the daemon in that pool.
	At   time.Time
	Undo bool
}

// LastUpdate returns what SetLastUpdate has stored.
func (d Daemon) LastUpdate(pool Pool) Update {
	text, undo := strings.CutSuffix(d.Annotations[updatedAtPrefix+pool.Name], undoSuffix)
	at, _ := time.Parse(metav1.RFC3339Micro, text)
	return Update{At: at, Undo: undo}
}

// WasUpdatedByYurtadm reports whether yurtadm has ever updated the daemon in a pool.
func (d Daemon) WasUpdatedByYurtadm(pool Pool) bool { return !d.LastUpdate(pool).At.IsZero() }

// HasUserPatch reports whether the pool uses a patch that yurtadm did not write.
func (d Daemon) HasUserPatch(pool Pool) bool {
	return d.Subset(pool).Patch != nil && !d.WasUpdatedByYurtadm(pool) && !d.HasSavedPatch(pool)
}

// SetLastUpdate records an update in the daemon's annotations.
func (d Daemon) SetLastUpdate(pool Pool, update Update) {
	text := update.At.UTC().Format(metav1.RFC3339Micro)
	if update.Undo {
		text += undoSuffix
	}
	metav1.SetMetaDataAnnotation(&d.ObjectMeta, updatedAtPrefix+pool.Name, text)
}
