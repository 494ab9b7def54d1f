package partial

import (
	"context"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/delta"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// ImageWithBlobs is a cluster image with its blobs.
type ImageWithBlobs struct {
	Image *image.Image
	Blobs image.Blobs
}

// variant is a container image for one platform.
type variant struct {
	repository, architecture string
	layers                   []v1.Descriptor
}

// findBases returns, for the files and layers of current, the blob that each replaces in old.
func findBases(ctx context.Context, current, old ImageWithBlobs) (map[v1.Hash]v1.Descriptor, error) {
	bases := map[v1.Hash]v1.Descriptor{}
	for _, arch := range current.Image.Architectures() {
		oldFiles := old.Image.FilesFor(arch)
		for _, file := range current.Image.FilesFor(arch) {
			if at := slices.IndexFunc(oldFiles, func(f image.File) bool { return f.Path == file.Path }); at >= 0 {
				bases[file.Blob.Digest] = oldFiles[at].Blob
			}
		}
	}
	variants, err := listVariants(ctx, current)
	if err != nil {
		return nil, err
	}
	oldVariants, err := listVariants(ctx, old)
	if err != nil {
		return nil, err
	}
	for _, v := range variants {
		for _, older := range oldVariants {
			if older.repository != v.repository || older.architecture != v.architecture {
				continue
			}
			for i, layer := range v.layers {
				if at, found := delta.Predecessor(v.layers, i, older.layers); found {
					bases[layer.Digest] = older.layers[at]
				}
			}
		}
	}
	return bases, nil
}

func listVariants(ctx context.Context, of ImageWithBlobs) ([]variant, error) {
	var variants []variant
	for _, container := range of.Image.Containers {
		parts, err := image.Walk(ctx, of.Blobs, container.Root)
		if err != nil {
			return nil, err
		}
		for _, part := range parts {
			if !part.MediaType.IsImage() {
				continue
			}
			manifest, err := image.ReadJSON[v1.Manifest](ctx, of.Blobs, part)
			if err != nil {
				return nil, err
			}
			found := variant{repository: container.Name[:max(0, strings.LastIndex(container.Name, ":"))], layers: manifest.Layers}
			if part.Platform != nil {
				found.architecture = part.Platform.Architecture
			}
			variants = append(variants, found)
		}
	}
	return variants, nil
}
