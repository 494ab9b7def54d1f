package daemons

import (
	"cmp"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Pinned reports whether the pool's patch is a whole template, which ignores the base.
func (d Daemon) Pinned(pool Pool) bool {
	var top struct {
		Directive string `json:"$patch"`
	}
	patch := d.Subset(pool).Patch
	return patch != nil && json.Unmarshal(patch.Raw, &top) == nil && top.Directive == "replace"
}

// Pin makes the pool run a template, with the edits that its user made to the one before. It returns
// the fields whose edits had to give way. inferred is the result of InferOrigin, or nil.
func (d Daemon) Pin(pool Pool, want, inferred *corev1.PodTemplateSpec) (dropped []string, err error) {
	merged, dropped, err := d.withEdits(pool, want, inferred)
	if err == nil {
		err = d.setTemplate(pool, merged)
	}
	if err == nil && d.Pinned(pool) {
		d.setOrigin(pool, want)
	}
	return dropped, err
}

// Unpin is Pin to the base, which the pool then follows. Only its user's edits stay in its patch.
func (d Daemon) Unpin(pool Pool, inferred *corev1.PodTemplateSpec) (dropped []string, err error) {
	has, err := d.Template(pool)
	if err != nil {
		d.RemovePatch(pool)
		return nil, nil //nolint:nilerr // That repairs a broken patch.
	}
	if d.restoreUserPatch(pool, has) {
		return nil, nil
	}
	merged, dropped, err := d.withEdits(pool, d.Base, inferred)
	switch {
	case err != nil:
		return nil, err
	case SameTemplate(merged, d.Base):
		d.RemovePatch(pool)
	case d.Pinned(pool) || !SameTemplate(merged, has):
		d.Own(pool).Patch, err = patchBetween(canonical(d.Base), merged)
		d.setOrigin(pool, nil)
	}
	return dropped, err
}

// Revert makes the pool run exactly an earlier template. The edits in it remain its user's.
func (d Daemon) Revert(pool Pool, earlier, inferred *corev1.PodTemplateSpec) error {
	earlier = d.Restored(earlier)
	unedited := earlier
	if has, err := d.Template(pool); err == nil {
		if unedited, _, err = mergeTemplates(has, cmp.Or(d.origin(pool), inferred, has), earlier); err != nil {
			return err
		}
	}
	err := d.setTemplate(pool, earlier)
	if err == nil && d.Pinned(pool) {
		d.setOrigin(pool, unedited)
	}
	return err
}

// RemovePatch makes the pool run the base, without any edit.
func (d Daemon) RemovePatch(pool Pool) {
	if d.Subset(pool).Patch != nil {
		d.Own(pool).Patch = nil
	}
	d.setOrigin(pool, nil)
}

// RemovePool drops the pool's own subsets, and all that the daemon has noted of it.
func (d Daemon) RemovePool(pool Pool) {
	d.Spec.Subsets = lists.Filter(d.Spec.Subsets, func(subset apps.Subset) bool { return subset.Pool != pool.Name })
	delete(d.Annotations, movedAtPrefix+pool.Name)
	d.setOrigin(pool, nil)
}

func (d Daemon) withEdits(pool Pool, want, inferred *corev1.PodTemplateSpec) (*corev1.PodTemplateSpec, []string, error) {
	has, err := d.Template(pool)
	if err != nil {
		return want, nil, nil //nolint:nilerr // A broken patch has no edits to keep.
	}
	origin := cmp.Or(d.origin(pool), inferred)
	merged, dropped, err := mergeTemplates(cmp.Or(origin, has), has, want)
	switch {
	case d.Moved(pool):
	case origin == nil:
		dropped = []string{"the whole template"}
	case slices.ContainsFunc(images(origin), func(image string) bool { return !slices.Contains(images(has), image) }):
		dropped = append(dropped, "the containers' images")
	}
	return merged, dropped, err
}

func images(template *corev1.PodTemplateSpec) []string {
	return lists.Map(slices.Concat(template.Spec.InitContainers, template.Spec.Containers), func(c corev1.Container) string { return c.Image })
}

func patchBetween(from, to *corev1.PodTemplateSpec) (*runtime.RawExtension, error) {
	before, err := json.Marshal(from)
	if err != nil {
		return nil, err
	}
	after, err := json.Marshal(to)
	if err != nil {
		return nil, err
	}
	patch, err := strategicpatch.CreateTwoWayMergePatch(before, after, corev1.PodTemplateSpec{})
	return &runtime.RawExtension{Raw: patch}, err
}
