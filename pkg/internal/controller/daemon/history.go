package daemon

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

const defaultHistoryLimit = 10

// histories holds, for each subset, the number of each revision in its history.
type histories map[string]map[string]int64

// record makes a subset's target its newest entry, and trims the earlier entries to limit. A history
// is stored in several objects, so record and rename must complete what a crash left partly written.
func (h histories) record(subset *v1alpha1.SubsetStatus, limit int) {
	if subset.TargetRevision == "" {
		return
	}
	numbers := h.forSubset(subset.Name)
	var newest int64
	for _, number := range numbers {
		newest = max(newest, number)
	}
	// A new subset's history begins with what its nodes ran, so that its first change can be undone.
	if numbers[subset.StableRevision] == 0 {
		newest++
		numbers[subset.StableRevision] = newest
	}
	for name, number := range numbers {
		if number == newest && name != subset.TargetRevision {
			numbers[subset.TargetRevision] = newest + 1
		}
	}
	newestFirst := slices.SortedFunc(maps.Keys(numbers), func(a, b string) int { return cmp.Or(cmp.Compare(numbers[b], numbers[a]), cmp.Compare(a, b)) })
	for _, name := range newestFirst[min(limit+1, len(newestFirst)):] {
		if name != subset.StableRevision && name != subset.PoolRollout.PreviousRevision {
			delete(numbers, name)
		}
	}
}

// rename moves the history of a subset that was renamed in the spec.
func (h histories) rename(former, name string) {
	maps.Copy(h.forSubset(name), h[former])
	delete(h, former)
}

func (h histories) forSubset(subset string) map[string]int64 {
	if h[subset] == nil {
		h[subset] = map[string]int64{}
	}
	return h[subset]
}

func (objs *daemonObjects) historyLimit() int {
	return int(*cmp.Or(objs.daemon.Spec.RevisionHistoryLimit, new(int32(defaultHistoryLimit))))
}

// readHistories returns the histories that are stored in the annotations of the ControllerRevisions.
func (objs *daemonObjects) readHistories() histories {
	h := histories{}
	for name, revision := range objs.revisions {
		for key := range revision.stored.Annotations {
			subset, ours := strings.CutPrefix(key, v1alpha1.HistoryAnnotationPrefix)
			if number := v1alpha1.HistoryNumber(subset, revision.stored); ours && number > 0 {
				h.forSubset(subset)[name] = number
			}
		}
	}
	return h
}

// syncHistory records each subset's target in its history, and deletes the revisions that are neither
// in use nor in a history. adoptedInUse are the revisions that the adopted DaemonSet's pods run.
func (objs *daemonObjects) syncHistory(ctx context.Context, plan *rollout.Result, adoptedInUse sets.Set[string]) error {
	keep := plan.RevisionsToRun.Union(plan.RevisionsToPull).Union(adoptedInUse).Insert(objs.adoptedTemplateRevision)
	for _, target := range objs.targetRevisions {
		keep.Insert(target.Revision)
	}
	// Nothing needs to be written unless the revisions in use or a subset's target have changed since the last sync.
	targets := lists.Map(plan.Status.Subsets, func(subset v1alpha1.SubsetStatus) string { return subset.TargetRevision })
	inUse := strings.Join(append(sets.List(keep), targets...), ",")
	if inUse == objs.historySyncedFor {
		return nil
	}

	limit, h := objs.historyLimit(), objs.readHistories()
	for _, stored := range objs.poolStatuses {
		h[stored.Status.Name] = maps.Clone(stored.History)
		keep.Insert(slices.Collect(maps.Keys(stored.History))...)
	}
	for name, former := range plan.Renamed {
		h.rename(former, name)
	}
	// A listed pool's history is stored in its DaemonPoolStatus, and not in annotations.
	maps.DeleteFunc(h, func(subset string, _ map[string]int64) bool {
		_, listed := v1alpha1.ListedPoolOf(subset)
		return listed
	})
	for i := range plan.Status.Subsets {
		subset := &plan.Status.Subsets[i]
		h.record(subset, limit)
		keep.Insert(slices.Collect(maps.Keys(h[subset.Name]))...)
	}

	// Keep up to limit more revisions in total for the subsets that were removed from the spec, so that a subset that
	// is added again still has its history.
	remaining := limit
	newestFirst := slices.SortedFunc(maps.Values(objs.revisions), func(a, b *revision) int { return cmp.Compare(b.stored.Revision, a.stored.Revision) })
	for _, revision := range newestFirst {
		entries := h.annotations(revision.Name)
		if !keep.Has(revision.Name) {
			if len(entries) == 0 || remaining == 0 {
				if err := objs.remove(ctx, revision.stored); err != nil {
					return err
				}
				delete(objs.revisions, revision.Name)
				maps.DeleteFunc(objs.revisionsByAdoptedHash, func(_, name string) bool { return name == revision.Name })
				continue
			}
			remaining--
		}
		if err := objs.annotate(ctx, revision, entries); err != nil {
			return err
		}
	}
	objs.historySyncedFor = inUse
	return nil
}

func (h histories) annotations(revision string) map[string]string {
	annotations := map[string]string{}
	for subset, numbers := range h {
		if number := numbers[revision]; number > 0 {
			annotations[v1alpha1.HistoryAnnotationPrefix+subset] = strconv.FormatInt(number, 10)
		}
	}
	return annotations
}

func (objs *daemonObjects) annotate(ctx context.Context, revision *revision, wanted map[string]string) error {
	for key, value := range revision.stored.Annotations {
		if !strings.HasPrefix(key, v1alpha1.HistoryAnnotationPrefix) {
			wanted[key] = value
		}
	}
	if maps.Equal(wanted, revision.stored.Annotations) {
		return nil
	}
	if err := objs.edit(ctx, revision.stored, func() { revision.stored.Annotations = wanted }); err != nil {
		return fmt.Errorf("record the history in ControllerRevision %s: %w", revision.stored.Name, err)
	}
	return nil
}
