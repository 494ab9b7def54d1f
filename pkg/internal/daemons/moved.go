package daemons

import (
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// movedAtPrefix and a pool's name make an annotation of a daemon.
const movedAtPrefix = "moved-at.apps.yurtadm.io/"

// undoMark ends the time of a move that was an undo.
const undoMark = " undo"

// Move describes how yurtadm last moved a daemon in a pool.
type Move struct {
	// At is the same for daemons that moved together, so they can go back together. It is zero if
	// yurtadm has never moved the daemon in that pool.
	At   time.Time
	Undo bool
}

// LastMove returns what SetLastMove has stored.
func (d Daemon) LastMove(pool Pool) Move {
	text, undo := strings.CutSuffix(d.Annotations[movedAtPrefix+pool.Name], undoMark)
	at, _ := time.Parse(metav1.RFC3339Micro, text)
	return Move{At: at, Undo: undo}
}

// Moved reports whether yurtadm has ever moved the daemon in a pool.
func (d Daemon) Moved(pool Pool) bool { return !d.LastMove(pool).At.IsZero() }

// HasUserPatch reports whether the pool follows a patch that yurtadm had no part in.
func (d Daemon) HasUserPatch(pool Pool) bool {
	return d.Subset(pool).Patch != nil && !d.Moved(pool) && !d.HoldsUserPatch(pool)
}

// SetLastMove notes a move in the daemon's annotations.
func (d Daemon) SetLastMove(pool Pool, move Move) {
	text := move.At.UTC().Format(metav1.RFC3339Micro)
	if move.Undo {
		text += undoMark
	}
	metav1.SetMetaDataAnnotation(&d.ObjectMeta, movedAtPrefix+pool.Name, text)
}
