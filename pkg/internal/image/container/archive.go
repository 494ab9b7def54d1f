package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

const (
	dockerManifest = "manifest.json"
	containerdName = "io.containerd.image.name"
)

// ListArchive returns the images of an OCI or Docker archive, and their blobs. An image that the
// archive does not name has an empty Name.
func ListArchive(ctx context.Context, archive *image.Archive) ([]image.ContainerImage, image.Blobs, error) {
	index, err := archive.Index()
	if errors.Is(err, fs.ErrNotExist) {
		return listDocker(archive)
	} else if err != nil {
		return nil, nil, err
	}
	if _, err := image.Load(ctx, archive, index.Manifests[0]); err == nil {
		return nil, nil, errors.New("it contains a cluster image, not a container image: use it with --image or FROM")
	}
	var found []image.ContainerImage
	for _, root := range index.Manifests {
		name := root.Annotations[image.NameAnnotation]
		if !strings.ContainsAny(name, ":/") { // a tag alone does not identify the repository
			name = ""
		}
		if name, err = normalizeName(cmp.Or(root.Annotations[containerdName], name)); err != nil {
			return nil, nil, err
		}
		found = append(found, image.ContainerImage{Name: name, Root: image.StripDescriptor(root)})
	}
	generated := image.MemoryBlobs{}
	found, err = joinVariants(ctx, archive, generated, found)
	return found, image.UnionBlobs{generated, archive}, err
}

// joinVariants gives an index to the images that have the same name, or none, and differ in their platform. Some tools
// list those directly in index.json.
func joinVariants(ctx context.Context, blobs image.Blobs, generated image.MemoryBlobs, found []image.ContainerImage) (joined []image.ContainerImage, err error) {
	for len(found) > 0 {
		name := found[0].Name
		hasName := func(c image.ContainerImage) bool { return c.Name == name }
		group := lists.Filter(found, hasName)
		found = slices.DeleteFunc(found, hasName)
		if variants := distinctVariants(ctx, blobs, group); len(variants) > 1 {
			group = group[:1]
			if group[0].Root, err = image.AddIndex(generated, variants); err != nil {
				return nil, err
			}
		}
		joined = append(joined, group...)
	}
	return joined, nil
}

// distinctVariants returns the images' manifests, or nil unless each is readable and for another platform.
func distinctVariants(ctx context.Context, blobs image.Blobs, images []image.ContainerImage) (variants []v1.Descriptor) {
	for _, c := range images {
		listed, err := listVariants(ctx, blobs, c.Root)
		if err != nil || c.Root.MediaType.IsIndex() {
			return nil
		}
		// Attestations all have the platform unknown/unknown.
		if p := listed[0].Platform; p.OS == "linux" && slices.ContainsFunc(variants, func(other v1.Descriptor) bool { return other.Platform.Equals(*p) }) {
			return nil
		}
		variants = append(variants, listed[0])
	}
	return variants
}

func normalizeName(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	name, err := ParseName(text)
	return name.Tagged(), err
}

// dockerBlobs looks up the entries of a Docker archive by digest, although their file names are not digests.
type dockerBlobs struct {
	archive *image.Archive
	entries map[v1.Hash]string
}

func (d dockerBlobs) Open(_ context.Context, digest v1.Hash) (io.ReadCloser, error) {
	name, ok := d.entries[digest]
	if !ok {
		return nil, fs.ErrNotExist
	}
	entry, err := d.archive.Entry(name)
	return io.NopCloser(entry), err
}

func listDocker(archive *image.Archive) ([]image.ContainerImage, image.Blobs, error) {
	var listed tarball.Manifest
	if _, err := archive.ReadJSON(dockerManifest, &listed); errors.Is(err, fs.ErrNotExist) {
		return nil, nil, errors.New("it is neither an OCI nor a Docker archive: create one with `docker save` or `podman save`")
	} else if err != nil {
		return nil, nil, err
	}
	if len(listed) == 0 {
		return nil, nil, fmt.Errorf("%s lists no image", dockerManifest)
	}
	generated, blobs := image.MemoryBlobs{}, dockerBlobs{archive, map[v1.Hash]string{}}
	var found []image.ContainerImage
	for _, saved := range listed {
		root, err := blobs.describe(generated, saved)
		if err != nil {
			return nil, nil, err
		}
		if len(saved.RepoTags) == 0 {
			found = append(found, image.ContainerImage{Root: root})
		}
		for _, tag := range saved.RepoTags {
			name, err := normalizeName(tag)
			if err != nil {
				return nil, nil, err
			}
			found = append(found, image.ContainerImage{Name: name, Root: root})
		}
	}
	return found, image.UnionBlobs{generated, blobs}, nil
}

// describe builds an OCI manifest, because a Docker archive has none.
func (d dockerBlobs) describe(generated image.MemoryBlobs, saved tarball.Descriptor) (v1.Descriptor, error) {
	var config v1.ConfigFile
	raw, err := d.archive.ReadJSON(saved.Config, &config)
	if err != nil {
		return v1.Descriptor{}, err
	}
	if len(config.RootFS.DiffIDs) != len(saved.Layers) {
		return v1.Descriptor{}, fmt.Errorf("%s lists %d layers, but %s lists %d", saved.Config, len(config.RootFS.DiffIDs), dockerManifest, len(saved.Layers))
	}
	layers := make([]v1.Descriptor, len(saved.Layers))
	for i, name := range saved.Layers {
		if layers[i], err = d.describeLayer(name, config.RootFS.DiffIDs[i]); err != nil {
			return v1.Descriptor{}, err
		}
		d.entries[layers[i].Digest] = name
	}
	return image.AddJSON(generated, types.OCIManifestSchema1, newManifest(generated.Add(types.OCIConfigJSON, raw), layers))
}

func (d dockerBlobs) describeLayer(name string, diffID v1.Hash) (v1.Descriptor, error) {
	entry, err := d.archive.Entry(name)
	if err != nil {
		return v1.Descriptor{}, err
	}
	plain, mediaType, err := Decompress(entry)
	if err != nil {
		return v1.Descriptor{}, fmt.Errorf("layer %s: %w", name, err)
	}
	defer plain.Close()
	layer := v1.Descriptor{MediaType: mediaType, Size: entry.Size(), Digest: diffID}
	if mediaType == types.OCIUncompressedLayer {
		return layer, nil
	}
	// The archive has no digest of the compressed data, so corruption is detected only by decompressing it.
	if got, _, err := v1.SHA256(plain); err != nil || got != diffID {
		return layer, fmt.Errorf("layer %s is %w: it does not decompress to %s", name, image.ErrCorrupt, diffID)
	}
	layer.Digest, _, err = v1.SHA256(io.NewSectionReader(entry, 0, entry.Size()))
	return layer, err
}
