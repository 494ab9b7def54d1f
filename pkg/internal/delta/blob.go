package delta

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"
)

const (
	// MaxContentSize is the size in bytes of the largest base or target, after decompression.
	MaxContentSize = 16 << 30
	// MinBlobSize is the size of the smallest blob for which a delta saves more than its lookup costs.
	MinBlobSize = 16 << 10
	// maxBlobWindow limits the memory for decompressing a blob. A blob that needs more gets no delta.
	maxBlobWindow = 32 << 20
)

// MaxUsefulSize returns the size above which a delta saves too little of a blob to be worth applying.
func MaxUsefulSize(blobSize int64) int64 { return blobSize / 5 * 4 }

// Decompress returns the content of a blob, which may be compressed with gzip or zstd. Deltas are made between
// contents, because a small change alters most of the compressed bytes.
func Decompress(blob io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReader(blob)
	start, err := buffered.Peek(4)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		return gzip.NewReader(buffered)
	case bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxBlobWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

// TempFile is a temporary file for reading at any offset, as a base needs.
type TempFile struct {
	*io.SectionReader
	file     *os.File
	unlinked bool
}

// NewTempFile stores the output of write in dir. It fails with ErrTooLarge after maxSize bytes.
func NewTempFile(dir string, maxSize int64, write func(io.Writer) error) (*TempFile, error) {
	file, err := os.CreateTemp(dir, ".yurtadm-delta-")
	if err != nil {
		return nil, err
	}
	// Without a name, a killed process leaves nothing behind. Windows can remove the file only after Close.
	temp := &TempFile{file: file, unlinked: os.Remove(file.Name()) == nil}
	limited := &LimitedWriter{W: file, Limit: maxSize}
	if err := write(limited); err != nil {
		return nil, errors.Join(err, temp.Close())
	}
	temp.SectionReader = io.NewSectionReader(file, 0, limited.Written)
	return temp, nil
}

// DecompressToFile stores the content of a blob in a temporary file.
func DecompressToFile(dir string, maxSize int64, blob io.Reader) (*TempFile, error) {
	content, err := Decompress(blob)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return NewTempFile(dir, min(maxSize, MaxContentSize), func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
}

// Close deletes the file.
func (t *TempFile) Close() error {
	if t.unlinked {
		return t.file.Close()
	}
	return errors.Join(t.file.Close(), os.Remove(t.file.Name()))
}

// LimitedWriter fails with ErrTooLarge instead of writing more than Limit bytes.
type LimitedWriter struct {
	W              io.Writer
	Limit, Written int64
}

func (l *LimitedWriter) Write(p []byte) (int, error) {
	if int64(len(p)) > l.Limit-l.Written {
		return 0, ErrTooLarge
	}
	n, err := l.W.Write(p)
	l.Written += int64(n)
	return n, err
}
