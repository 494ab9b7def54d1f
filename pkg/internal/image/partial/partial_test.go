package partial_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
	"github.com/yurtadm/yurtadm/pkg/internal/image/partial"
)

// gzipVersion returns an image with one gzip layer.
func gzipVersion(t *testing.T, version string, level int, beforeClose func(*gzip.Writer)) (partial.ImageWithBlobs, v1.Descriptor) {
	var data bytes.Buffer
	writer, err := gzip.NewWriterLevel(&data, level)
	require.NoError(t, err)
	random := rand.New(rand.NewPCG(1, 1))
	for range 100_000 {
		fmt.Fprintln(writer, random.Uint32())
	}
	fmt.Fprint(writer, version)
	beforeClose(writer)
	require.NoError(t, writer.Close())
	blobs := image.MemoryBlobs{}
	layer := blobs.Add(types.DockerLayer, data.Bytes())
	root, err := image.AddJSON(blobs, types.OCIManifestSchema1, v1.Manifest{Config: blobs.Add(types.OCIConfigJSON, []byte("{}")), Layers: []v1.Descriptor{layer}})
	require.NoError(t, err)
	return partial.ImageWithBlobs{Image: &image.Image{Containers: []image.ContainerImage{{Name: "example.com:5000/web:" + version, Root: root}}}, Blobs: blobs}, layer
}

func TestGzipLayerIsRebuiltOnlyFromTheSameCompressor(t *testing.T) {
	old, _ := gzipVersion(t, "1", gzip.BestSpeed, func(*gzip.Writer) {})
	for _, level := range []int{gzip.BestSpeed, gzip.DefaultCompression} {
		current, layer := gzipVersion(t, "2", level, func(*gzip.Writer) {})
		deltas := layout.NewDirectory(t.TempDir())
		list, err := partial.Make(t.Context(), deltas, current, old, []v1.Descriptor{layer})
		require.NoError(t, err)
		require.Len(t, list.Deltas, 1)
		copyLayer := func() error {
			blobs := &partial.Blobs{List: list, From: image.UnionBlobs{deltas, old.Blobs}}
			defer blobs.Close()
			return image.CopyBlob(t.Context(), io.Discard, blobs, layer)
		}
		require.NoError(t, copyLayer())
		// The encoding "none" skips compression, so the rebuilt layer differs, as with another version's compressor.
		list.MadeBy, list.Deltas[0].Encoding = "v9.9.9", "none"
		require.ErrorContains(t, copyLayer(), "use yurtadm v9.9.9, which saved the archive")
	}
}

func TestLayerThatCannotBeReproducedStaysWhole(t *testing.T) {
	old, _ := gzipVersion(t, "1", gzip.BestSpeed, func(*gzip.Writer) {})
	for level, beforeClose := range map[int]func(*gzip.Writer){
		gzip.HuffmanOnly: func(*gzip.Writer) {},
		gzip.BestSpeed:   func(w *gzip.Writer) { require.NoError(t, w.Flush()) }, // Only the end differs.
	} {
		current, layer := gzipVersion(t, "2", level, beforeClose)
		list, err := partial.Make(t.Context(), layout.NewDirectory(t.TempDir()), current, old, []v1.Descriptor{layer})
		require.NoError(t, err)
		require.Empty(t, list.Deltas)
	}
}
