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

// Import copies a container image into a folder and returns its root there. It keeps the Linux
// variants for arches, which must all exist; without arches, every Linux variant that from holds.
// The digest stays the same unless a variant was dropped or a layer had to be compressed.
func Import(ctx context.Context, into layout.Folder, from image.Blobs, root v1.Descriptor, arches []string) (v1.Descriptor, error) {
	listed, err := listVariants(ctx, from, root)
	if err != nil {
		return root, err
	}
	var kept []v1.Descriptor
	for _, variant := range listed {
		if p := variant.Platform; p.OS != "linux" || len(arches) > 0 && !slices.Contains(arches, p.Architecture) {
			continue
		}
		imported, err := importVariant(ctx, into, from, variant)
		if errors.Is(err, errAbsent) && len(arches) == 0 {
			continue
		} else if err != nil {
			return root, err
		}
		kept = append(kept, imported)
	}
	for _, arch := range arches {
		if !slices.ContainsFunc(kept, func(d v1.Descriptor) bool { return d.Platform.Architecture == arch }) {
			return root, fmt.Errorf("the image has nothing for linux/%s", arch)
		}
	}
	switch {
	case len(kept) == 0:
		return root, errors.New("the image has nothing for Linux")
	case root.MediaType.IsImage():
		return image.Bare(kept[0]), nil
	case slices.EqualFunc(kept, listed, func(a, b v1.Descriptor) bool { return a.Digest == b.Digest }):
		return image.Bare(root), into.Copy(ctx, from, root)
	}
	return addIndex(ctx, into, kept)
}

// errAbsent marks a variant that an index lists and the archive leaves out, as `docker save` does.
var errAbsent = errors.New("is listed, but absent")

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
			return nil, fmt.Errorf("%s has the type %q, which is not a container image's", variant.Digest, variant.MediaType)
		}
		if variant.Platform != nil {
			continue
		}
		manifest, err := image.ReadJSON[v1.Manifest](ctx, blobs, variant)
		if err != nil {
			return nil, err
		}
		if !manifest.Config.MediaType.IsConfig() {
			return nil, fmt.Errorf("it holds %s, which is not a container image", manifest.Config.MediaType)
		}
		config, err := image.ReadJSON[v1.ConfigFile](ctx, blobs, manifest.Config)
		if err != nil {
			return nil, err
		}
		variants[i].Platform = &v1.Platform{OS: config.OS, Architecture: config.Architecture, Variant: config.Variant}
	}
	return variants, nil
}

func importVariant(ctx context.Context, into layout.Folder, from image.Blobs, variant v1.Descriptor) (v1.Descriptor, error) {
	manifest, err := image.ReadJSON[v1.Manifest](ctx, from, variant)
	if errors.Is(err, fs.ErrNotExist) {
		return variant, fmt.Errorf("the variant for %s %w", variant.Platform, errAbsent)
	} else if err != nil {
		return variant, err
	}
	unchanged, compressed := []v1.Descriptor{manifest.Config}, false
	for i, layer := range manifest.Layers {
		if layer.MediaType != types.OCIUncompressedLayer && layer.MediaType != types.DockerUncompressedLayer {
			unchanged = append(unchanged, layer)
			continue
		}
		packed, err := into.Compress(func(w io.Writer) error { return image.CopyBlob(ctx, w, from, layer) })
		if err != nil {
			return variant, err
		}
		manifest.Layers[i], compressed = typed(packed.Blob, types.OCILayerZStd), true
	}
	if err := into.Copy(ctx, from, unchanged...); err != nil {
		return variant, err
	}
	if !compressed {
		return variant, into.Copy(ctx, from, variant)
	}
	return addManifest(ctx, into, manifest.Config, manifest.Layers, variant.Platform)
}

func addManifest(ctx context.Context, into layout.Folder, config v1.Descriptor, layers []v1.Descriptor, platform *v1.Platform) (v1.Descriptor, error) {
	made := image.Memory{}
	desc, err := image.AddJSON(made, types.OCIManifestSchema1, manifestOf(config, layers))
	if err != nil {
		return desc, err
	}
	desc.Platform = platform
	return desc, into.Copy(ctx, made, desc)
}

func manifestOf(config v1.Descriptor, layers []v1.Descriptor) v1.Manifest {
	return v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: typed(config, types.OCIConfigJSON), Layers: layers}
}

func addIndex(ctx context.Context, into layout.Folder, variants []v1.Descriptor) (v1.Descriptor, error) {
	made := image.Memory{}
	desc, err := image.AddIndex(made, variants)
	if err != nil {
		return desc, err
	}
	return desc, into.Copy(ctx, made, desc)
}

func typed(desc v1.Descriptor, mediaType types.MediaType) v1.Descriptor {
	return v1.Descriptor{MediaType: mediaType, Size: desc.Size, Digest: desc.Digest}
}
