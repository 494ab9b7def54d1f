package daemons

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// adoptionsAnnotation holds a daemon's [SettingsAdoption] list, as JSON. The key ends in the format's version.
const adoptionsAnnotation = "apps.yurtadm.io/adopted-settings-v1"

// SettingsAdoption is a ConfigMap or Secret that revisions reference by its original name, as all revisions did before
// immutable copies were introduced. Switching them to the copy would restart their pods. So the original is treated as
// one of the copies, and is not changed while such a revision is in use. This is unrelated to adopting a DaemonSet.
type SettingsAdoption struct {
	// Original is the object, and CopyRef is the immutable copy that the original is used in place of.
	Original, CopyRef settings.Ref
	// Ended is true if the original is updated from the cluster image again. CopyRef then has its previous content.
	Ended bool
}

// storedAdoption is a SettingsAdoption in the annotation. Version is the name of the copy, and Released is Ended.
type storedAdoption struct {
	Kind     settings.Kind `json:"kind"`
	Name     string        `json:"name"`
	Version  string        `json:"version"`
	Released bool          `json:"released,omitempty"`
}

// SettingsAdoptions returns the adoptions in the daemon's annotation.
func (d Daemon) SettingsAdoptions() []SettingsAdoption {
	var stored []storedAdoption
	if json.Unmarshal([]byte(d.Annotations[adoptionsAnnotation]), &stored) != nil {
		return nil
	}
	return lists.Map(stored, func(a storedAdoption) SettingsAdoption {
		ref := func(name string) settings.Ref { return settings.Ref{Kind: a.Kind, Namespace: d.Namespace, Name: name} }
		return SettingsAdoption{ref(a.Name), ref(a.Version), a.Released}
	})
}

// SettingsAdoption returns the adoption of an original, or nil.
func (d Daemon) SettingsAdoption(original settings.Ref) *SettingsAdoption {
	return lists.Find(d.SettingsAdoptions(), func(a *SettingsAdoption) bool { return a.Original == original })
}

// SetSettingsAdoption records an adoption, replacing any earlier one of the same original.
func (d Daemon) SetSettingsAdoption(adoption SettingsAdoption) error {
	all := append(lists.Filter(d.SettingsAdoptions(), func(a SettingsAdoption) bool { return a.Original != adoption.Original }), adoption)
	text, err := json.Marshal(lists.Map(all, func(a SettingsAdoption) storedAdoption {
		return storedAdoption{a.Original.Kind, a.Original.Name, a.CopyRef.Name, a.Ended}
	}))
	metav1.SetMetaDataAnnotation(&d.ObjectMeta, adoptionsAnnotation, string(text))
	return err
}

// AdoptSettings records an adoption for each referenced original that is in an image, and returns the new ones.
// It changes only d, not the cluster. applied returns what yurtadm last wrote to the originals.
func (d Daemon) AdoptSettings(ctx context.Context, api client.Reader, referenced []settings.Ref, inImage settings.Set, applied func() (settings.Set, error)) (added []SettingsAdoption, err error) {
	for _, r := range referenced {
		if r.IsCopy() || inImage.Find(r) == nil || d.SettingsAdoption(r) != nil {
			continue
		}
		live, err := settings.Read(ctx, api, r)
		if err != nil {
			return nil, err
		}
		// An original that a user has edited stands for the copy of what yurtadm last wrote to it. So the edit is kept
		// until a cluster image changes that content.
		var contents settings.Set
		if live == nil || live.Edited {
			if contents, err = applied(); err != nil {
				return nil, fmt.Errorf("find the original content of %s: %w", r, err)
			}
		}
		if live != nil {
			contents = slices.Concat(contents, settings.Set{live.Content})
		}
		adoption := SettingsAdoption{Original: r, CopyRef: slices.Concat(contents, inImage).CopyRefOf(r)}
		if err := d.SetSettingsAdoption(adoption); err != nil {
			return nil, err
		}
		added = append(added, adoption)
	}
	return added, nil
}

// AdoptedSettingsInUse returns the originals whose adoption has not ended, and that the spec or a revision in use
// references.
func (d Daemon) AdoptedSettingsInUse(ctx context.Context, api client.Reader) ([]settings.Ref, error) {
	adopted := lists.Map(lists.Filter(d.SettingsAdoptions(), func(a SettingsAdoption) bool { return !a.Ended }), func(a SettingsAdoption) settings.Ref { return a.Original })
	if len(adopted) == 0 {
		return nil, nil
	}
	inUse, err := d.SettingsInUse(ctx, api)
	return lists.Filter(adopted, func(original settings.Ref) bool { return slices.Contains(inUse, original) }), err
}

// KeepAdoptedSettings returns want, with each copy replaced by the adopted original that stands for it. want is the new
// pod template, and current is the present one. A copy is replaced in two cases: current references the original, or
// the original is in inUse (see AdoptedSettingsInUse) and current does not reference the copy. So no pod restarts if
// the content is unchanged, or if a change is reverted before it has reached that pod.
func (d Daemon) KeepAdoptedSettings(want, current *corev1.PodTemplateSpec, inUse []settings.Ref) *corev1.PodTemplateSpec {
	if want == nil || current == nil {
		return want
	}
	referenced := settings.ReferencedBy(d.Namespace, current)
	return settings.Rename(d.Namespace, want, func(r settings.Ref) settings.Ref {
		a := d.SettingsAdoption(r.Original())
		if a == nil || a.Ended || a.CopyRef != r {
			return r
		}
		if slices.Contains(referenced, a.Original) || slices.Contains(inUse, a.Original) && !slices.Contains(referenced, r) {
			return a.Original
		}
		return r
	})
}

// useCopiesOfChangedSettings returns an earlier template, with each original that has changed since replaced by its copy.
func (d Daemon) useCopiesOfChangedSettings(earlier *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	return settings.Rename(d.Namespace, earlier, func(r settings.Ref) settings.Ref {
		if a := d.SettingsAdoption(r); a != nil && a.Ended {
			return a.CopyRef
		}
		return r
	})
}
