package container

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// maxZstdWindow is the largest window that the zstd command decompresses by default.
const maxZstdWindow = 128 << 20

// Decompress detects gzip or zstd from the first bytes and decompresses it. Other data is passed through. It
// returns the compression as the matching layer media type.
func Decompress(r io.Reader) (io.ReadCloser, types.MediaType, error) {
	buffered := bufio.NewReader(r)
	start, _ := buffered.Peek(zstd.HeaderMaxSize) // a short input is not compressed, and the next read repeats a read error
	switch {
	case strings.HasPrefix(string(start), "\x1f\x8b"):
		plain, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, "", explainDecompressionError(err)
		}
		return errorExplainingReader{plain}, types.OCILayer, nil
	case strings.HasPrefix(string(start), "\x28\xb5\x2f\xfd"):
		if err := checkWindow(start); err != nil {
			return nil, "", err
		}
		plain, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, "", err
		}
		return errorExplainingReader{plain.IOReadCloser()}, types.OCILayerZStd, nil
	}
	return io.NopCloser(buffered), types.OCIUncompressedLayer, nil
}

// checkWindow parses the header, because the decoder returns the same error for a large window and for some corrupt data.
func checkWindow(start []byte) error {
	var header zstd.Header
	if err := header.Decode(start); err != nil {
		return explainDecompressionError(err)
	}
	window := header.WindowSize
	if header.SingleSegment {
		window = header.FrameContentSize
	}
	if window > maxZstdWindow {
		return fmt.Errorf("it is compressed with a zstd window of %d MiB, and the limit is %d MiB: "+
			"decompress it with `zstd -d --long=31`, or compress it with --long=27 or less", (window+1<<20-1)>>20, maxZstdWindow>>20)
	}
	return nil
}

// errorExplainingReader adds the cause and the next step to decompression errors.
type errorExplainingReader struct{ io.ReadCloser }

func (d errorExplainingReader) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	return n, explainDecompressionError(err)
}

func explainDecompressionError(err error) error {
	_, isFileErr := errors.AsType[*fs.PathError](err)
	switch {
	case err == nil || errors.Is(err, io.EOF) || isFileErr:
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the compressed data is %w: it is truncated, so copy it again", image.ErrCorrupt)
	}
	return fmt.Errorf("the compressed data is %w (%w): copy it again", image.ErrCorrupt, err)
}
