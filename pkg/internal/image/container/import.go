package container

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
)

// ImportOptions select the parts of a container image to import.
type ImportOptions struct {
	// Arches must all exist. If it is empty, every available Linux variant is kept.
	Arches []string
	// KeepUncompressed leaves uncompressed layers as they are, for an image that is referenced by digest.
	KeepUncompressed bool
}

// Import copies the Linux variants (one for each platform) of a container image into a directory, and returns the
// imported image. It can still be pulled by its original digest, unless a layer was compressed: if variants are
// dropped, the original index is kept as the container's Origin.
func Import(ctx context.Context, into layout.Directory, from image.Blobs, c image.ContainerImage, o ImportOptions) (image.ContainerImage, error) {
	listed, err := listVariants(ctx, from, c.Root)
	if err != nil {
		return c, err
	}
	var kept []v1.Descriptor
	compressed := false
	for _, variant := range listed {
		if p := variant.Platform; p.OS != "linux" || len(o.Arches) > 0 && !slices.Contains(o.Arches, p.Architecture) {
			continue
		}
		imported, err := importVariant(ctx, into, from, variant, o.KeepUncompressed)
		if errors.Is(err, errVariantMissing) && len(o.Arches) == 0 {
			continue
		} else if err != nil {
			return c, err
		}
		kept, compressed = append(kept, imported), compressed || imported.Digest != variant.Digest
	}
	for _, arch := range o.Arches {
		if !slices.ContainsFunc(kept, func(d v1.Descriptor) bool { return d.Platform.Architecture == arch }) {
			return c, fmt.Errorf("the image has no variant for linux/%s", arch)
		}
	}
	switch {
	case len(kept) == 0:
		return c, errors.New("the image has no variant for Linux")
	case c.Root.MediaType.IsImage():
		c.Root = image.StripDescriptor(kept[0])
	case !compressed && len(kept) == len(listed):
		c.Root, err = image.StripDescriptor(c.Root), into.Copy(ctx, from, c.Root)
	default:
		if !compressed && c.Origin == nil {
			c.Origin = new(withMediaType(c.Root, image.OriginType))
		}
		c.Root, err = addIndex(ctx, into, kept)
	}
	if err == nil && c.Origin != nil {
		err = into.Copy(ctx, from, *c.Origin)
	}
	return c, err
}

// errVariantMissing means that the index lists a variant which the archive omits. `docker save` writes such archives.
var errVariantMissing = errors.New("is listed in the index, but missing")

// listVariants returns the manifests of an image, each with its platform.
func listVariants(ctx context.Context, blobs image.Blobs, root v1.Descriptor) ([]v1.Descriptor, error) {
	variants := []v1.Descriptor{root}
	if root.MediaType.IsIndex() {
		index, err := image.ReadJSON[v1.IndexManifest](ctx, blobs, root)
		if err != nil {
			return nil, err
		}
		variants = index.Manifests
	}
	for i, variant := range variants {
		if !variant.MediaType.IsImage() {
			return nil, fmt.Errorf("%s has the media type %q, which is not a container image type", variant.Digest, variant.MediaType)
		}
		if variant.Platform != nil {
			continue
		}
		manifest, err := image.ReadJSON[v1.Manifest](ctx, blobs, variant)
		if err != nil {
			return nil, err
		}
		if !manifest.Config.MediaType.IsConfig() {
			return nil, fmt.Errorf("it contains %s, which is not a container image", manifest.Config.MediaType)
		}
		config, err := image.ReadJSON[v1.ConfigFile](ctx, blobs, manifest.Config)
		if err != nil {
			return nil, err
		}
		variants[i].Platform = &v1.Platform{OS: config.OS, Architecture: config.Architecture, Variant: config.Variant}
	}
	return variants, nil
}

func importVariant(ctx context.Context, into layout.Directory, from image.Blobs, variant v1.Descriptor, keepUncompressed bool) (v1.Descriptor, error) {
	manifest, err := image.ReadJSON[v1.Manifest](ctx, from, variant)
	if errors.Is(err, fs.ErrNotExist) {
		return variant, fmt.Errorf("the variant for %s %w", variant.Platform, errVariantMissing)
	} else if err != nil {
		return variant, err
	}
	unchanged, compressed := []v1.Descriptor{manifest.Config}, false
	for i, layer := range manifest.Layers {
		if keepUncompressed || layer.MediaType != types.OCIUncompressedLayer && layer.MediaType != types.DockerUncompressedLayer {
			unchanged = append(unchanged, layer)
			continue
		}
		packed, err := into.Compress(func(w io.Writer) error { return image.CopyBlob(ctx, w, from, layer) })
		if err != nil {
			return variant, err
		}
		manifest.Layers[i], compressed = withMediaType(packed.Blob, types.OCILayerZStd), true
	}
	if err := into.Copy(ctx, from, unchanged...); err != nil {
		return variant, err
	}
	if !compressed {
		return variant, into.Copy(ctx, from, variant)
	}
	return addManifest(ctx, into, manifest.Config, manifest.Layers, variant.Platform)
}

func addManifest(ctx context.Context, into layout.Directory, config v1.Descriptor, layers []v1.Descriptor, platform *v1.Platform) (v1.Descriptor, error) {
	generated := image.MemoryBlobs{}
	desc, err := image.AddJSON(generated, types.OCIManifestSchema1, newManifest(config, layers))
	if err != nil {
		return desc, err
	}
	desc.Platform = platform
	return desc, into.Copy(ctx, generated, desc)
}

func newManifest(config v1.Descriptor, layers []v1.Descriptor) v1.Manifest {
	return v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: withMediaType(config, types.OCIConfigJSON), Layers: layers}
}

func addIndex(ctx context.Context, into layout.Directory, variants []v1.Descriptor) (v1.Descriptor, error) {
	generated := image.MemoryBlobs{}
	desc, err := image.AddIndex(generated, variants)
	if err != nil {
		return desc, err
	}
	return desc, into.Copy(ctx, generated, desc)
}

func withMediaType(desc v1.Descriptor, mediaType types.MediaType) v1.Descriptor {
	return v1.Descriptor{MediaType: mediaType, Size: desc.Size, Digest: desc.Digest}
}
