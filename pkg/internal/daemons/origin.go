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
	// originsAnnotation holds the templates that pools were pinned to. Where a pool's template differs
	// from its origin, its user has edited it.
	originsAnnotation = "apps.yurtadm.io/pinned-templates"
	// originsLimit is half of what the API allows for all of an object's annotations.
	originsLimit = 128 << 10
	// revisionDelay is how long after a move the controller may have stored its revision.
	revisionDelay = 5 * time.Second
)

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

// origin returns the pool's template without its user's edits, or nil if the daemon does not say.
func (d Daemon) origin(pool Pool) *corev1.PodTemplateSpec {
	if !d.Pinned(pool) {
		return d.Base
	}
	if found := lists.Find(d.origins(), func(o *origin) bool { return slices.Contains(o.Pools, pool.Name) }); found != nil {
		return found.Template
	}
	return nil
}

// setOrigin stores a pool's origin, or with nil forgets it. The oldest give way if there are too many.
// A patch that was put aside belongs to the earlier origin, and is forgotten.
func (d Daemon) setOrigin(pool Pool, template *corev1.PodTemplateSpec) {
	d.setHeldPatch(pool, nil)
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
		all = append(all, origin{[]string{pool.Name}, withStamp(template, "")})
	}
	delete(d.Annotations, originsAnnotation)
	for all = lists.Filter(all, func(o origin) bool { return len(o.Pools) > 0 }); len(all) > 0; all = all[1:] {
		if text, err := json.Marshal(all); err == nil && len(text) <= originsLimit {
			metav1.SetMetaDataAnnotation(&d.ObjectMeta, originsAnnotation, string(text))
			return
		}
	}
}

// History returns the revisions of the subset that a pool follows, oldest first.
func (d Daemon) History(ctx context.Context, api client.Reader, pool Pool) ([]apps.HistoryEntry, error) {
	var stored appsv1.ControllerRevisionList
	if err := api.List(ctx, &stored, client.InNamespace(d.Namespace), client.MatchingLabelsSelector{Selector: d.HistorySelector()}); err != nil {
		return nil, err
	}
	return apps.History(d.Subset(pool).Name, stored.Items)
}

// InferOrigin finds in the history what an earlier release of yurtadm pinned a pool to, as those stored
// no origin. It returns nil if there is no need, or no history.
func (d Daemon) InferOrigin(ctx context.Context, api client.Reader, pool Pool) (*corev1.PodTemplateSpec, error) {
	if d.origin(pool) != nil || !d.Moved(pool) {
		return nil, nil
	}
	history, err := d.History(ctx, api, pool)
	return revisionOfMove(history, d.LastMove(pool).At), err
}

// revisionOfMove goes back past the revisions that are younger than a move and kept their version.
func revisionOfMove(history []apps.HistoryEntry, movedAt time.Time) *corev1.PodTemplateSpec {
	for i, entry := range slices.Backward(history) {
		if i == 0 || entry.Created.Sub(movedAt) < revisionDelay || apps.Version(history[i-1].Template) != apps.Version(entry.Template) {
			return entry.Template
		}
	}
	return nil
}
