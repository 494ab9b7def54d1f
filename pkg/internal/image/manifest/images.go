package manifest

import (
	"fmt"
	"maps"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
)

// Use is one place where an object names a container image.
type Use struct {
	Name container.Name

	object Object
	text   string
	// parent holds the name under key. It is nil where the name must stay as it is.
	parent map[string]any
	key    string
}

// Origin returns the place as "file:line".
func (u Use) Origin() string { return u.object.originOf(u.text) }

// Pin replaces the name in the object. In a custom resource's own field it does nothing, since
// operators read the tag there.
func (u Use) Pin(pinned string) {
	if u.parent != nil {
		u.parent[u.key] = pinned
	}
}

// Images returns the images of containers and image volumes at any depth, and of every other field
// called "image" that holds a name with a tag or digest.
func Images(objects []Object) ([]Use, error) {
	var uses []Use
	for _, object := range objects {
		if slices.Contains([]string{"ConfigMap", "Secret", "CustomResourceDefinition"}, object.GetKind()) {
			continue
		}
		found := finder{object: object}
		found.search("", object.Object)
		if found.err != nil {
			return nil, found.err
		}
		uses = append(uses, found.uses...)
	}
	return uses, nil
}

type finder struct {
	object Object
	uses   []Use
	err    error
}

func (f *finder) search(under string, value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			f.search(under, item)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if text, ok := value[key].(string); ok {
				f.consider(under, value, key, text)
			} else if key != "metadata" {
				f.search(key, value[key])
			}
		}
	}
}

func (f *finder) consider(under string, parent map[string]any, key, text string) {
	inPod := key == "image" && slices.Contains([]string{"containers", "initContainers", "ephemeralContainers"}, under) ||
		key == "reference" && under == "image"
	if !inPod && key != "image" || text == "" {
		return
	}
	name, err := container.ParseName(text)
	use := Use{Name: name, object: f.object, text: text, key: key}
	switch {
	case inPod && err != nil:
		f.err = fmt.Errorf("%s: %w", use.Origin(), err)
	case inPod:
		use.parent = parent
		f.uses = append(f.uses, use)
	case name.Tag != "" || name.Digest != "":
		f.uses = append(f.uses, use)
	}
}
