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

// heldAnnotation has the patches that users wrote, while Hold has put whole templates in their place.
// The key ends in the format's version.
const heldAnnotation = "apps.yurtadm.io/held-patches-v1"

type heldPatch struct {
	Pools []string              `json:"pools"`
	Patch *runtime.RawExtension `json:"patch"`
}

// Hold pins a pool that follows the base to what it runs now, so that the base can change without it.
// Unpin gives it back a patch that its user wrote.
func (d Daemon) Hold(pool Pool) error {
	has, err := d.Template(pool)
	if err != nil {
		return nil //nolint:nilerr // No node of a subset moves while its patch is broken.
	}
	var written *runtime.RawExtension
	if d.HasUserPatch(pool) {
		written = d.Subset(pool).Patch
	}
	d.Own(pool).Patch, err = apps.ReplacePatch(has)
	d.setOrigin(pool, d.Base)
	d.setHeldPatch(pool, written)
	return err
}

// HoldsUserPatch reports whether Hold has put aside a patch that the pool's user wrote.
func (d Daemon) HoldsUserPatch(pool Pool) bool { return d.heldPatch(pool) != nil }

// HeldAt reports whether the pool runs a template with the patch that Hold has put aside.
func (d Daemon) HeldAt(pool Pool, template *corev1.PodTemplateSpec) bool {
	origin := d.origin(pool)
	return d.HoldsUserPatch(pool) && origin != nil && template != nil && SameTemplate(origin, template)
}

// restoreUserPatch undoes Hold, and reports whether it did. It does not if the pool's template has been edited since.
func (d Daemon) restoreUserPatch(pool Pool, has *corev1.PodTemplateSpec) bool {
	written, origin := d.heldPatch(pool), d.origin(pool)
	if written == nil {
		return false
	}
	// Without the origin, which may have given way to newer ones, an edit cannot be seen.
	if origin != nil {
		had, err := Daemon{UnitedDaemonSet: d.UnitedDaemonSet, Base: origin}.templateOf(apps.Subset{Patch: written})
		if err != nil || !SameTemplate(had, has) {
			return false
		}
	}
	d.Own(pool).Patch = written
	d.setOrigin(pool, nil)
	return true
}

func (d Daemon) heldPatches() (all []heldPatch) {
	if json.Unmarshal([]byte(d.Annotations[heldAnnotation]), &all) != nil {
		return nil
	}
	return lists.Filter(all, func(held heldPatch) bool { return held.Patch != nil })
}

func (d Daemon) heldPatch(pool Pool) *runtime.RawExtension {
	if held := lists.Find(d.heldPatches(), func(held *heldPatch) bool { return slices.Contains(held.Pools, pool.Name) }); held != nil && d.Pinned(pool) {
		return held.Patch
	}
	return nil
}

// setHeldPatch stores a pool's patch, or with nil forgets it. Pools that had the same one share an entry.
func (d Daemon) setHeldPatch(pool Pool, patch *runtime.RawExtension) {
	all, placed := d.heldPatches(), patch == nil
	for i := range all {
		held := &all[i]
		held.Pools = lists.Filter(held.Pools, func(name string) bool { return name != pool.Name })
		if !placed && bytes.Equal(held.Patch.Raw, patch.Raw) {
			held.Pools, placed = append(held.Pools, pool.Name), true
		}
	}
	if !placed {
		all = append(all, heldPatch{[]string{pool.Name}, patch})
	}
	delete(d.Annotations, heldAnnotation)
	all = lists.Filter(all, func(held heldPatch) bool { return len(held.Pools) > 0 })
	if text, err := json.Marshal(all); err == nil && len(all) > 0 {
		metav1.SetMetaDataAnnotation(&d.ObjectMeta, heldAnnotation, string(text))
	}
}
