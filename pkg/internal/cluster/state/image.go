package state

import (
	"fmt"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// ImageRef names a cluster image by its digest. Root describes its OCI index, and Kubernetes is the Kubernetes version
// that it contains, if any.
type ImageRef struct {
	Name       string        `json:"name"`
	Root       v1.Descriptor `json:"root"`
	Kubernetes string        `json:"kubernetes,omitempty"`
}

// NewImageRef returns an image's reference.
func NewImageRef(img *image.Image) ImageRef {
	root := v1.Descriptor{MediaType: img.Root.MediaType, Size: img.Root.Size, Digest: img.Root.Digest}
	return ImageRef{Name: img.Name, Root: root, Kubernetes: img.Kubernetes}
}

func (r ImageRef) String() string { return fmt.Sprintf("%s (%.19s)", r.Name, r.Root.Digest) }

// HasSameDigest reports whether two references have the same digest. Either may be nil.
func (r *ImageRef) HasSameDigest(other *ImageRef) bool {
	return r == other || r != nil && other != nil && r.Root.Digest == other.Root.Digest
}

// The repositories of container images that yurtadm itself needs.
const (
	Registry      = "registry.k8s.io"
	SandboxImage  = Registry + "/pause"
	YurtNodeImage = "yurtadm.local/yurt-node"
	etcdImage     = Registry + "/etcd"
)

// IsProgram reports whether an image file is one of the programs, and so is a symlink into the host's release. The
// others are plain files, because a symlink would be broken in a container that mounts its directory.
func IsProgram(file image.File) bool {
	return slices.Contains([]string{path.Clean(ProgramDir), KubeletDropIns, "/etc/containerd/conf.d"}, path.Dir(file.Path))
}

// FilesFor returns the files that a role needs and for which keep returns true, by CPU architecture.
func FilesFor(img *image.Image, role image.Role, keep func(image.File) bool) map[string][]image.File {
	byArch := map[string][]image.File{}
	for arch, files := range img.Files {
		for _, file := range files {
			if (file.Role == image.AllHosts || file.Role == role) && keep(file) {
				file.Module = "" // Hosts do not need to know which Go module a program was built from.
				byArch[arch] = append(byArch[arch], file)
			}
		}
	}
	return byArch
}

// PlainFiles returns a role's files that are not programs, by CPU architecture.
func PlainFiles(img *image.Image, role image.Role) map[string][]image.File {
	return FilesFor(img, role, func(file image.File) bool { return !IsProgram(file) })
}

// HasCustomPodNetwork reports whether an image launches a CNI application, which replaces the built-in pod network.
func HasCustomPodNetwork(img *image.Image) bool {
	return slices.ContainsFunc(img.Applications, func(app image.Application) bool { return app.IsPodNetwork && slices.Contains(img.Launch, app.Name) })
}

// EtcdTag returns the version of an image's etcd.
func EtcdTag(img *image.Image) string {
	return strings.TrimPrefix(ContainerName(img, etcdImage), etcdImage+":")
}

// StaticPodImages returns the image repositories that a control plane needs to start. etcd is first.
func StaticPodImages() []string {
	return []string{etcdImage, Registry + "/kube-apiserver", Registry + "/kube-controller-manager", Registry + "/kube-scheduler"}
}

// StaticPod is a static pod and its container image.
type StaticPod struct {
	Name string
	// Image has a tag and a digest, because a tag alone may refer to an earlier build.
	Image string
	// ByDigest is the name under which the container runtime looks up Image.
	ByDigest string
}

// StaticPods returns a StaticPod for each of StaticPodImages. img must contain them all.
func StaticPods(img *image.Image) []StaticPod {
	return lists.Map(StaticPodImages(), func(repository string) StaticPod {
		c := FindContainer(img, repository)
		digest := "@" + c.Root.Digest.String()
		return StaticPod{path.Base(repository), c.Name + digest, repository + digest}
	})
}

// FindContainer returns the cluster image's container image from a repository, or nil.
func FindContainer(img *image.Image, repository string) *image.ContainerImage {
	return lists.Find(img.Containers, func(c *image.ContainerImage) bool { return strings.HasPrefix(c.Name, repository+":") })
}

// ContainerName returns the name and tag of the container image from a repository, or "".
func ContainerName(img *image.Image, repository string) string {
	if found := FindContainer(img, repository); found != nil {
		return found.Name
	}
	return ""
}
