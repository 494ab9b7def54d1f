// Package container builds and imports container images without a container engine.
package container

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/distribution/reference"
)

// Name is a container image's reference, normalized as in containerd.
type Name struct {
	// Repository includes the registry, such as "docker.io/library/nginx".
	Repository string
	// Tag and Digest are empty unless the reference has them.
	Tag, Digest string
}

// ParseName parses a reference such as "nginx:1.29".
func ParseName(text string) (Name, error) {
	named, err := reference.ParseNormalizedNamed(text)
	if strings.Contains(text, "://") {
		return Name{}, fmt.Errorf("%q is not an image name: remove the scheme, and use --plain-http for a registry without TLS", text)
	} else if err != nil {
		return Name{}, fmt.Errorf("%q is not an image name: %w", text, err)
	}
	name := Name{Repository: named.Name()}
	if tagged, ok := named.(reference.Tagged); ok {
		name.Tag = tagged.Tag()
	}
	if digested, ok := named.(reference.Digested); ok {
		name.Digest = digested.Digest().String()
	}
	return name, nil
}

// TagOrLatest returns the tag, or "latest" if there is none.
func (n Name) TagOrLatest() string { return cmp.Or(n.Tag, "latest") }

// Tagged returns the repository and a tag. A name without a tag gets one made from its digest, or "latest".
func (n Name) Tagged() string {
	if n.Tag == "" && n.Digest != "" {
		return n.Repository + ":" + strings.Replace(n.Digest, ":", "-", 1)
	}
	return n.Repository + ":" + n.TagOrLatest()
}

// String returns the full reference to pull.
func (n Name) String() string {
	switch {
	case n.Digest == "":
		return n.Tagged()
	case n.Tag == "":
		return n.Repository + "@" + n.Digest
	}
	return n.Tagged() + "@" + n.Digest
}
