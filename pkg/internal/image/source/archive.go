package source

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/tempfile"
)

// OpenArchive opens a tar file, which may be compressed with gzip or zstd. It returns the compression as the
// matching layer media type.
func OpenArchive(ctx context.Context, name string) (*image.Archive, types.MediaType, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, "", err
	}
	plain, compression, err := decompressToTempFile(ctx, file)
	if err != nil || compression != types.OCIUncompressedLayer {
		defer file.Close()
	}
	if err != nil {
		return nil, "", fmt.Errorf("%s: %w", name, err)
	}
	archive, err := image.NewArchive(plain)
	if err != nil {
		defer plain.Close()
		if format := unsupportedFormat(file); format != "" {
			return nil, "", fmt.Errorf("%s is compressed with %s, and only gzip and zstd are supported: decompress it first", name, format)
		}
		return nil, "", fmt.Errorf("%s: %w", name, err)
	}
	return archive, compression, nil
}

func unsupportedFormat(file io.ReaderAt) string {
	start := make([]byte, 6)
	n, _ := file.ReadAt(start, 0)
	for magic, format := range map[string]string{"\xfd7zXZ\x00": "xz", "BZh": "bzip2", "PK\x03\x04": "zip"} {
		if strings.HasPrefix(string(start[:n]), magic) {
			return format
		}
	}
	return ""
}

// decompressToTempFile decompresses into a temporary file, because blobs need random access. An uncompressed
// file is returned as it is.
func decompressToTempFile(ctx context.Context, file *os.File) (image.ArchiveFile, types.MediaType, error) {
	if info, err := file.Stat(); err != nil {
		return nil, "", err
	} else if !info.Mode().IsRegular() {
		return nil, "", errors.New("an image archive must be a regular file")
	}
	plain, compression, err := container.Decompress(file)
	if err != nil {
		return nil, "", err
	}
	defer plain.Close()
	if compression == types.OCIUncompressedLayer {
		return file, compression, nil
	}
	temp, err := newTempFile()
	if err != nil {
		return nil, "", err
	}
	for err == nil {
		if err = ctx.Err(); err == nil {
			_, err = io.CopyN(temp, plain, 1<<20)
		}
	}
	if !errors.Is(err, io.EOF) {
		temp.Close()
		if failed, is := errors.AsType[*os.PathError](err); is && failed.Path == temp.Name() {
			err = tempDirError(err)
		}
		return nil, "", err
	}
	return temp, compression, nil
}

// tempFile is unlinked at once, so that a killed process leaves nothing behind. On Windows it is removed by Close.
type tempFile struct {
	*os.File
	unlinked bool
}

func newTempFile() (tempFile, error) {
	file, err := os.CreateTemp("", "yurtadm-archive-")
	if err != nil {
		return tempFile{}, tempDirError(err)
	}
	return tempFile{file, os.Remove(file.Name()) == nil}, nil
}

func (t tempFile) Close() error {
	if t.unlinked {
		return t.File.Close()
	}
	return errors.Join(t.File.Close(), os.Remove(t.Name()))
}

// tempDirError omits the temporary file's name.
func tempDirError(err error) error {
	return fmt.Errorf("cannot decompress it into %s: %w\nset TMPDIR to a directory with enough space, or decompress it first", os.TempDir(), tempfile.Cause(err))
}

// compressionFor returns the compression that matches a file's extension.
func compressionFor(name string) types.MediaType {
	switch {
	case strings.HasSuffix(name, ".gz"), strings.HasSuffix(name, ".tgz"):
		return types.OCILayer
	case strings.HasSuffix(name, ".zst"):
		return types.OCILayerZStd
	}
	return types.OCIUncompressedLayer
}

// compress compresses the output of write into w. It uses the fastest level, because blobs are already compressed.
func compress(w io.Writer, compression types.MediaType, write func(io.Writer) error) (err error) {
	var encoder io.WriteCloser
	switch compression {
	case types.OCILayer:
		encoder, err = gzip.NewWriterLevel(w, gzip.BestSpeed)
	case types.OCILayerZStd:
		encoder, err = zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	default:
		return write(w)
	}
	if err != nil {
		return err
	}
	if err := write(encoder); err != nil {
		return err
	}
	return encoder.Close()
}
