package container_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
)

func gzipCompress(t *testing.T, text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := io.WriteString(w, text)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return packed.String()
}

func zstdCompress(t *testing.T, text string) string {
	w, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	require.NoError(t, err)
	return string(w.EncodeAll([]byte(text), nil))
}

// zstdWithWindowLog returns "text" as `zstd --long=N` writes it from a pipe: a header and one raw block.
func zstdWithWindowLog(n byte) string {
	return "\x28\xb5\x2f\xfd\x00" + string([]byte{(n - 10) << 3}) + "\x21\x00\x00text"
}

func decompress(packed string) (string, types.MediaType, error) {
	plain, mediaType, err := container.Decompress(strings.NewReader(packed))
	if err != nil {
		return "", "", err
	}
	defer plain.Close()
	data, err := io.ReadAll(plain)
	return string(data), mediaType, err
}

func TestCompressionIsDetectedFromFirstBytes(t *testing.T) {
	for packed, want := range map[string]types.MediaType{
		"text": types.OCIUncompressedLayer, gzipCompress(t, "text"): types.OCILayer, gzipCompress(t, "te") + gzipCompress(t, "xt"): types.OCILayer,
		zstdCompress(t, "text"): types.OCILayerZStd, zstdWithWindowLog(27): types.OCILayerZStd,
	} {
		text, mediaType, err := decompress(packed)
		require.NoError(t, err)
		require.Equal(t, "text", text)
		require.Equal(t, want, mediaType)
	}
}

func TestTruncatedOrModifiedStreamIsReportedAsCorrupt(t *testing.T) {
	for _, packed := range []string{gzipCompress(t, "some text"), zstdCompress(t, "some text")} {
		for length := 4; length < len(packed); length++ {
			_, _, err := decompress(packed[:length])
			require.ErrorIs(t, err, image.ErrCorrupt, "%q", packed[:length])
			require.ErrorContains(t, err, "truncated")
		}
		altered := []byte(packed)
		altered[len(altered)-1] ^= 1
		_, _, err := decompress(string(altered))
		require.ErrorIs(t, err, image.ErrCorrupt)
	}
}

func TestOversizedZstdWindowIsNotReportedAsCorrupt(t *testing.T) {
	// For a file that fits in the window, zstd records only the file's size.
	const singleSegmentHeader = "\x28\xb5\x2f\xfd\xa0\x00\x00\x00\x10"
	for _, packed := range []string{zstdWithWindowLog(28), singleSegmentHeader} {
		_, _, err := decompress(packed)
		require.ErrorContains(t, err, "a zstd window of 256 MiB, and the limit is 128 MiB")
		require.NotErrorIs(t, err, image.ErrCorrupt)
	}
}
