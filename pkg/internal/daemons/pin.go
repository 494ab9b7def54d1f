package daemons

import (
	"cmp"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// IsPinned reports whether the pool's patch is a whole template, which ignores the base template.
func (d Daemon) IsPinned(pool Pool) bool {
	var top struct {
		Directive string `json:"$patch"`
	}
	patch := d.subsetEntry(pool).Patch
	return patch != nil && json.Unmarshal(patch.Raw, &top) == nil && top.Directive == "replace"
}

// Pin sets the pool's template, and keeps the user's edits of the previous one. It returns the fields whose
// edits were overwritten. inferredUnedited is the pool's unedited template from the revision history, or nil. It is
// used only if the daemon does not store that template.
func (d Daemon) Pin(pool Pool, want, inferredUnedited *corev1.PodTemplateSpec) (dropped []string, err error) {
	merged, dropped, err := d.mergeUserEdits(pool, want, inferredUnedited)
	if err == nil {
		err = d.setTemplate(pool, merged)
	}
	if err == nil && d.IsPinned(pool) {
		d.setUneditedTemplate(pool, want)
	}
	return dropped, err
}

// Unpin makes the pool follow the base template again. Only the user's edits remain in its patch.
func (d Daemon) Unpin(pool Pool, inferredUnedited *corev1.PodTemplateSpec) (dropped []string, err error) {
	current, err := d.Template(pool)
	if err != nil {
		d.RemovePatch(pool)
		return nil, nil //nolint:nilerr // Removing an invalid patch repairs the subset.
	}
	// If the pool had a user-written patch when yurtadm pinned it, that patch may have been saved.
	if d.restoreUserPatch(pool, current) {
		return nil, nil
	}
	merged, dropped, err := d.mergeUserEdits(pool, d.BaseTemplate, inferredUnedited)
	switch {
	case err != nil:
		return nil, err
	case SameTemplate(merged, d.BaseTemplate):
		d.RemovePatch(pool)
	case d.IsPinned(pool) || !SameTemplate(merged, current):
		d.EnsurePoolSubset(pool).Patch, err = createPatch(normalize(d.BaseTemplate), merged)
		d.setUneditedTemplate(pool, nil)
	}
	return dropped, err
}

// Revert makes the pool run exactly an earlier template. Edits in it still count as the user's.
func (d Daemon) Revert(pool Pool, earlier, inferredUnedited *corev1.PodTemplateSpec) error {
	earlier = d.useCopiesOfChangedSettings(earlier)
	unedited := earlier
	if current, err := d.Template(pool); err == nil {
		// With the first two arguments swapped, the merge takes the user's edits out of earlier.
		if unedited, _, err = mergeTemplates(current, cmp.Or(d.uneditedTemplate(pool), inferredUnedited, current), earlier); err != nil {
			return err
		}
	}
	err := d.setTemplate(pool, earlier)
	if err == nil && d.IsPinned(pool) {
		d.setUneditedTemplate(pool, unedited)
	}
	return err
}

// RemovePatch makes the pool run the base template, without any edit.
func (d Daemon) RemovePatch(pool Pool) {
	if d.Subset(pool).Patch != nil {
		d.EnsurePoolSubset(pool).Patch = nil
	}
	d.setUneditedTemplate(pool, nil)
}

// RemovePool removes the pool's own subsets, and its entries in the daemon's annotations.
func (d Daemon) RemovePool(pool Pool) {
	d.moveOutOfList(pool)
	d.removeFromLists(sets.New(pool.Name))
	d.Spec.Subsets = lists.Filter(d.Spec.Subsets, func(subset apps.Subset) bool { return subset.Pool != pool.Name })
	delete(d.Annotations, updatedAtPrefix+pool.Name)
	d.setUneditedTemplate(pool, nil)
}

func (d Daemon) mergeUserEdits(pool Pool, want, inferredUnedited *corev1.PodTemplateSpec) (*corev1.PodTemplateSpec, []string, error) {
	current, err := d.Template(pool)
	if err != nil {
		return want, nil, nil //nolint:nilerr // An invalid patch has no edits to keep.
	}
	unedited := cmp.Or(d.uneditedTemplate(pool), inferredUnedited)
	merged, dropped, err := mergeTemplates(cmp.Or(unedited, current), current, want)
	switch {
	case d.WasUpdatedByYurtadm(pool): // The template is not one that the user wrote, so only the edits can be lost.
	case unedited == nil:
		dropped = []string{"the whole template"}
	case slices.ContainsFunc(images(unedited), func(image string) bool { return !slices.Contains(images(current), image) }):
		dropped = append(dropped, "the containers' images")
	}
	return merged, dropped, err
}

func images(template *corev1.PodTemplateSpec) []string {
	return lists.Map(slices.Concat(template.Spec.InitContainers, template.Spec.Containers), func(c corev1.Container) string { return c.Image })
}

func createPatch(from, to *corev1.PodTemplateSpec) (*runtime.RawExtension, error) {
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
