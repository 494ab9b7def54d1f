package delta

import (
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Predecessor returns the index of the older image's layer that is the best base for layers[index]. That is one which
// the new image no longer has: at the same index if the number of layers is the same, else the nearest in size.
func Predecessor(layers []v1.Descriptor, index int, older []v1.Descriptor) (best int, found bool) {
	isReplaced := func(i int) bool {
		return !slices.ContainsFunc(layers, func(layer v1.Descriptor) bool { return layer.Digest == older[i].Digest })
	}
	if len(older) == len(layers) && isReplaced(index) {
		return index, true
	}
	distance := func(i int) int64 { return max(older[i].Size-layers[index].Size, layers[index].Size-older[i].Size) }
	for i := range older {
		if isReplaced(i) && (!found || distance(i) < distance(best)) {
			best, found = i, true
		}
	}
	return best, found
}
