package image

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// The index of a cluster image lists, in this order: a manifest whose config is the Image as JSON,
// a manifest for each architecture whose layers are the files, every container image, and a manifest
// whose layers are the container images' original indexes (ContainerImage.Origin), if any has one. An original index
// is the one from before other platforms were removed. So any OCI tool can copy the image.
const (
	// FileType is the media type of a file's blob.
	FileType types.MediaType = "application/vnd.yurtadm.file.v1+zstd"
	// OriginType is the media type of a container's original index, which is stored without some of its platform
	// variants. OCI tools treat it as an opaque blob, and so do not look for the missing variants.
	OriginType types.MediaType = "application/vnd.yurtadm.origin.v1+json"
	// NameAnnotation names an entry of an OCI index.
	NameAnnotation = "org.opencontainers.image.ref.name"

	contentsTypePrefix                 = "application/vnd.yurtadm.image."
	contentsType       types.MediaType = contentsTypePrefix + "v1+json"
	// perPoolContentsType is for an image with per-pool applications, which an older yurtadm would install only once.
	perPoolContentsType types.MediaType = contentsTypePrefix + "v2+json"
	filesType                           = "application/vnd.yurtadm.files.v1"
	originsType                         = "application/vnd.yurtadm.origins.v1"
	emptyType           types.MediaType = "application/vnd.oci.empty.v1+json"
)

// Load reads the image whose index is root. It reads only the index, its first manifest and that manifest's config.
// An image that was built without a name gets the name from root's annotation.
func Load(ctx context.Context, blobs Blobs, root v1.Descriptor) (*Image, error) {
	index, err := ReadJSON[v1.IndexManifest](ctx, blobs, root)
	if err != nil {
		return nil, err
	}
	if len(index.Manifests) == 0 || !strings.HasPrefix(index.Manifests[0].ArtifactType, contentsTypePrefix) {
		return nil, fmt.Errorf("%s is not a cluster image: build one with `yurtadm image build`", root.Digest)
	}
	if format := index.Manifests[0].ArtifactType; format != string(contentsType) && format != string(perPoolContentsType) {
		return nil, fmt.Errorf("%s has the format %s, which needs a newer yurtadm", root.Digest, format)
	}
	manifest, err := ReadJSON[v1.Manifest](ctx, blobs, index.Manifests[0])
	if err != nil {
		return nil, err
	}
	img, err := ReadJSON[Image](ctx, blobs, manifest.Config)
	if err != nil {
		return nil, err
	}
	img.Root = v1.Descriptor{MediaType: types.OCIImageIndex, Size: root.Size, Digest: root.Digest}
	if img.Name == "" {
		img.Name = root.Annotations[NameAnnotation]
	}
	for _, file := range img.AllFiles() {
		if err := file.Validate(); err != nil {
			return nil, err
		}
	}
	return img, nil
}

// Encode is the reverse of Load: it sets Root, and returns the index, manifest and config blobs that it created.
func (i *Image) Encode() (MemoryBlobs, error) {
	for _, file := range i.AllFiles() {
		if err := file.Validate(); err != nil {
			return nil, err
		}
	}
	blobs, format := MemoryBlobs{}, contentsType
	if slices.ContainsFunc(i.Applications, func(app Application) bool { return app.PerPool }) {
		format = perPoolContentsType
	}
	config, err := AddJSON(blobs, format, i)
	if err != nil {
		return nil, err
	}
	if config.Size > MaxDocumentSize {
		return nil, fmt.Errorf("the image's Kubernetes manifests have %d bytes, and the limit is %d", config.Size, MaxDocumentSize)
	}
	contents, err := addArtifact(blobs, string(format), config, nil)
	if err != nil {
		return nil, err
	}
	entries := []v1.Descriptor{contents}
	for _, arch := range i.Architectures() {
		files, err := addArtifact(blobs, filesType, addEmpty(blobs), lists.Map(i.FilesFor(arch), func(file File) v1.Descriptor { return file.Blob }))
		if err != nil {
			return nil, err
		}
		files.Platform = &v1.Platform{OS: "linux", Architecture: arch}
		entries = append(entries, files)
	}
	for _, container := range i.Containers {
		entries = append(entries, WithName(container.Root, container.Name))
	}
	if origins := i.originalIndexes(); len(origins) > 0 {
		entry, err := addArtifact(blobs, originsType, addEmpty(blobs), origins)
		if err != nil {
			return nil, err
		}
		entries = append(entries, entry)
	}
	i.Root, err = AddIndex(blobs, entries)
	return blobs, err
}

// originalIndexes returns the containers' original indexes, except those that are the complete Root of another container.
func (i *Image) originalIndexes() []v1.Descriptor {
	var origins []v1.Descriptor
	for _, c := range i.Containers {
		if c.Origin != nil && !slices.ContainsFunc(i.Containers, func(other ContainerImage) bool { return other.Root.Digest == c.Origin.Digest }) {
			origins = append(origins, *c.Origin)
		}
	}
	return origins
}

// AllFiles returns the files of every architecture, including those under WorkDir.
func (i *Image) AllFiles() []File {
	var files []File
	for _, arch := range i.Architectures() {
		files = slices.Concat(files, i.FilesFor(arch))
	}
	return files
}

// WithName returns desc with the name annotation of an index entry.
func WithName(desc v1.Descriptor, name string) v1.Descriptor {
	desc.Annotations = map[string]string{NameAnnotation: name}
	return desc
}

// AddJSON stores a value as a JSON blob.
func AddJSON[T any](blobs MemoryBlobs, mediaType types.MediaType, value T) (v1.Descriptor, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return v1.Descriptor{}, err
	}
	return blobs.Add(mediaType, data), nil
}

// AddIndex stores an OCI index of entries.
func AddIndex(blobs MemoryBlobs, entries []v1.Descriptor) (v1.Descriptor, error) {
	return AddJSON(blobs, types.OCIImageIndex, v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: entries})
}

func addEmpty(blobs MemoryBlobs) v1.Descriptor {
	return blobs.Add(emptyType, []byte("{}"))
}

func addArtifact(blobs MemoryBlobs, artifactType string, config v1.Descriptor, layers []v1.Descriptor) (v1.Descriptor, error) {
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, ArtifactType: artifactType, Config: config, Layers: layers}
	if len(layers) == 0 { // some registries reject a manifest without layers
		manifest.Layers = []v1.Descriptor{addEmpty(blobs)}
	}
	desc, err := AddJSON(blobs, manifest.MediaType, manifest)
	desc.ArtifactType = artifactType
	return desc, err
}

// StripDescriptor returns a descriptor with only the media type, digest and size.
func StripDescriptor(d v1.Descriptor) v1.Descriptor {
	return v1.Descriptor{MediaType: d.MediaType, Digest: d.Digest, Size: d.Size}
}
