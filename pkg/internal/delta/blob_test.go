package delta_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/delta"
)

func TestBlobIsDecompressedUpToALimitAndLeavesNoFile(t *testing.T) {
	content, dir := make([]byte, 100_000), t.TempDir()
	var gzipped bytes.Buffer
	writer := gzip.NewWriter(&gzipped)
	_, err := writer.Write(content)
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	encoder, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	for _, blob := range [][]byte{content, gzipped.Bytes(), encoder.EncodeAll(content, nil)} {
		file, err := delta.DecompressToFile(dir, int64(len(content)), bytes.NewReader(blob))
		require.NoError(t, err)
		got, err := io.ReadAll(file)
		require.NoError(t, err)
		require.Equal(t, content, got)
		require.NoError(t, file.Close())
		_, err = delta.DecompressToFile(dir, int64(len(content))-1, bytes.NewReader(blob))
		require.ErrorIs(t, err, delta.ErrTooLarge)
	}
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestPredecessorIsALayerThatWasReplaced(t *testing.T) {
	layers := func(sizes ...int64) (descs []v1.Descriptor) {
		for _, size := range sizes {
			descs = append(descs, v1.Descriptor{Size: size, Digest: v1.Hash{Hex: string(rune(size))}})
		}
		return descs
	}
	for name, c := range map[string]struct {
		older []v1.Descriptor
		want  int
	}{
		"the same index":      {layers(100, 900, 201), 1},
		"the nearest in size": {layers(100, 900, 10, 230), 3},
		"not a kept layer":    {layers(900, 100, 300), 0},
		"none":                {layers(100, 300), -1},
	} {
		const newLayerIndex = 1
		at, found := delta.Predecessor(layers(100, 200, 300), newLayerIndex, c.older)
		require.Equal(t, c.want >= 0, found, name)
		require.Equal(t, max(c.want, 0), at, name)
	}
}
