package daemons

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

const (
	// uneditedTemplatesAnnotation stores each pool's unedited template: the pod template that yurtadm pinned it
	// to. Any difference from the pool's current template is a user's edit.
	uneditedTemplatesAnnotation = "apps.yurtadm.io/pinned-templates"
	// uneditedTemplatesLimit is half of what the API allows for all of an object's annotations.
	uneditedTemplatesLimit = 128 << 10
	// revisionDelay is how long the controller may take to store a revision after yurtadm has updated a daemon.
	revisionDelay = 5 * time.Second
)

// uneditedEntry is one unedited template, and the pools that share it.
type uneditedEntry struct {
	// Pools has the name of each pool, or "subset/NAME" for all pools of the list NAME in spec.subsets.
	Pools    []string                `json:"pools"`
	Template *corev1.PodTemplateSpec `json:"template"`
}

func (d Daemon) uneditedEntries() []uneditedEntry {
	var all []uneditedEntry
	if json.Unmarshal([]byte(d.Annotations[uneditedTemplatesAnnotation]), &all) != nil {
		return nil
	}
	return lists.Filter(all, func(o uneditedEntry) bool { return o.Template != nil })
}

// uneditedTemplate returns the pool's template without the user's edits, or nil if that is not stored.
func (d Daemon) uneditedTemplate(pool Pool) *corev1.PodTemplateSpec {
	if !d.IsPinned(pool) {
		return d.BaseTemplate
	}
	return d.storedUneditedTemplate(d.annotationKey(pool))
}

func (d Daemon) storedUneditedTemplate(key string) *corev1.PodTemplateSpec {
	if found := lists.Find(d.uneditedEntries(), func(o *uneditedEntry) bool { return slices.Contains(o.Pools, key) }); found != nil {
		return found.Template
	}
	return nil
}

// setUneditedTemplate stores a pool's unedited template, or deletes it if template is nil. A user-written
// patch that was saved when the pool was pinned belongs to the previous template, so it is deleted.
func (d Daemon) setUneditedTemplate(pool Pool, template *corev1.PodTemplateSpec) {
	d.moveOutOfList(pool)
	d.storeSavedPatch(pool.Name, nil)
	d.storeUneditedTemplate(pool.Name, template)
}

// storeUneditedTemplate drops the oldest entries if the annotation gets too large.
func (d Daemon) storeUneditedTemplate(key string, template *corev1.PodTemplateSpec) {
	all, placed := d.uneditedEntries(), template == nil
	for i := range all {
		o := &all[i]
		o.Pools = lists.Filter(o.Pools, func(name string) bool { return name != key })
		if !placed && SameTemplate(o.Template, template) {
			o.Pools, placed = append(o.Pools, key), true
			slices.Sort(o.Pools)
		}
	}
	if !placed {
		withoutRestartAnnotation := withRestartAnnotation(template, "")
		all = append(all, uneditedEntry{[]string{key}, withoutRestartAnnotation})
	}
	delete(d.Annotations, uneditedTemplatesAnnotation)
	for all = lists.Filter(all, func(o uneditedEntry) bool { return len(o.Pools) > 0 }); len(all) > 0; all = all[1:] {
		if text, err := json.Marshal(all); err == nil && len(text) <= uneditedTemplatesLimit {
			metav1.SetMetaDataAnnotation(&d.ObjectMeta, uneditedTemplatesAnnotation, string(text))
			return
		}
	}
}

// InferUneditedTemplate finds a pool's unedited template in the revision history, because earlier releases of yurtadm
// did not store it. It returns nil if the template does not need to be inferred, or if there is no history.
func (d Daemon) InferUneditedTemplate(ctx context.Context, api client.Reader, pool Pool) (*corev1.PodTemplateSpec, error) {
	if d.uneditedTemplate(pool) != nil || !d.WasUpdatedByYurtadm(pool) {
		return nil, nil
	}
	history, err := d.ReadHistory(ctx, api)
	return findRevisionOfUpdate(history.Of(pool), d.LastUpdate(pool).At), err
}

// findRevisionOfUpdate returns the template that yurtadm wrote at updatedAt. It skips later revisions with the same
// version label or image tag, which are the user's edits.
func findRevisionOfUpdate(history []apps.HistoryEntry, updatedAt time.Time) *corev1.PodTemplateSpec {
	for i, entry := range slices.Backward(history) {
		if i == 0 || entry.Created.Sub(updatedAt) < revisionDelay || apps.Version(history[i-1].Template) != apps.Version(entry.Template) {
			return entry.Template
		}
	}
	return nil
}
