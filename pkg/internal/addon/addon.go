// Package addon renders the manifest that installs the daemon controller in a cluster.
package addon

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/distribution/reference"

	"github.com/yurtadm/yurtadm/pkg/internal/version"
	"github.com/yurtadm/yurtadm/templates"
)

const (
	// Name is that of the controller's Deployment, ServiceAccount and leader's Lease.
	Name = "yurt-daemon-controller"
	// Namespace is where they are.
	Namespace = "kube-system"
	// DefaultPauseImage is the sandbox image of a kubeadm 1.36 cluster, which every node there has.
	DefaultPauseImage = "registry.k8s.io/pause:3.10.2"
)

// Options adapt the manifest to a cluster.
type Options struct {
	// Image is the controller's image. The default is [DefaultImage].
	Image string
	// PauseImage is what the pods run that pull a revision's images. The default is [DefaultPauseImage].
	PauseImage string
	// NodeLocalAPI runs the controller on the control planes' host network and has it dial the
	// node-local balancer, so that it works before there is a pod network or kube-proxy. As only
	// yurtadm's own clusters have that balancer, it also turns on joins by token and edge autonomy.
	NodeLocalAPI bool
	// NodePools has the controller look after NodePools, which is yurt-manager's job where OpenYurt
	// is installed. NodeLocalAPI implies it.
	NodePools bool
}

// DefaultImage returns the name of this release's image in a cluster's image store.
func DefaultImage() string {
	return "yurtadm.local/" + Name + ":" + strings.ReplaceAll(version.String(), "+", "-")
}

// Manifest returns the YAML documents that install the controller.
func Manifest(options Options) ([]byte, error) {
	options.Image = cmp.Or(options.Image, DefaultImage())
	options.PauseImage = cmp.Or(options.PauseImage, DefaultPauseImage)
	options.NodePools = options.NodePools || options.NodeLocalAPI
	for _, image := range []string{options.Image, options.PauseImage} {
		if _, err := reference.ParseNormalizedNamed(image); err != nil {
			return nil, fmt.Errorf("%q is not an image name such as example.com/name:tag: %w", image, err)
		}
	}
	return templates.Addon(options).Render()
}
