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
	// Name is the name of the controller's Deployment, ServiceAccount and leader election Lease.
	Name = "yurt-daemon-controller"
	// Namespace is the namespace of those objects.
	Namespace = "kube-system"
	// DefaultPauseImage is the sandbox image of a kubeadm 1.36 cluster, which every node there has.
	DefaultPauseImage = "registry.k8s.io/pause:3.10.2"
)

// Options adapt the manifest to a cluster.
type Options struct {
	// Image is the controller's image. The default is [DefaultImage].
	Image string
	// PauseImage is the image of the pods that pre-pull a revision's images. The default is [DefaultPauseImage].
	PauseImage string
	// NodeLocalAPI runs the controller on the control planes' host network and connects it to the API load balancer,
	// so that it works without a pod network or kube-proxy. Only clusters created by yurtadm have that balancer. So
	// this option also enables the features of such clusters: the controller admits nodes that join by token, prevents
	// pod eviction from offline edge nodes, and installs per-pool applications.
	NodeLocalAPI bool
	// NodePools makes the controller reconcile NodePools, which is yurt-manager's job where OpenYurt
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
