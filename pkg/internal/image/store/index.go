package store

import (
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// Index lists the images in the image store. The zero value is an empty store.
type Index struct {
	// Generation orders the copies of the index on different control planes. Every writer must increment it. It is
	// unrelated to the cluster record's generation.
	Generation int64
	// ClusterImages are in the order they were added. Two may share a name, but not a digest.
	ClusterImages []ClusterImage
	// UserContainerImages are the container images that users added separately from any cluster image, one for each name.
	UserContainerImages []image.ContainerImage
}

// ClusterImage is a cluster image and the container images bundled with it.
type ClusterImage struct {
	Name string
	// Root points at the OCI index of the cluster image.
	Root       v1.Descriptor
	Containers []image.ContainerImage
}

// Newest returns a copy of the index with the highest generation. Interrupted writers can leave
// different indexes of one generation: those are merged, so that no image in use is lost.
func Newest(indexes ...Index) Index {
	var newest Index
	for _, index := range indexes {
		if index.Generation < newest.Generation {
			continue
		}
		if index.Generation > newest.Generation {
			newest = Index{Generation: index.Generation}
		}
		for _, cluster := range index.ClusterImages {
			newest.AddClusterImage(cluster)
		}
		for _, container := range index.UserContainerImages {
			if newest.findUserContainer(container.Name) < 0 {
				newest.AddContainer(container)
			}
		}
	}
	return newest
}

// HasClusterImage reports whether the index lists a cluster image.
func (x *Index) HasClusterImage(digest v1.Hash) bool { return x.findClusterImage(digest) >= 0 }

// AddClusterImage adds a cluster image with its containers, and reports whether it was new.
func (x *Index) AddClusterImage(cluster ClusterImage) bool {
	if x.findClusterImage(cluster.Root.Digest) >= 0 {
		return false
	}
	x.ClusterImages = append(x.ClusterImages, cluster)
	return true
}

// RemoveClusterImage removes a cluster image with its containers, and reports whether it was there.
func (x *Index) RemoveClusterImage(digest v1.Hash) bool {
	i := x.findClusterImage(digest)
	if i < 0 {
		return false
	}
	x.ClusterImages = slices.Delete(x.ClusterImages, i, i+1)
	return true
}

// AddContainer adds a user's container image, or points its name to a new digest, and reports
// whether that changed anything.
func (x *Index) AddContainer(container image.ContainerImage) bool {
	i := x.findUserContainer(container.Name)
	switch {
	case i < 0:
		x.UserContainerImages = append(x.UserContainerImages, container)
	case x.UserContainerImages[i].Root.Digest == container.Root.Digest && x.UserContainerImages[i].HasDigest(container.Digest().String()):
		return false
	default:
		x.UserContainerImages[i] = container
	}
	return true
}

// RemoveContainer removes a user's container image, and reports whether it was there.
func (x *Index) RemoveContainer(name string) bool {
	i := x.findUserContainer(name)
	if i < 0 {
		return false
	}
	x.UserContainerImages = slices.Delete(x.UserContainerImages, i, i+1)
	return true
}

// Resolve returns the container image of that full name. A user's image has priority, then the
// oldest cluster image's, so that upgrading one pool never changes what a tag means in another.
func (x *Index) Resolve(name string) (v1.Descriptor, bool) {
	for _, container := range x.Containers() {
		if container.Name == name {
			return container.Root, true
		}
	}
	return v1.Descriptor{}, false
}

// Containers returns every container image: UserContainerImages, then each cluster image's.
func (x *Index) Containers() []image.ContainerImage {
	all := slices.Clone(x.UserContainerImages)
	for _, cluster := range x.ClusterImages {
		all = append(all, cluster.Containers...)
	}
	return all
}

// Roots returns, without duplicates, the descriptors that directly or indirectly reference every blob of the store.
func (x *Index) Roots() []v1.Descriptor {
	var roots []v1.Descriptor
	seen := map[v1.Hash]bool{}
	add := func(root v1.Descriptor) {
		if !seen[root.Digest] {
			seen[root.Digest] = true
			roots = append(roots, root)
		}
	}
	for _, cluster := range x.ClusterImages {
		add(cluster.Root)
	}
	for _, container := range x.Containers() {
		add(container.Root)
	}
	// Original indexes, from before other platforms were removed, come last. So one that is also a container's
	// Root keeps that media type.
	for _, container := range x.Containers() {
		if container.Origin != nil {
			add(*container.Origin)
		}
	}
	return roots
}

func (x *Index) findClusterImage(digest v1.Hash) int {
	return slices.IndexFunc(x.ClusterImages, func(c ClusterImage) bool { return c.Root.Digest == digest })
}

func (x *Index) findUserContainer(name string) int {
	return slices.IndexFunc(x.UserContainerImages, func(c image.ContainerImage) bool { return c.Name == name })
}
