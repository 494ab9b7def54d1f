package container

import (
	"errors"
	"fmt"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// ErrNotBundled is returned by Find if no container image matches the name.
var ErrNotBundled = errors.New("not in the cluster image")

// Repository returns a container's name without its tag.
func Repository(c image.ContainerImage) string {
	return c.Name[:max(strings.LastIndex(c.Name, ":"), 0)]
}

// Find returns the container that matches a name. A name with neither tag nor digest matches the tag "latest",
// or else the only container of its repository.
func Find(containers []image.ContainerImage, name Name) (image.ContainerImage, error) {
	var sameRepository []image.ContainerImage
	for _, c := range containers {
		if Repository(c) != name.Repository {
			continue
		}
		// A digest also matches if the image had it in its registry, before other platforms were removed.
		sameDigest := name.Digest != "" && (c.HasDigest(name.Digest) || name.Digest == c.Root.Annotations[image.OriginAnnotation])
		switch {
		case c.Name == name.Tagged() && (name.Digest == "" || sameDigest), name.Tag == "" && sameDigest:
			return c, nil
		case c.Name == name.Tagged():
			return c, fmt.Errorf("%s was requested, but the cluster image contains %s: one tag cannot have two digests", name, c.PinnedName())
		}
		sameRepository = append(sameRepository, c)
	}
	switch {
	case name.Tag != "" || name.Digest != "" || len(sameRepository) == 0:
		return image.ContainerImage{}, fmt.Errorf("%s is %w", name, ErrNotBundled)
	case len(sameRepository) > 1:
		return image.ContainerImage{}, fmt.Errorf("%s is ambiguous, it could be %s or %s: add a tag", name.Repository, sameRepository[0].Name, sameRepository[1].Name)
	}
	return sameRepository[0], nil
}
