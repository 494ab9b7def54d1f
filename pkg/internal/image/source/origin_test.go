package source_test

import (
	"log/slog"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
)

// pushIndex pushes an index with the tag 1, and returns its digest. The layers in more are appended to each variant.
func pushIndex(t *testing.T, repository string, platforms []string, more ...v1.Layer) string {
	var index v1.ImageIndex = empty.Index
	for _, text := range platforms {
		platform, err := v1.ParsePlatform(text)
		require.NoError(t, err)
		variant, err := random.Image(64, 1)
		require.NoError(t, err)
		variant, err = mutate.AppendLayers(variant, more...)
		require.NoError(t, err)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: variant, Descriptor: v1.Descriptor{Platform: platform}})
	}
	tag, err := name.NewTag(repository + ":1")
	require.NoError(t, err)
	require.NoError(t, remote.WriteIndex(tag, index))
	digest, err := index.Digest()
	require.NoError(t, err)
	return digest.String()
}

// serveStore copies the blobs that an index references, as replication, backup and restore do, and serves only those.
func serveStore(t *testing.T, index store.Index, blobs image.Blobs) (host string) {
	data, err := index.Marshal()
	require.NoError(t, err)
	index, err = store.ParseIndex(data)
	require.NoError(t, err)
	reached, err := image.Walk(t.Context(), blobs, index.Roots()...)
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, layout.NewDirectory(dir).Copy(t.Context(), blobs, reached...))
	server := httptest.NewServer(registry.Handler(slog.New(slog.DiscardHandler), registry.OCILayout(dir)))
	t.Cleanup(server.Close)
	return strings.TrimPrefix(server.URL, "http://")
}

// pullFrom pulls the image as a node of that architecture would.
func pullFrom(t *testing.T, host, digest, arch string) error {
	ref, err := name.NewDigest(host + "/shop@" + digest)
	require.NoError(t, err)
	variant, err := remote.Image(ref, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
	if err != nil {
		return err
	}
	manifest, err := variant.Manifest()
	require.NoError(t, err)
	for _, blob := range append(manifest.Layers, manifest.Config) {
		layer, err := remote.Layer(ref.Context().Digest(blob.Digest.String()))
		require.NoError(t, err)
		size, err := layer.Size()
		require.NoError(t, err)
		require.Equal(t, blob.Size, size)
	}
	return nil
}

// openAddedImage opens a container image that a user adds to the image store, separately from any cluster image.
func openAddedImage(t *testing.T, ref string, arches ...string) *source.Containers {
	found, err := source.OpenContainers(t.Context(), ref, source.Options{}, arches...)
	require.NoError(t, err)
	t.Cleanup(func() { found.Close() })
	return found
}

func TestAddedImageIsServedByItsOriginalDigest(t *testing.T) {
	_, host := imagetest.Registry(t)
	digest := pushIndex(t, host+"/shop", []string{"linux/amd64", "linux/arm64", "windows/amd64", "unknown/unknown"})
	for _, suffix := range []string{"@" + digest, ":1@" + digest, ":1"} {
		found := openAddedImage(t, host+"/shop"+suffix, "amd64")
		served := serveStore(t, store.Index{UserContainerImages: found.Containers}, found.Blobs)
		require.NoError(t, pullFrom(t, served, digest, "amd64"))
		require.NoError(t, pullFrom(t, served, found.Containers[0].Root.Digest.String(), "amd64"))
		require.ErrorContains(t, pullFrom(t, served, digest, "arm64"), "MANIFEST_UNKNOWN", "other architectures must not be stored")
	}
}

func TestImageReferencedByDigestKeepsUncompressedLayers(t *testing.T) {
	_, host := imagetest.Registry(t)
	digest := pushIndex(t, host+"/shop", []string{"linux/amd64"}, static.NewLayer([]byte("plain"), types.OCIUncompressedLayer))
	found := openAddedImage(t, host+"/shop@"+digest, "amd64")
	require.NoError(t, pullFrom(t, serveStore(t, store.Index{UserContainerImages: found.Containers}, found.Blobs), digest, "amd64"))
}

func TestBundledImageIsServedByItsOriginalDigest(t *testing.T) {
	_, host := imagetest.Registry(t)
	digest := pushIndex(t, host+"/shop", []string{"linux/amd64", "linux/arm64"})
	base := imagetest.Build(t, imagetest.Files{"Kubefile": "FROM scratch\nCONTAINER " + host + "/shop:1"}.Options(t))
	derived := imagetest.Build(t, imagetest.Files{"Kubefile": "FROM " + imagetest.Save(t, base)}.Options(t))
	require.NoError(t, derived.Push(t.Context(), host+"/site:1", source.Options{}))
	c := open(t, host+"/site:1", newOptions(t))
	index := store.Index{ClusterImages: []store.ClusterImage{{Name: "site", Root: c.Image.Root, Containers: c.Image.Containers}}}
	require.NoError(t, pullFrom(t, serveStore(t, index, c.Blobs), digest, "amd64"))

	// The cluster image has the original index without all its manifests. That must not hide the manifests of a complete copy.
	whole := openAddedImage(t, host+"/shop@"+digest, "amd64", "arm64")
	index.UserContainerImages = whole.Containers
	require.NoError(t, pullFrom(t, serveStore(t, index, image.UnionBlobs{c.Blobs, whole.Blobs}), digest, "arm64"))
}
