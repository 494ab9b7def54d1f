package manifest

import (
	"fmt"
	"maps"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
)

// ImageRef is one reference to a container image in an object.
type ImageRef struct {
	Name container.Name

	object Object
	text   string
	// parent holds the name under key. It is nil if the name must not be changed.
	parent map[string]any
	key    string
}

// Location returns the location as "file:line".
func (u ImageRef) Location() string { return u.object.locationOf(u.text) }

// Pin replaces the name in the object. In a custom resource's own field it does nothing, since the resource's
// controller reads the tag there.
func (u ImageRef) Pin(pinned string) {
	if u.parent != nil {
		u.parent[u.key] = pinned
	}
}

// FindImages returns the images of containers and image volumes at any depth, and of every other field
// called "image" that contains a name with a tag or digest.
func FindImages(objects []Object) ([]ImageRef, error) {
	var refs []ImageRef
	for _, object := range objects {
		if slices.Contains([]string{"ConfigMap", "Secret", "CustomResourceDefinition"}, object.GetKind()) {
			continue
		}
		found := imageFinder{object: object}
		found.search("", object.Object)
		if found.err != nil {
			return nil, found.err
		}
		refs = append(refs, found.refs...)
	}
	return refs, nil
}

type imageFinder struct {
	object Object
	refs   []ImageRef
	err    error
}

func (f *imageFinder) search(parentKey string, value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			f.search(parentKey, item)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if text, ok := value[key].(string); ok {
				f.checkField(parentKey, value, key, text)
			} else if key != "metadata" {
				f.search(key, value[key])
			}
		}
	}
}

func (f *imageFinder) checkField(parentKey string, parent map[string]any, key, text string) {
	inPod := key == "image" && slices.Contains([]string{"containers", "initContainers", "ephemeralContainers"}, parentKey) ||
		key == "reference" && parentKey == "image"
	if !inPod && key != "image" || text == "" {
		return
	}
	name, err := container.ParseName(text)
	ref := ImageRef{Name: name, object: f.object, text: text, key: key}
	switch {
	case inPod && err != nil:
		f.err = fmt.Errorf("%s: %w", ref.Location(), err)
	case inPod:
		ref.parent = parent
		f.refs = append(f.refs, ref)
	case name.Tag != "" || name.Digest != "":
		f.refs = append(f.refs, ref)
	}
}
