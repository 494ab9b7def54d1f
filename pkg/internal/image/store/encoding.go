package store

import (
	"encoding/json"
	"fmt"
	"strconv"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

const (
	formatVersion = "1"

	// Annotations on the index.
	versionKey    = "io.yurtadm.store.version"
	generationKey = "io.yurtadm.store.generation"

	// The annotation on each entry of the index, and its values.
	kindKey = "io.yurtadm.store.kind"

	kindClusterImage     = "cluster-image"
	kindBundledContainer = "bundled-container" // belongs to the cluster image before it
	kindAdded            = "added-container"   // added by a user, separately from any cluster image
)

// Marshal returns the index as an OCI index.json.
func (x *Index) Marshal() ([]byte, error) {
	entries := []v1.Descriptor{}
	add := func(kind, name string, root v1.Descriptor) {
		entry := image.StripDescriptor(root)
		entry.Annotations = map[string]string{kindKey: kind, image.NameAnnotation: name}
		entries = append(entries, entry)
	}
	// A container's origin is its original OCI index, from before other platforms were removed. It is an entry of
	// the same kind, which is named after the container and its digest.
	addContainers := func(kind string, containers []image.ContainerImage) {
		for _, container := range containers {
			add(kind, container.Name, container.Root)
		}
		for _, container := range containers {
			if container.Origin != nil {
				add(kind, container.PinnedName(), *container.Origin)
			}
		}
	}
	for _, cluster := range x.ClusterImages {
		add(kindClusterImage, cluster.Name, cluster.Root)
		addContainers(kindBundledContainer, cluster.Containers)
	}
	addContainers(kindAdded, x.UserContainerImages)
	data, err := json.Marshal(v1.IndexManifest{
		SchemaVersion: 2,
		MediaType:     types.OCIImageIndex,
		Manifests:     entries,
		Annotations: map[string]string{
			versionKey:    formatVersion,
			generationKey: strconv.FormatInt(x.Generation, 10),
		},
	})
	if err != nil {
		return nil, fmt.Errorf("encode the image store's index: %w", err)
	}
	return append(data, '\n'), nil
}

// ParseIndex reads what Marshal wrote. Descriptors keep their media type, digest and size.
func ParseIndex(data []byte) (Index, error) {
	var manifest v1.IndexManifest
	if err := json.Unmarshal(data, &manifest); err != nil {
		return Index{}, fmt.Errorf("the image store's index is corrupt: %w", err)
	}
	if version := manifest.Annotations[versionKey]; version != formatVersion {
		return Index{}, fmt.Errorf("the image store's index has format %q but this program supports %q: use the yurtadm version that wrote it", version, formatVersion)
	}
	generation, err := strconv.ParseUint(manifest.Annotations[generationKey], 10, 63)
	if err != nil {
		return Index{}, fmt.Errorf("the image store's index has no valid generation: %w", err)
	}
	index := Index{Generation: int64(generation)}
	for i, entry := range manifest.Manifests {
		kind, name := entry.Annotations[kindKey], entry.Annotations[image.NameAnnotation]
		switch {
		case entry.Digest.Hex == "":
			return Index{}, fmt.Errorf("entry %d (%q) of the image store's index has no digest", i+1, name)
		case kind == kindClusterImage:
			index.ClusterImages = append(index.ClusterImages, ClusterImage{Name: name, Root: image.StripDescriptor(entry)})
		case kind == kindBundledContainer && len(index.ClusterImages) > 0:
			owner := &index.ClusterImages[len(index.ClusterImages)-1]
			owner.Containers = appendEntry(owner.Containers, name, entry)
		case kind == kindAdded:
			index.UserContainerImages = appendEntry(index.UserContainerImages, name, entry)
		default:
			return Index{}, fmt.Errorf("entry %d (%q) of the image store's index has the unexpected kind %q", i+1, name, kind)
		}
	}
	return index, nil
}

// appendEntry adds a container, or sets the origin of one. An origin without a container is ignored.
func appendEntry(containers []image.ContainerImage, name string, entry v1.Descriptor) []image.ContainerImage {
	if entry.MediaType != image.OriginType {
		return append(containers, image.ContainerImage{Name: name, Root: image.StripDescriptor(entry)})
	}
	for i, container := range containers {
		if container.PinnedName() == name {
			containers[i].Origin = new(image.StripDescriptor(entry))
		}
	}
	return containers
}
