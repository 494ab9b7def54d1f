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

func (r *ImageRef) Same(other *ImageRef) bool {
	return r == other || r != nil && other != nil && r.Root.Digest == other.Root.Digest
}

const YurtNodeImage = "yurtadm.local/yurt-node"

// IsProgram reports whether a file of an image is part of a host's release. The others are plain
// files, since a link would dangle in a container that mounts its folder.
func IsProgram(file image.File) bool {
	return slices.Contains([]string{path.Clean(ProgramDir), KubeletDropIns, "/etc/containerd/conf.d"}, path.Dir(file.Path))
}

// FilesFor returns, by CPU, the files that a role needs and that keep accepts.
func FilesFor(img *image.Image, role image.Role, keep func(image.File) bool) map[string][]image.File {
	byArch := map[string][]image.File{}
	for arch, files := range img.Files {
		for _, file := range files {
			if (file.Role == image.AllHosts || file.Role == role) && keep(file) {
				file.Module = ""
				byArch[arch] = append(byArch[arch], file)
			}
		}
	}
	return byArch
}

func PlainFiles(img *image.Image, role image.Role) map[string][]image.File {
	return FilesFor(img, role, func(file image.File) bool { return !IsProgram(file) })
}

type ImageRef struct {
	Name       string        `json:"name"`
	Root       v1.Descriptor `json:"root"`
	Kubernetes string        `json:"kubernetes,omitempty"`
}

func RefOf(img *image.Image) ImageRef {
	root := v1.Descriptor{MediaType: img.Root.MediaType, Size: img.Root.Size, Digest: img.Root.Digest}
	return ImageRef{Name: img.Name, Root: root, Kubernetes: img.Kubernetes}
}

func (r ImageRef) String() string { return fmt.Sprintf("%s (%.19s)", r.Name, r.Root.Digest) }

func EtcdTag(img *image.Image) string {
	return strings.TrimPrefix(ContainerName(img, EtcdImage), EtcdImage+":")
}

const Registry = "registry.k8s.io"

const SandboxImage = Registry + "/pause"

const EtcdImage = Registry + "/etcd"

// StaticPodImages are the repositories without which a control plane cannot start.
func StaticPodImages() []string {
	return []string{EtcdImage, Registry + "/kube-apiserver", Registry + "/kube-controller-manager", Registry + "/kube-scheduler"}
}

func FindContainer(img *image.Image, repository string) *image.Container {
	return lists.Find(img.Containers, func(c *image.Container) bool { return strings.HasPrefix(c.Name, repository+":") })
}

// ContainerName returns the name and tag under which the image holds a repository, or "".
func ContainerName(img *image.Image, repository string) string {
	if found := FindContainer(img, repository); found != nil {
		return found.Name
	}
	return ""
}
