package image

import (
	"context"
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// maxDepth is far above the four levels of a cluster image.
const maxDepth = 16

// Walk returns the roots and every blob that they reference, once each and children before parents. Copying blobs
// in this order never leaves a manifest without the blobs that it references. It reads only indexes and manifests.
func Walk(ctx context.Context, blobs Blobs, roots ...v1.Descriptor) ([]v1.Descriptor, error) {
	var order []v1.Descriptor
	seen := map[v1.Hash]v1.Descriptor{}
	var visit func(descs []v1.Descriptor, depth int) error
	visit = func(descs []v1.Descriptor, depth int) error {
		for _, desc := range descs {
			if first, ok := seen[desc.Digest]; ok {
				if first.Size != desc.Size {
					return fmt.Errorf("blob %s is %w: it is listed with %d bytes and with %d", desc.Digest, ErrCorrupt, first.Size, desc.Size)
				}
				if first.MediaType != OriginType || !desc.MediaType.IsIndex() {
					continue
				}
				// One container's original index, which is stored as an opaque blob, is also another container's
				// complete index. So its children are needed.
				order = slices.DeleteFunc(order, func(d v1.Descriptor) bool { return d.Digest == desc.Digest })
			}
			if depth > maxDepth {
				return fmt.Errorf("blob %s is nested under more than %d indexes", desc.Digest, maxDepth)
			}
			seen[desc.Digest] = desc
			parts, err := children(ctx, blobs, desc)
			if err != nil {
				return err
			}
			if err := visit(parts, depth+1); err != nil {
				return err
			}
			order = append(order, desc)
		}
		return nil
	}
	if err := visit(roots, 0); err != nil {
		return nil, err
	}
	return order, nil
}

func children(ctx context.Context, blobs Blobs, desc v1.Descriptor) ([]v1.Descriptor, error) {
	switch {
	case desc.MediaType.IsIndex():
		index, err := ReadJSON[v1.IndexManifest](ctx, blobs, desc)
		if err != nil {
			return nil, err
		}
		return index.Manifests, nil
	case desc.MediaType.IsImage():
		manifest, err := ReadJSON[v1.Manifest](ctx, blobs, desc)
		if err != nil {
			return nil, err
		}
		return append([]v1.Descriptor{manifest.Config}, manifest.Layers...), nil
	}
	return nil, nil
}
