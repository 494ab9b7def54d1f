package daemons

import (
	"bytes"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// savedPatchesAnnotation stores the user-written patches that Freeze has replaced with whole templates. The
// key ends in the format's version.
const savedPatchesAnnotation = "apps.yurtadm.io/held-patches-v1"

type savedPatch struct {
	// Pools has the name of each pool, or "subset/NAME" for all pools of the list NAME in spec.subsets.
	Pools []string              `json:"pools"`
	Patch *runtime.RawExtension `json:"patch"`
}

// Freeze pins a pool that follows the daemon's base template to its current template, so that a change of the
// base template does not affect it. A user-written patch is saved, and Unpin restores it.
func (d Daemon) Freeze(pool Pool) error {
	current, err := d.Template(pool)
	if err != nil {
		return nil //nolint:nilerr // No node of a subset is updated while its patch is invalid.
	}
	var userPatch *runtime.RawExtension
	if d.HasUserPatch(pool) {
		userPatch = d.Subset(pool).Patch
	}
	d.EnsurePoolSubset(pool).Patch, err = apps.ReplacePatch(current)
	d.setUneditedTemplate(pool, d.BaseTemplate)
	d.storeSavedPatch(pool.Name, userPatch)
	return err
}

// HasPatchSavedByFreeze reports whether Freeze has saved a user-written patch for the pool.
func (d Daemon) HasPatchSavedByFreeze(pool Pool) bool { return d.savedPatch(pool) != nil }

// IsFrozenAt reports whether the pool runs the given template plus the patch that Freeze has saved.
func (d Daemon) IsFrozenAt(pool Pool, template *corev1.PodTemplateSpec) bool {
	unedited := d.uneditedTemplate(pool)
	return d.HasPatchSavedByFreeze(pool) && unedited != nil && template != nil && SameTemplate(unedited, template)
}

// restoreUserPatch undoes Freeze, unless the pool's template has been edited since. It reports whether it did.
func (d Daemon) restoreUserPatch(pool Pool, current *corev1.PodTemplateSpec) bool {
	userPatch, unedited := d.savedPatch(pool), d.uneditedTemplate(pool)
	if userPatch == nil {
		return false
	}
	// The unedited template may have been dropped from its size-limited annotation. Then no edit can be detected.
	if unedited != nil {
		previous, err := Daemon{UnitedDaemonSet: d.UnitedDaemonSet, BaseTemplate: unedited}.TemplateOf(apps.Subset{Patch: userPatch})
		if err != nil || !SameTemplate(previous, current) {
			return false
		}
	}
	d.EnsurePoolSubset(pool).Patch = userPatch
	d.setUneditedTemplate(pool, nil)
	return true
}

func (d Daemon) savedPatches() (all []savedPatch) {
	if json.Unmarshal([]byte(d.Annotations[savedPatchesAnnotation]), &all) != nil {
		return nil
	}
	return lists.Filter(all, func(saved savedPatch) bool { return saved.Patch != nil })
}

func (d Daemon) savedPatch(pool Pool) *runtime.RawExtension {
	if patch := d.storedSavedPatch(d.annotationKey(pool)); patch != nil && d.IsPinned(pool) {
		return patch
	}
	return nil
}

func (d Daemon) storedSavedPatch(key string) *runtime.RawExtension {
	if saved := lists.Find(d.savedPatches(), func(saved *savedPatch) bool { return slices.Contains(saved.Pools, key) }); saved != nil {
		return saved.Patch
	}
	return nil
}

// storeSavedPatch stores a patch, or deletes it if patch is nil. Keys with the same patch share an entry.
func (d Daemon) storeSavedPatch(key string, patch *runtime.RawExtension) {
	all, placed := d.savedPatches(), patch == nil
	for i := range all {
		saved := &all[i]
		saved.Pools = lists.Filter(saved.Pools, func(name string) bool { return name != key })
		if !placed && bytes.Equal(saved.Patch.Raw, patch.Raw) {
			saved.Pools, placed = append(saved.Pools, key), true
		}
	}
	if !placed {
		all = append(all, savedPatch{[]string{key}, patch})
	}
	delete(d.Annotations, savedPatchesAnnotation)
	all = lists.Filter(all, func(saved savedPatch) bool { return len(saved.Pools) > 0 })
	if text, err := json.Marshal(all); err == nil && len(all) > 0 {
		metav1.SetMetaDataAnnotation(&d.ObjectMeta, savedPatchesAnnotation, string(text))
	}
}
