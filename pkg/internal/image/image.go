// Package image reads cluster images: one OCI index that contains all the software of a cluster.
package image

import (
	"context"
	"io"
	"io/fs"
	"maps"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Blobs is a source of blobs by digest, such as an archive, a directory or a host's image store. The error for a
// missing blob matches fs.ErrNotExist.
type Blobs interface {
	Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error)
}

// Image is a cluster image.
type Image struct {
	// Name is the name that the image was built under, such as "demo-v1".
	Name string `json:"name,omitempty"`
	// Root points at the image's index. Its digest identifies the image.
	Root v1.Descriptor `json:"-"`
	// Kubernetes is the version that the image installs, such as "v1.36.8". It is empty in an image
	// that contains only applications.
	Kubernetes string `json:"kubernetes,omitempty"`
	// Files holds the files that are installed on hosts, by CPU architecture (GOARCH).
	Files map[string][]File `json:"files"`
	// Containers are the container images.
	Containers []ContainerImage `json:"containers,omitempty"`
	// Manifests are Kubernetes objects that are applied before any daemon, in order.
	Manifests []Manifest `json:"manifests,omitempty"`
	// Daemons are the UnitedDaemonSets, which are rolled out by pool.
	Daemons []Manifest `json:"daemons,omitempty"`

	Labels map[string]string `json:"labels,omitempty"`

	// The remaining fields describe the applications and commands. Package launch turns them into steps.

	// Workspace holds the files under WorkDir, which the image's applications and commands use, by architecture.
	Workspace    map[string][]File `json:"workspace,omitempty"`
	Env          map[string]string `json:"env,omitempty"`
	Applications []Application     `json:"applications,omitempty"`
	// Launch names the applications to install, in order.
	Launch []string `json:"launch,omitempty"`
	// Commands are the image commands, from CMD or CMDS. They run instead of the applications in Launch.
	Commands []string `json:"commands,omitempty"`
}

// Architectures returns the CPU architectures that the image is built for, sorted.
func (i *Image) Architectures() []string {
	return slices.Sorted(maps.Keys(i.Files))
}

// Role selects the hosts that a file is installed on: control planes, nodes, or both.
type Role string

// The roles.
const (
	AllHosts      Role = ""
	ControlPlanes Role = "control-plane"
	Nodes         Role = "node"
)

// IsValid reports whether the role is one of the defined roles.
func (r Role) IsValid() bool { return r == AllHosts || r == ControlPlanes || r == Nodes }

// File is one file for a host.
type File struct {
	// Path is absolute.
	Path string      `json:"path"`
	Mode fs.FileMode `json:"mode"`
	Role Role        `json:"role,omitempty"`
	// Size and Digest describe the uncompressed file.
	Size   int64   `json:"size"`
	Digest v1.Hash `json:"digest"`
	// Blob holds the file, compressed with zstd.
	Blob v1.Descriptor `json:"blob"`
	// Module is the Go module that a program was built from, such as "k8s.io/kubernetes@v1.36.8".
	Module string `json:"module,omitempty"`
}

// ContainerImage is one container image.
type ContainerImage struct {
	// Name is the full reference with a tag, such as "registry.k8s.io/pause:3.10.2".
	Name string `json:"name"`
	// Root points at the image's index or manifest.
	Root v1.Descriptor `json:"root"`
	// Origin is the original index, if Root was derived from it by removing platform variants. It is kept so that
	// the image can be pulled by its original digest, and has the type OriginType.
	Origin *v1.Descriptor `json:"origin,omitempty"`
}

// Roots returns the descriptors that reference, directly or indirectly, all of the image's blobs.
func (c ContainerImage) Roots() []v1.Descriptor {
	if c.Origin == nil {
		return []v1.Descriptor{c.Root}
	}
	return []v1.Descriptor{c.Root, *c.Origin}
}

// HasDigest reports whether the container can be pulled by a digest.
func (c ContainerImage) HasDigest(digest string) bool {
	return digest == c.Root.Digest.String() || c.Origin != nil && digest == c.Origin.Digest.String()
}

// Digest returns the container's original digest, which is the one that users refer to.
func (c ContainerImage) Digest() v1.Hash {
	if c.Origin != nil {
		return c.Origin.Digest
	}
	return c.Root.Digest
}

// OriginAnnotation on a container's Root is the digest that the image had in its registry, before
// variants for other architectures were removed.
const OriginAnnotation = "io.yurtadm.container.origin"

// PinnedName returns the name with the digest, which is how manifests refer to the image.
func (c ContainerImage) PinnedName() string { return c.Name + "@" + c.Root.Digest.String() }

// Manifest is Kubernetes YAML. Every container image in it that is in the cluster image is pinned,
// as "name:tag@sha256:…". A daemon's manifest is exactly one UnitedDaemonSet with a namespace and a
// template, and Name is that object's name.
type Manifest struct {
	Name string `json:"name"`
	YAML string `json:"yaml"`
}

// WorkDir is the directory on a control plane where an image's commands run.
const WorkDir = "/var/lib/yurtadm/workspace"

// Application is software that is installed once the cluster is up.
type Application struct {
	Name string          `json:"name"`
	Kind ApplicationKind `json:"kind,omitempty"`
	// Files are the manifests to apply, the scripts to run or the packaged chart, relative to Dir.
	Files []string          `json:"files,omitempty"`
	Env   map[string]string `json:"env,omitempty"`
	// Namespace is the namespace of a chart's Helm release. Empty means "default".
	Namespace string `json:"namespace,omitempty"`
	// ValuesFiles override a chart's values, in order. They are relative to Dir, and not part of the chart.
	ValuesFiles []string `json:"valuesFiles,omitempty"`
	// VerbatimFiles end in ".tmpl", but are not rendered with the variables. They are relative to Dir.
	VerbatimFiles []string `json:"verbatimFiles,omitempty"`
	// Commands, if any, run instead of the default installation for Kind.
	Commands []string `json:"commands,omitempty"`
	// IsPodNetwork is set for a CNI, without which no node becomes Ready.
	IsPodNetwork bool `json:"network,omitempty"`
	// PerPool is set for an application that is installed once in each pool that PoolSelector, if any, selects.
	PerPool      bool   `json:"perPool,omitempty"`
	PoolSelector string `json:"poolSelector,omitempty"`
}

// Dir returns the directory of the application's files. Relative to WorkDir, it is the same as in sealer, the cluster
// installer whose Kubefiles yurtadm also builds.
func (a Application) Dir() string { return WorkDir + "/application/apps/" + a.Name }

// ApplicationKind determines how an application is installed. Without a kind it needs Commands.
type ApplicationKind string

// The kinds.
const (
	Manifests ApplicationKind = "manifests"
	Chart     ApplicationKind = "chart"
	Scripts   ApplicationKind = "scripts"
)
