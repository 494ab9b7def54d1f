package container

import (
	"bufio"
	"compress/gzip"
	"io"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"
)

// maxWindow is the largest that the zstd program itself unpacks unasked.
const maxWindow = 128 << 20

// Decompress undoes gzip or zstd, going by the first bytes, and passes anything else through. It
// returns the media type that a layer packed like that has.
func Decompress(r io.Reader) (io.ReadCloser, types.MediaType, error) {
	buffered := bufio.NewReader(r)
	magic, _ := buffered.Peek(4) // a short input is not compressed, and a read error comes up again
	switch {
	case strings.HasPrefix(string(magic), "\x1f\x8b"):
		plain, err := gzip.NewReader(buffered)
		return plain, types.OCILayer, err
	case string(magic) == "\x28\xb5\x2f\xfd":
		plain, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, "", err
		}
		return plain.IOReadCloser(), types.OCILayerZStd, nil
	}
	return io.NopCloser(buffered), types.OCIUncompressedLayer, nil
}
