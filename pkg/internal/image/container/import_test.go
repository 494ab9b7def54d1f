package container_test

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
)

func read[T any](t *testing.T, blobs image.Blobs, desc v1.Descriptor) *T {
	value, err := image.ReadJSON[T](t.Context(), blobs, desc)
	require.NoError(t, err)
	return value
}

// addVariant adds an image whose only layer holds the name of its platform.
func addVariant(t *testing.T, blobs image.MemoryBlobs, platform string, layerType types.MediaType) v1.Descriptor {
	parsed, err := v1.ParsePlatform(platform)
	require.NoError(t, err)
	config, err := image.AddJSON(blobs, types.OCIConfigJSON, v1.ConfigFile{OS: parsed.OS, Architecture: parsed.Architecture})
	require.NoError(t, err)
	desc, err := image.AddJSON(blobs, types.OCIManifestSchema1, v1.Manifest{SchemaVersion: 2, Config: config, Layers: []v1.Descriptor{blobs.Add(layerType, []byte(platform))}})
	require.NoError(t, err)
	desc.Platform = parsed
	return desc
}

func index(t *testing.T, layerType types.MediaType, platforms ...string) (image.MemoryBlobs, v1.Descriptor) {
	blobs := image.MemoryBlobs{}
	var variants []v1.Descriptor
	for _, platform := range platforms {
		variants = append(variants, addVariant(t, blobs, platform, layerType))
	}
	root, err := image.AddIndex(blobs, variants)
	require.NoError(t, err)
	return blobs, root
}

func platforms(t *testing.T, blobs image.Blobs, root v1.Descriptor) (all []string) {
	for _, desc := range read[v1.IndexManifest](t, blobs, root).Manifests {
		all = append(all, desc.Platform.String())
	}
	return all
}

// importImage checks that the directory contains every blob of the result.
func importImage(t *testing.T, from image.Blobs, root v1.Descriptor, o container.ImportOptions) (image.ContainerImage, layout.Directory, error) {
	into := layout.NewDirectory(t.TempDir())
	c, err := container.Import(t.Context(), into, from, image.ContainerImage{Name: "a.lan/shop:1", Root: root}, o)
	if err == nil {
		for _, root := range c.Roots() {
			imagetest.RequireComplete(t, into, root)
		}
	}
	return c, into, err
}

func withArches(arches ...string) container.ImportOptions {
	return container.ImportOptions{Arches: arches}
}

func TestCompleteImageKeepsItsDigest(t *testing.T) {
	blobs, root := index(t, types.OCILayer, "linux/amd64", "linux/arm64")
	for _, root := range []v1.Descriptor{root, image.StripDescriptor(addVariant(t, blobs, "linux/amd64", types.DockerLayer))} {
		c, _, err := importImage(t, blobs, root, withArches())
		require.NoError(t, err)
		require.Equal(t, image.ContainerImage{Name: "a.lan/shop:1", Root: root}, c)
	}
}

func TestDroppedVariantsAreNotCopiedAndOriginalDigestStillMatches(t *testing.T) {
	blobs, root := index(t, types.OCILayer, "linux/amd64", "windows/amd64", "linux/arm64", "unknown/unknown")
	both, directory, err := importImage(t, blobs, root, withArches())
	require.NoError(t, err)
	require.Equal(t, []string{"linux/amd64", "linux/arm64"}, platforms(t, directory, both.Root))
	require.False(t, directory.Has(blobDescriptor("windows/amd64")))

	into := layout.NewDirectory(t.TempDir())
	one, err := container.Import(t.Context(), into, directory, both, withArches("arm64"))
	require.NoError(t, err)
	require.Equal(t, []string{"linux/arm64"}, platforms(t, into, one.Root))
	require.False(t, into.Has(blobDescriptor("linux/amd64")))
	require.True(t, one.HasDigest(root.Digest.String()))
	require.True(t, into.Has(root))
}

func TestUncompressedLayersAreCompressedUnlessKeepUncompressedIsSet(t *testing.T) {
	for _, layerType := range []types.MediaType{types.OCIUncompressedLayer, types.DockerUncompressedLayer} {
		blobs, root := index(t, layerType, "linux/amd64")
		c, directory, err := importImage(t, blobs, root, withArches())
		require.NoError(t, err)
		require.False(t, c.HasDigest(root.Digest.String()), "the blobs of that digest are gone")
		layer := read[v1.Manifest](t, directory, read[v1.IndexManifest](t, directory, c.Root).Manifests[0]).Layers[0]
		packed, err := image.ReadBlob(t.Context(), directory, layer)
		require.NoError(t, err)
		text, mediaType, err := decompress(string(packed))
		require.NoError(t, err)
		require.Equal(t, "linux/amd64", text)
		require.Equal(t, []types.MediaType{types.OCILayerZStd, types.OCILayerZStd}, []types.MediaType{layer.MediaType, mediaType})

		c, _, err = importImage(t, blobs, root, container.ImportOptions{KeepUncompressed: true})
		require.NoError(t, err)
		require.Equal(t, root, c.Root)
	}
}

func TestMissingVariantFailsOnlyIfRequested(t *testing.T) {
	blobs, root := index(t, types.OCILayer, "linux/amd64", "linux/arm64")
	delete(blobs, addVariant(t, blobs, "linux/arm64", types.OCILayer).Digest)
	c, directory, err := importImage(t, blobs, root, withArches())
	require.NoError(t, err)
	require.Equal(t, []string{"linux/amd64"}, platforms(t, directory, c.Root))
	_, _, err = importImage(t, blobs, root, withArches("amd64", "arm64"))
	require.ErrorContains(t, err, "linux/arm64 is listed in the index, but missing")
}

func TestImageThatNodesCannotRunIsRejected(t *testing.T) {
	blobs, root := index(t, types.OCILayer, "windows/amd64")
	chart, err := image.AddJSON(blobs, types.OCIManifestSchema1, v1.Manifest{Config: blobs.Add("application/vnd.cncf.helm.config.v1+json", []byte("{}"))})
	require.NoError(t, err)
	for want, root := range map[string]v1.Descriptor{
		"no variant for Linux":                                root,
		"helm.config.v1+json, which is not a container image": chart,
		"which is not a container image type":                 blobs.Add(types.DockerManifestSchema1Signed, []byte("{}")),
	} {
		_, _, err := importImage(t, blobs, root, withArches())
		require.ErrorContains(t, err, want)
	}
	_, _, err = importImage(t, blobs, image.StripDescriptor(addVariant(t, blobs, "linux/amd64", types.OCILayer)), withArches("arm64"))
	require.ErrorContains(t, err, "no variant for linux/arm64")
}

func TestCorruptOrMissingLayerFailsImport(t *testing.T) {
	for _, layerType := range []types.MediaType{types.OCILayer, types.OCIUncompressedLayer} {
		blobs, root := index(t, layerType, "linux/amd64", "linux/arm64")
		blobs[blobDescriptor("linux/arm64").Digest] = []byte("linux/arm65")
		_, _, err := importImage(t, blobs, root, withArches())
		require.ErrorIs(t, err, image.ErrCorrupt)
		delete(blobs, blobDescriptor("linux/arm64").Digest)
		_, _, err = importImage(t, blobs, root, withArches())
		require.ErrorContains(t, err, "is missing")
	}
}
