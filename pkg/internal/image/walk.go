package image

import (
	"context"
	"fmt"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// maxDepth is far above the four levels of a cluster image.
const maxDepth = 16

// Walk returns every blob that the roots reach, the roots included, once each and children before
// parents. Whoever copies blobs in that order never holds a manifest without its parts. It reads
// indexes and manifests only.
func Walk(ctx context.Context, blobs Blobs, roots ...v1.Descriptor) ([]v1.Descriptor, error) {
	var order []v1.Descriptor
	sizes := map[v1.Hash]int64{}
	var visit func(descs []v1.Descriptor, depth int) error
	visit = func(descs []v1.Descriptor, depth int) error {
		for _, desc := range descs {
			if size, seen := sizes[desc.Digest]; seen {
				if size != desc.Size {
					return fmt.Errorf("blob %s is %w: it is listed with %d bytes and with %d", desc.Digest, ErrDamaged, size, desc.Size)
				}
				continue
			}
			if depth > maxDepth {
				return fmt.Errorf("blob %s lies under more than %d indexes", desc.Digest, maxDepth)
			}
			sizes[desc.Digest] = desc.Size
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
