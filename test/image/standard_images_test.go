//go:build e2e && linux

package image

import (
	"os"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
)

// Each change is "KIND NAME". "settings labels" means that the LABELs of the images differ.
func TestTheDemoImagesDifferInOneDaemonAndTheCNIPlugins(t *testing.T) {
	u := newUser(t)
	require.Equal(t,
		[]string{"container yurtadm.local/cni-plugins", "container yurtadm.local/hello", "daemon cni", "daemon hello", "settings labels"},
		u.changes(repositoryPath(t, "dist/demo-v1.tar"), repositoryPath(t, "dist/demo-v2.tar")))
	require.Equal(t,
		[]string{"container yurtadm.local/hello", "daemon hello", "settings labels"},
		u.changes(repositoryPath(t, "dist/edge-v1.36.tar"), repositoryPath(t, "dist/demo-v2.tar")))
}

func TestAColdCacheGivesTheSameDigest(t *testing.T) {
	u := newUser(t)
	// dist/parts has the compiled programs that the standard images are built from.
	u.image("build", "--locked", repositoryPath(t, "cluster-images/demo"), "--build-context", "parts="+repositoryPath(t, "dist/parts"), "-o", "again.tar")
	require.Equal(t, u.inspect(repositoryPath(t, "dist/demo-v2.tar")).Digest, u.inspect("again.tar").Digest)
}

// requireVersionsMatchGoMod checks that the versions in an image equal those in the go.mod files from which its
// programs were compiled. kubernetes, etcd and cni are directories in cluster-images/upstream.
func requireVersionsMatchGoMod(t *testing.T, image, kubernetes, etcd, cni string) {
	inv := newUser(t).inspect(repositoryPath(t, image))
	// Each component's directory in cluster-images/upstream, and its Go module.
	sources := map[string][2]string{
		"registry.k8s.io/kube-apiserver":       {kubernetes, "k8s.io/kubernetes"},
		"/usr/local/bin/kubelet":               {kubernetes, "k8s.io/kubernetes"},
		"registry.k8s.io/etcd":                 {etcd, "go.etcd.io/etcd/server/v3"},
		"registry.k8s.io/coredns/coredns":      {"coredns", "github.com/coredns/coredns"},
		"yurtadm.local/local-path-provisioner": {"local-path-provisioner", "github.com/rancher/local-path-provisioner"},
		"yurtadm.local/cni-plugins":            {cni, "github.com/containernetworking/plugins"},
		"yurtadm.local/metrics-server":         {"metrics-server", "sigs.k8s.io/metrics-server"},
	}
	for name, source := range sources {
		at := slices.IndexFunc(inv.Components, func(c component) bool { return c.Name == name })
		require.GreaterOrEqual(t, at, 0, name)
		version := "v" + strings.TrimSuffix(strings.TrimPrefix(inv.Components[at].Version, "v"), "-0")
		module, err := os.ReadFile(repositoryPath(t, "cluster-images/upstream/"+source[0]+"/go.mod"))
		require.NoError(t, err)
		require.Regexp(t, source[1]+" "+version+`\s`, string(module), name)
		if source[0] == kubernetes {
			require.Equal(t, inv.Kubernetes, version)
		}
	}
}

func TestTagsStateTheVersionsThatWereCompiled(t *testing.T) {
	requireVersionsMatchGoMod(t, "dist/edge-v1.36.tar", "kubernetes-1.36", "etcd-3.6", "cni-plugins-1.9")
	requireVersionsMatchGoMod(t, "dist/demo-v1.tar", "kubernetes-1.36", "etcd-3.6", "cni-plugins-1.8")
}

func TestAnEdgeNodeNeedsAtMost35PercentOfTheUnpackedBytes(t *testing.T) {
	a := unpack(t, repositoryPath(t, "dist/edge-v1.36.tar"))
	blobs := map[v1.Hash]v1.Descriptor{}
	for _, file := range a.files("amd64") {
		if file.Role != "control-plane" {
			blobs[file.Blob.Digest] = file.Blob
		}
	}
	controlPlane := []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "yurt-daemon-controller", "local-path-provisioner", "metrics-server"}
	for name, container := range a.containers() {
		if !slices.ContainsFunc(controlPlane, func(program string) bool { return strings.Contains(name, "/"+program+":") }) {
			for _, layer := range a.layers(container, "amd64") {
				blobs[layer.Digest] = layer
			}
		}
	}
	var compressed, uncompressed int64
	for _, blob := range blobs {
		compressed, uncompressed = compressed+blob.Size, uncompressed+a.decompress(blob, os.DevNull)
	}
	t.Logf("%.1f MiB for %.1f MiB: %.1f%%", float64(compressed)/(1<<20), float64(uncompressed)/(1<<20), 100*float64(compressed)/float64(uncompressed))
	require.LessOrEqual(t, 100*compressed, 35*uncompressed)
}
