package daemon

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// maxProgressWrites is how many listed pools get a status that differs only in progress, in each progressInterval.
const maxProgressWrites = 20

// poolStatus is the stored status of a listed pool: one that a subset names in its field pools.
type poolStatus struct {
	*v1alpha1.DaemonPoolStatus
	written time.Time
}

func (objs *daemonObjects) loadPoolStatuses(ctx context.Context) error {
	var list v1alpha1.DaemonPoolStatusList
	if err := objs.apiReader.List(ctx, &list, client.InNamespace(objs.daemon.Namespace), client.MatchingLabels{v1alpha1.DaemonLabel: objs.id}); err != nil {
		return fmt.Errorf("list DaemonPoolStatuses: %w", err)
	}
	objs.poolStatuses = make(map[string]*poolStatus, len(list.Items))
	for i := range list.Items {
		stored := &list.Items[i]
		stored.ManagedFields = nil
		objs.poolStatuses[stored.Status.Name] = &poolStatus{DaemonPoolStatus: stored}
	}
	return nil
}

// listedPools returns the stored statuses as the planner's input.
func (objs *daemonObjects) listedPools() map[string]*v1alpha1.SubsetStatus {
	statuses := make(map[string]*v1alpha1.SubsetStatus, len(objs.poolStatuses))
	for name, stored := range objs.poolStatuses {
		statuses[name] = &stored.Status
	}
	return statuses
}

// writePoolStatuses stores every status of a listed pool that a plan or a PoolRollout depends on, and some of those
// that differ only in progress.
func (r *reconciler) writePoolStatuses(ctx context.Context, d *daemonCache, plan *rollout.Result) error {
	statuses := d.selectPoolStatusesToWrite(plan.ListedPools)
	// A history numbers the revisions that a subset has had. A renamed subset inherits that of its former name.
	storedHistories := sync.OnceValue(d.readHistories)
	updates := lists.Map(statuses, func(status *v1alpha1.SubsetStatus) *v1alpha1.DaemonPoolStatus {
		update := d.newPoolStatus(status)
		h := histories{status.Name: update.History}
		if former, renamed := plan.Renamed[status.Name]; renamed {
			h[status.Name] = maps.Clone(storedHistories()[former])
		}
		h.record(status, d.historyLimit())
		update.History = h[status.Name]
		return update
	})
	if err := runInParallel(updates, func(update *v1alpha1.DaemonPoolStatus) error {
		if update.ResourceVersion == "" {
			return r.client.Create(ctx, update)
		}
		// One empty entry turns field tracking off. The object has no other writer, and its managedFields would be a
		// quarter of every write.
		update.ManagedFields = []metav1.ManagedFieldsEntry{{}}
		return r.client.Update(ctx, update)
	}); err != nil {
		return fmt.Errorf("write the status of a pool: %w", err)
	}
	for _, update := range updates {
		var old *v1alpha1.SubsetStatus
		if stored := d.poolStatuses[update.Status.Name]; stored != nil {
			old = &stored.Status
		}
		r.recordEvents(ctx, d.daemon, old, &update.Status)
		update.ManagedFields = nil
		d.poolStatuses[update.Status.Name] = &poolStatus{update, time.Now()}
	}
	return nil
}

func (d *daemonCache) selectPoolStatusesToWrite(planned []v1alpha1.SubsetStatus) []*v1alpha1.SubsetStatus {
	var urgent, progress []*v1alpha1.SubsetStatus
	for i := range planned {
		status := &planned[i]
		switch stored := d.poolStatuses[status.Name]; {
		case stored == nil || !metav1.IsControlledBy(stored, d.daemon) || !haveSamePlannerInput(stored.Status, *status) || !haveSamePoolWaveInput(&stored.Status, status):
			urgent = append(urgent, status)
		case !haveSameProgress(&stored.Status, status):
			progress = append(progress, status)
		}
	}
	if len(progress) == 0 {
		return urgent
	}
	if wait := time.Until(d.poolProgressWritten.Add(progressInterval)); wait > 0 {
		d.requeueAfter(wait)
		return urgent
	}
	d.poolProgressWritten = time.Now()
	if len(progress) > maxProgressWrites {
		d.requeueAfter(progressInterval)
		slices.SortFunc(progress, func(a, b *v1alpha1.SubsetStatus) int {
			return d.poolStatuses[a.Name].written.Compare(d.poolStatuses[b.Name].written)
		})
	}
	return append(urgent, progress[:min(len(progress), maxProgressWrites)]...)
}

// haveSamePoolWaveInput reports whether two statuses are equal in the fields that a PoolRollout reads.
func haveSamePoolWaveInput(a, b *v1alpha1.SubsetStatus) bool {
	return a.Phase == b.Phase && a.Desired == b.Desired && a.Offline == b.Offline
}

// haveSameProgress compares the remaining fields that can change by themselves. Unlike a comparison by reflection, it is
// fast enough for every pool in every plan.
func haveSameProgress(a, b *v1alpha1.SubsetStatus) bool {
	return a.Counts == b.Counts && a.Message == b.Message && a.Waves == b.Waves &&
		slices.Equal(a.OfflineNodes, b.OfflineNodes) && slices.Equal(a.BlockedNodes, b.BlockedNodes) && slices.Equal(a.FailedNodes, b.FailedNodes)
}

// newPoolStatus returns the object that stores a status, with the history that is stored now.
func (objs *daemonObjects) newPoolStatus(status *v1alpha1.SubsetStatus) *v1alpha1.DaemonPoolStatus {
	pool, _ := v1alpha1.ListedPoolOf(status.Name)
	object := &v1alpha1.DaemonPoolStatus{ObjectMeta: metav1.ObjectMeta{
		Namespace: objs.daemon.Namespace, Name: objs.daemon.PoolStatusName(pool), Labels: map[string]string{v1alpha1.DaemonLabel: objs.id},
	}}
	if stored := objs.poolStatuses[status.Name]; stored != nil {
		object = stored.DeepCopy()
	}
	object.OwnerReferences = []metav1.OwnerReference{objs.ownerReference()}
	status.DeepCopyInto(&object.Status)
	return object
}

// prunePoolStatuses deletes the statuses of the pools that are no longer listed. A subset that takes over such a pool
// must have stored its status first.
func (objs *daemonObjects) prunePoolStatuses(ctx context.Context, planned []v1alpha1.SubsetStatus) error {
	if len(objs.poolStatuses) <= len(planned) {
		return nil
	}
	unlisted := sets.KeySet(objs.poolStatuses)
	for i := range planned {
		unlisted.Delete(planned[i].Name)
	}
	err := runInParallel(unlisted.UnsortedList(), func(name string) error { return objs.remove(ctx, objs.poolStatuses[name].DaemonPoolStatus) })
	maps.DeleteFunc(objs.poolStatuses, func(name string, _ *poolStatus) bool { return unlisted.Has(name) })
	return err
}
