package container

import (
	"errors"
	"fmt"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// ErrNotBundled is Find's answer for a name that no container has.
var ErrNotBundled = errors.New("not in the cluster image")

// Repository returns a container's name without its tag.
func Repository(c image.Container) string {
	return c.Name[:max(strings.LastIndex(c.Name, ":"), 0)]
}

// Find returns the container that a name stands for. A name with neither tag nor digest stands for
// the tag "latest", or else for the only container of its repository.
func Find(containers []image.Container, name Name) (image.Container, error) {
	var siblings []image.Container
	for _, c := range containers {
		if Repository(c) != name.Repository {
			continue
		}
		sameDigest := name.Digest != "" && (c.HasDigest(name.Digest) || name.Digest == c.Root.Annotations[image.OriginAnnotation])
		switch {
		case c.Name == name.Tagged() && (name.Digest == "" || sameDigest), name.Tag == "" && sameDigest:
			return c, nil
		case c.Name == name.Tagged():
			return c, fmt.Errorf("%s is asked for, but the cluster image holds %s: one tag cannot have two digests", name, c.Pinned())
		}
		siblings = append(siblings, c)
	}
	switch {
	case name.Tag != "" || name.Digest != "" || len(siblings) == 0:
		return image.Container{}, fmt.Errorf("%s is %w", name, ErrNotBundled)
	case len(siblings) > 1:
		return image.Container{}, fmt.Errorf("%s could mean %s or %s: give it a tag", name.Repository, siblings[0].Name, siblings[1].Name)
	}
	return siblings[0], nil
}
