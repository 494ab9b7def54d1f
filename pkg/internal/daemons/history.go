package daemons

import (
	"cmp"
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// History is a daemon's stored revisions, read once for any number of pools.
type History struct {
	daemon    Daemon
	revisions []storedRevision
}

type storedRevision struct {
	*appsv1.ControllerRevision
	template *corev1.PodTemplateSpec
}

// ReadHistory reads the daemon's revisions. Like the controller, it ignores any that cannot be decoded.
func (d Daemon) ReadHistory(ctx context.Context, api client.Reader) (History, error) {
	var stored appsv1.ControllerRevisionList
	err := api.List(ctx, &stored, client.InNamespace(d.Namespace), client.MatchingLabelsSelector{Selector: d.HistorySelector()})
	history := History{daemon: d}
	for i := range stored.Items {
		if template, err := apps.RevisionTemplate(&stored.Items[i]); err == nil {
			history.revisions = append(history.revisions, storedRevision{&stored.Items[i], template})
		}
	}
	return history, err
}

// Of returns the revisions of the subset that a pool uses, oldest first. For a listed pool, the daemon must have had
// the pool's status when ReadHistory was called.
func (h History) Of(pool Pool) (entries []apps.HistoryEntry) {
	subset := h.daemon.SubsetName(pool)
	for _, stored := range h.revisions {
		name := stored.Labels[apps.RevisionLabel]
		if number := cmp.Or(h.daemon.poolHistories[subset][name], apps.HistoryNumber(subset, stored.ControllerRevision)); number > 0 {
			entries = append(entries, apps.HistoryEntry{Number: number, Revision: name, Created: stored.CreationTimestamp, Template: stored.template})
		}
	}
	slices.SortFunc(entries, func(a, b apps.HistoryEntry) int { return cmp.Compare(a.Number, b.Number) })
	return entries
}
