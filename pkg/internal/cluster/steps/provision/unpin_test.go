package provision

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// Here, a pinned image has the containerd label that protects it from the kubelet's garbage collection.
func TestOnlyImagesForBootOrRollbackStayPinned(t *testing.T) {
	const table = `REF TYPE DIGEST SIZE PLATFORMS LABELS
example.com/theirs:1 index sha256:aa 1.0 MiB linux/amd64 -
registry.k8s.io/etcd:3.6.1-0 index sha256:e1 1.0 MiB linux/amd64 -
registry.k8s.io/kube-apiserver@sha256:01 index sha256:01 1.0 MiB linux/amd64 -
registry.k8s.io/kube-apiserver@sha256:02 index sha256:02 1.0 MiB linux/amd64 -
registry.k8s.io/kube-apiserver@sha256:03 index sha256:03 1.0 MiB linux/amd64 -
registry.k8s.io/pause:3.1 index sha256:b1 1.0 MiB linux/amd64 -
registry.k8s.io/pause:3.10 index sha256:b2 1.0 MiB linux/amd64 -
sha256:c1 index sha256:b1 1.0 MiB linux/amd64 -
sha256:c2 index sha256:b2 1.0 MiB linux/amd64 -
`
	const inUse = `    image: registry.k8s.io/etcd:3.6.1-0
    image: registry.k8s.io/kube-apiserver:v1.36.8@sha256:02
sandbox = "registry.k8s.io/pause:3.10"
registry.k8s.io/kube-apiserver@sha256:03`
	require.Equal(t, []string{"sha256:c1", "registry.k8s.io/pause:3.1", "registry.k8s.io/kube-apiserver@sha256:01"}, findOldPins(table, inUse))
}
