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

// maxWindow is the largest that the zstd program itself unpacks unasked.
const maxWindow = 128 << 20

// Decompress undoes gzip or zstd, going by the first bytes, and passes anything else through. It
// returns the media type that a layer packed like that has.
func Decompress(r io.Reader) (io.ReadCloser, types.MediaType, error) {
	buffered := bufio.NewReader(r)
	start, _ := buffered.Peek(zstd.HeaderMaxSize) // a short input is not compressed, and a read error comes up again
	switch {
	case strings.HasPrefix(string(start), "\x1f\x8b"):
		plain, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, "", explainDecoder(err)
		}
		return decoder{plain}, types.OCILayer, nil
	case strings.HasPrefix(string(start), "\x28\xb5\x2f\xfd"):
		if err := checkWindow(start); err != nil {
			return nil, "", err
		}
		plain, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, "", err
		}
		return decoder{plain.IOReadCloser()}, types.OCILayerZStd, nil
	}
	return io.NopCloser(buffered), types.OCIUncompressedLayer, nil
}

// checkWindow reads the header itself, as the decoder has one error for this and for some damage.
func checkWindow(start []byte) error {
	var header zstd.Header
	if err := header.Decode(start); err != nil {
		return explainDecoder(err)
	}
	window := header.WindowSize
	if header.SingleSegment {
		window = header.FrameContentSize
	}
	if window > maxWindow {
		return fmt.Errorf("it is compressed with a zstd window of %d MiB, and the limit is %d MiB: "+
			"decompress it with `zstd -d --long=31`, or compress it with --long=27 or less", (window+1<<20-1)>>20, maxWindow>>20)
	}
	return nil
}

// decoder explains the errors of a compressed stream.
type decoder struct{ io.ReadCloser }

func (d decoder) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	return n, explainDecoder(err)
}

func explainDecoder(err error) error {
	_, ofFile := errors.AsType[*fs.PathError](err)
	switch {
	case err == nil || errors.Is(err, io.EOF) || ofFile:
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the compressed data is %w: it is cut off, so copy it again", image.ErrDamaged)
	}
	return fmt.Errorf("the compressed data is %w (%w): copy it again", image.ErrDamaged, err)
}
