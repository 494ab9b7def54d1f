package history

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// notes are what a command's code has reported about its change. A note alone starts no entry.
type notes struct {
	image                Image
	wholeCluster, noWait bool
	pools                sets.Set[string]
	revisions            map[string]sets.Set[RevisionID]
	pinnedImages         map[string]Image
	defaultRevisions     sets.Set[RevisionID]
}

func newNotes() notes {
	return notes{pools: sets.New[string](), revisions: map[string]sets.Set[RevisionID]{}, pinnedImages: map[string]Image{}, defaultRevisions: sets.New[RevisionID]()}
}

func newImage(ref state.ImageRef) Image {
	return Image{Name: Shorten(HideCredentials(ref.Name), maxNameLength), Digest: ref.Root.Digest.String()}
}

// NotePools notes pools that the command acts on.
func NotePools(ctx context.Context, pools ...string) {
	update(ctx, func(r *recorder) {
		for _, pool := range lists.Filter(pools, func(pool string) bool { return pool != "" }) {
			r.notes.pools.Insert(Shorten(pool, maxNameLength))
		}
	})
}

// NoteImage notes the cluster image that the command installs.
func NoteImage(ctx context.Context, image state.ImageRef) {
	update(ctx, func(r *recorder) { r.notes.image = newImage(image) })
}

// NoteClusterImage notes that the command brings the whole cluster to an image.
func NoteClusterImage(ctx context.Context, image state.ImageRef) {
	update(ctx, func(r *recorder) { r.notes.wholeCluster, r.notes.image = true, newImage(image) })
}

// NoteNotAwaited notes that the command starts rollouts or a script run, and does not wait for the result.
func NoteNotAwaited(ctx context.Context) {
	update(ctx, func(r *recorder) { r.notes.noWait = true })
}

// NoteDefaultRevision notes that the command has made a revision the default of all pools.
func NoteDefaultRevision(ctx context.Context, id RevisionID) {
	update(ctx, func(r *recorder) { r.notes.defaultRevisions.Insert(id) })
}

// NoteRevisions notes the revisions that the command has just given to each pool. It saves them, so that they show while
// the rollouts run.
func NoteRevisions(ctx context.Context, byPool map[string][]RevisionID) {
	update(ctx, func(r *recorder) {
		for pool, ids := range byPool {
			r.notes.pools.Insert(pool)
			r.notes.revisions[pool] = sets.New(ids...).Union(r.notes.revisions[pool])
		}
		if record := r.session.StoredRecord; record != nil && r.notes.wholeCluster {
			for pool := range byPool {
				if pinned := record.PinnedVersions(pool).Image; pinned != nil {
					r.notes.pinnedImages[pool] = newImage(*pinned)
				}
			}
		}
		if len(byPool) > 0 && !r.began.IsZero() {
			r.saveProgress(ctx, r.session.API)
		}
	})
}

// addTo returns the entry with the notes.
func (n notes) addTo(e Entry) Entry {
	e.Image, e.WholeCluster, e.DefaultRevisions = n.image, n.wholeCluster, sets.List(n.defaultRevisions)
	e.Pools, e.MorePools = sets.List(n.pools)[:min(len(n.pools), maxPools)], max(len(n.pools)-maxPools, 0)
	updated := slices.DeleteFunc(slices.Clone(e.Pools), func(pool string) bool { return len(n.revisions[pool]) == 0 })
	for _, same := range lists.Partition(updated, func(pool string) string { return fmt.Sprint(sets.List(n.revisions[pool]), n.pinnedImages[pool]) }) {
		e.Rollouts = append(e.Rollouts, Rollout{Pools: same, Revisions: sets.List(n.revisions[same[0]]), Image: n.pinnedImages[same[0]]})
	}
	return e
}
