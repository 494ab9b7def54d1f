// Package image reads cluster images: one OCI index that holds a site's whole software.
package image

import (
	"context"
	"io"
	"io/fs"
	"maps"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Blobs is anything that holds blobs by digest: an archive, a folder, a host's image store.
// The error for a blob that it lacks matches fs.ErrNotExist.
type Blobs interface {
	Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error)
}

// Image is a cluster image.
type Image struct {
	// Name is the name that the image was built under, such as "demo-v1".
	Name string `json:"name,omitempty"`
	// Root points at the image's index. Its digest identifies the image.
	Root v1.Descriptor `json:"-"`
	// Kubernetes is the release that the image installs, such as "v1.36.8".
	Kubernetes string `json:"kubernetes,omitempty"`
	// Files holds what is put on hosts, by CPU architecture in Go's spelling.
	Files map[string][]File `json:"files"`
	// Containers are the container images.
	Containers []Container `json:"containers,omitempty"`
	// Manifests are Kubernetes objects that the cluster gets before any daemon, in order.
	Manifests []Manifest `json:"manifests,omitempty"`
	// Daemons are the pooled daemons.
	Daemons []Manifest `json:"daemons,omitempty"`
}

// Architectures returns the CPUs that the image is built for, sorted.
func (i *Image) Architectures() []string {
	return slices.Sorted(maps.Keys(i.Files))
}

// Role says which hosts need something.
type Role string

// The roles.
const (
	AllHosts      Role = ""
	ControlPlanes Role = "control-plane"
)

// File is one file for a host.
type File struct {
	// Path is absolute.
	Path string      `json:"path"`
	Mode fs.FileMode `json:"mode"`
	Role Role        `json:"role,omitempty"`
	// Size and Digest describe the file itself.
	Size   int64   `json:"size"`
	Digest v1.Hash `json:"digest"`
	// Blob holds the file, compressed with zstd.
	Blob v1.Descriptor `json:"blob"`
}

// Container is one container image.
type Container struct {
	// Name is the full reference with a tag, such as "registry.k8s.io/pause:3.10.2".
	Name string `json:"name"`
	// Root points at the image's index or manifest.
	Root v1.Descriptor `json:"root"`
}

// Manifest is Kubernetes YAML. Every container image in it that the cluster image holds is pinned,
// as "name:tag@sha256:…". A daemon's manifest is exactly one UnitedDaemonSet with a namespace and a
// template, and Name is that object's name.
type Manifest struct {
	Name string `json:"name"`
	YAML string `json:"yaml"`
}
