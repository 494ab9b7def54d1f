package container_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
)

func list(t *testing.T, data string) ([]image.ContainerImage, image.Blobs, error) {
	file, err := os.Open(filepath.Join(imagetest.Files{"app.tar": data}.Write(t), "app.tar"))
	require.NoError(t, err)
	archive, err := image.NewArchive(file)
	require.NoError(t, err)
	t.Cleanup(func() { archive.Close() })
	return container.ListArchive(t.Context(), archive)
}

// dockerArchive returns an image with one layer, which decompresses to "layer".
func dockerArchive(layer string) imagetest.Files {
	return imagetest.Files{
		"manifest.json": `[{"Config": "c.json", "RepoTags": ["shop:3"], "Layers": ["layer.tar"]}]`,
		"c.json":        fmt.Sprintf(`{"os": "linux", "architecture": "amd64", "rootfs": {"diff_ids": [%q]}}`, blobDescriptor("layer").Digest),
		"layer.tar":     layer,
	}
}

func TestDockerArchiveLayersAreDescribedAsStored(t *testing.T) {
	for mediaType, layer := range map[types.MediaType]string{types.OCIUncompressedLayer: "layer", types.OCILayer: gzipCompress(t, "layer"), types.OCILayerZStd: zstdCompress(t, "layer")} {
		found, blobs, err := list(t, dockerArchive(layer).Tar(t))
		require.NoError(t, err)
		require.Len(t, found, 1)
		require.Equal(t, "docker.io/library/shop:3", found[0].Name)
		require.Equal(t, []v1.Descriptor{image.MemoryBlobs{}.Add(mediaType, []byte(layer))}, read[v1.Manifest](t, blobs, found[0].Root).Layers)
		imagetest.RequireComplete(t, blobs, found[0].Root)
	}
}

func TestUnreadableArchiveReportsCause(t *testing.T) {
	tooLarge := strings.Repeat(" ", image.MaxDocumentSize) + "{}"
	for want, change := range map[string][2]string{
		"layer layer.tar is corrupt: it does not decompress to": {"layer.tar", gzipCompress(t, "other")},
		"layer layer.tar: it is compressed with a zstd window":  {"layer.tar", zstdWithWindowLog(28)},
		"c.json lists 0 layers, but manifest.json lists 1":      {"c.json", "{}"},
		"c.json is corrupt":                                     {"c.json", "{"},
		"manifest.json lists no image":                          {"manifest.json", "[]"},
		"read gone.tar":                                         {"manifest.json", `[{"Config": "c.json", "Layers": ["gone.tar"]}]`},
		`"Shop" is not an image name`:                           {"manifest.json", `[{"Config": "c.json", "RepoTags": ["Shop"], "Layers": ["layer.tar"]}]`},
		"manifest.json has 16777218 bytes, and the limit is 16": {"manifest.json", tooLarge},
		"index.json has 16777218 bytes, and the limit is 16":    {"index.json", tooLarge},
		"index.json lists no image":                             {"index.json", "{}"},
	} {
		files := dockerArchive("layer")
		files[change[0]] = change[1]
		_, _, err := list(t, files.Tar(t))
		require.ErrorContains(t, err, want)
	}
}

func TestOCIArchiveImageIsNamedOnlyIfRepositoryIsGiven(t *testing.T) {
	blobs := image.MemoryBlobs{}
	root := addVariant(t, blobs, "linux/amd64", types.OCILayer)
	all, err := image.Walk(t.Context(), blobs, root)
	require.NoError(t, err)
	for want, annotations := range map[string]map[string]string{
		"docker.io/library/shop:3": {image.NameAnnotation: "shop:3"},
		"a.lan/shop:3":             {image.NameAnnotation: "3", "io.containerd.image.name": "a.lan/shop:3"},
		"":                         {image.NameAnnotation: "3"},
	} {
		root.Annotations = annotations
		var archive strings.Builder
		require.NoError(t, layout.WriteArchive(t.Context(), &archive, blobs, []v1.Descriptor{root}, all))
		found, _, err := list(t, archive.String())
		require.NoError(t, err)
		require.Equal(t, []image.ContainerImage{{Name: want, Root: image.StripDescriptor(root)}}, found)
	}
}
