package inventory

import (
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Difference is how one image differs from another.
type Difference struct {
	Changes []Change `json:"changes"`
	// NewBytes is the size of the blobs that are not in the old image.
	NewBytes int64 `json:"newBytes"`
}

// Change is one component before and after. One that was added has no Old, and one that was removed no New.
type Change struct {
	Old *Component `json:"old,omitempty"`
	New *Component `json:"new,omitempty"`
}

// Compare returns what changed from before to after.
func Compare(before, after *Inventory) Difference {
	oldComponents, newComponents := before.withSettings(), after.withSettings()
	removed := slices.DeleteFunc(slices.Clone(oldComponents), func(c Component) bool { return slices.Contains(newComponents, c) })
	diff := Difference{Changes: []Change{}}
	for _, c := range newComponents {
		if slices.Contains(oldComponents, c) {
			continue
		}
		change := Change{New: &c}
		if at := slices.IndexFunc(removed, func(old Component) bool { return old.Kind == c.Kind && old.Name == c.Name && old.Arch == c.Arch }); at >= 0 {
			change.Old, removed = new(removed[at]), slices.Delete(removed, at, at+1)
		}
		diff.Changes = append(diff.Changes, change)
	}
	for _, c := range removed {
		diff.Changes = append(diff.Changes, Change{Old: &c})
	}
	diff.NewBytes = totalSize(slices.DeleteFunc(slices.Clone(after.blobs), func(blob v1.Descriptor) bool {
		return slices.ContainsFunc(before.blobs, func(old v1.Descriptor) bool { return old.Digest == blob.Digest })
	}))
	return diff
}

// withSettings returns the components, and one more for each of the image's settings: its Kubernetes version, its
// labels, its variables, and the applications and commands that it runs.
func (inv *Inventory) withSettings() []Component {
	setting := func(name, version, text string) Component {
		return Component{Kind: Settings, Name: name, Version: version, Digest: textDescriptor(text).Digest}
	}
	return append(slices.Clone(inv.Components),
		setting("kubernetes", inv.Kubernetes, inv.Kubernetes),
		setting("labels", "", fmt.Sprintf("%q", inv.Labels)),
		setting("env", "", fmt.Sprintf("%q", inv.Env)),
		setting("launch", "", fmt.Sprintf("%q %q", inv.Launch, inv.Commands)),
	)
}
