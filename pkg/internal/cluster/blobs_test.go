package cluster

import (
	"io"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

func TestAProgramIsUnpackedOnceForAllHosts(t *testing.T) {
	encoder, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	blobs, program := image.Memory{}, []byte("program")
	plain, packed := image.Memory{}.Add("", program), encoder.EncodeAll(program, nil)
	file := image.File{Path: "/program", Size: plain.Size, Digest: plain.Digest, Blob: image.Memory{}.Add("", packed)}
	files := &keptFiles{from: blobs, kept: map[v1.Hash][]byte{}}

	_, err = files.hostFile(t.Context(), file).Open()
	require.Error(t, err, "the store is away")
	blobs.Add("", packed)
	for range 2 {
		content, err := files.hostFile(t.Context(), file).Open()
		require.NoError(t, err)
		data, err := io.ReadAll(content)
		require.NoError(t, err)
		require.Equal(t, program, data)
		clear(blobs)
	}
}
