package daemons

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

const (
	// originsAnnotation stores each pool's unedited template: the pod template that yurtadm pinned it
	// to. Any difference from the pool's current template is a user's edit.
	originsAnnotation = "apps.yurtadm.io/pinned-templates"
	// originsLimit is half of what the API allows for all of an object's annotations.
	originsLimit = 128 << 10
	// revisionDelay is how long after an update the controller may have stored its revision.
	revisionDelay = 5 * time.Second
)

// origin is one unedited template, and the pools that share it.
type origin struct {
	Pools    []string                `json:"pools"`
	Template *corev1.PodTemplateSpec `json:"template"`
}

func (d Daemon) origins() []origin {
	var all []origin
	if json.Unmarshal([]byte(d.Annotations[originsAnnotation]), &all) != nil {
		return nil
	}
	return lists.Filter(all, func(o origin) bool { return o.Template != nil })
}

// origin returns the pool's template without the user's edits, or nil if that is not stored.
func (d Daemon) origin(pool Pool) *corev1.PodTemplateSpec {
	if !d.IsPinned(pool) {
		return d.Base
	}
	if found := lists.Find(d.origins(), func(o *origin) bool { return slices.Contains(o.Pools, pool.Name) }); found != nil {
		return found.Template
	}
	return nil
}

// setOrigin stores a pool's unedited template, or deletes it if template is nil. The oldest entries are
// dropped if the annotation gets too large. A patch that Freeze saved belongs to the previous template, so it is
// deleted.
func (d Daemon) setOrigin(pool Pool, template *corev1.PodTemplateSpec) {
	d.setSavedPatch(pool, nil)
	all, placed := d.origins(), template == nil
	for i := range all {
		o := &all[i]
		o.Pools = lists.Filter(o.Pools, func(name string) bool { return name != pool.Name })
		if !placed && SameTemplate(o.Template, template) {
			o.Pools, placed = append(o.Pools, pool.Name), true
			slices.Sort(o.Pools)
		}
	}
	if !placed {
		all = append(all, origin{[]string{pool.Name}, withRestartAnnotation(template, "")})
	}
	delete(d.Annotations, originsAnnotation)
	for all = lists.Filter(all, func(o origin) bool { return len(o.Pools) > 0 }); len(all) > 0; all = all[1:] {
		if text, err := json.Marshal(all); err == nil && len(text) <= originsLimit {
			metav1.SetMetaDataAnnotation(&d.ObjectMeta, originsAnnotation, string(text))
			return
		}
	}
}

// History returns the revisions of the subset that a pool uses, oldest first.
func (d Daemon) History(ctx context.Context, api client.Reader, pool Pool) ([]apps.HistoryEntry, error) {
	var stored appsv1.ControllerRevisionList
	if err := api.List(ctx, &stored, client.InNamespace(d.Namespace), client.MatchingLabelsSelector{Selector: d.HistorySelector()}); err != nil {
		return nil, err
	}
	return apps.History(d.Subset(pool).Name, stored.Items)
}

// InferOrigin finds a pool's unedited template in the revision history, because earlier releases of
// yurtadm did not store it. It returns nil if that is not needed, or if there is no history.
func (d Daemon) InferOrigin(ctx context.Context, api client.Reader, pool Pool) (*corev1.PodTemplateSpec, error) {
	if d.origin(pool) != nil || !d.WasUpdated(pool) {
		return nil, nil
	}
	history, err := d.History(ctx, api, pool)
	return findRevisionOfUpdate(history, d.LastUpdate(pool).At), err
}

// findRevisionOfUpdate returns the template that an update set. It skips later revisions with the same version.
func findRevisionOfUpdate(history []apps.HistoryEntry, updatedAt time.Time) *corev1.PodTemplateSpec {
	for i, entry := range slices.Backward(history) {
		if i == 0 || entry.Created.Sub(updatedAt) < revisionDelay || apps.Version(history[i-1].Template) != apps.Version(entry.Template) {
			return entry.Template
		}
	}
	return nil
}
