package partial

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"

	"github.com/yurtadm/yurtadm/pkg/internal/delta"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
	"github.com/yurtadm/yurtadm/pkg/internal/version"
)

const (
	deltaType = "application/vnd.yurtadm.delta.v1"
	// sampleSize is how much of a blob an encoding must reproduce before a delta is made.
	sampleSize = 256 << 10
)

// Make stores deltas in a directory, for those of the wanted blobs of current that have a useful one from old.
func Make(ctx context.Context, into layout.Directory, current, old ImageWithBlobs, wanted []v1.Descriptor) (List, error) {
	bases, err := findBases(ctx, current, old)
	if err != nil {
		return List{}, err
	}
	list := List{MadeBy: version.String()}
	for _, target := range wanted {
		base, found := bases[target.Digest]
		if !found || target.Size < delta.MinBlobSize {
			continue
		}
		entry := Entry{Target: image.StripDescriptor(target), Base: image.StripDescriptor(base)}
		if isUseful, err := entry.make(ctx, into, current.Blobs, old.Blobs); err != nil {
			return List{}, fmt.Errorf("make a delta for blob %s: %w\nto save whole blobs, use --no-deltas", target.Digest, err)
		} else if isUseful {
			list.Deltas = append(list.Deltas, entry)
		}
	}
	return list, nil
}

func (e *Entry) make(ctx context.Context, into layout.Directory, current, old image.Blobs) (isUseful bool, err error) {
	if e.Encoding = detectEncoding(ctx, current, e.Target); e.Encoding == "" {
		return false, nil
	}
	baseBlob, err := image.OpenBlob(ctx, old, e.Base)
	if errors.Is(err, fs.ErrNotExist) { // The older image is itself a partial archive.
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer baseBlob.Close()
	base, err := decompressToFile(baseBlob)
	if errors.Is(err, delta.ErrTooLarge) || errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer base.Close()
	e.Delta, err = into.Add(func(w io.Writer) error {
		return readContent(ctx, current, e.Target, func(content io.Reader) (err error) {
			e.ContentSize, err = delta.Make(ctx, &delta.LimitedWriter{W: w, Limit: delta.MaxUsefulSize(e.Target.Size)}, base.SectionReader, content)
			return err
		})
	})
	if errors.Is(err, delta.ErrTooLarge) || e.ContentSize > delta.MaxContentSize {
		return false, nil
	} else if err != nil {
		return false, err
	}
	e.Delta.MediaType = deltaType
	sum := sha256.New()
	err = e.rebuild(ctx, sum, base, into)
	return image.HashDigest(sum) == e.Target.Digest, err
}

func readContent(ctx context.Context, from image.Blobs, desc v1.Descriptor, read func(io.Reader) error) error {
	blob, err := image.OpenBlob(ctx, from, desc)
	if err != nil {
		return err
	}
	defer blob.Close()
	content, err := delta.Decompress(blob)
	if err != nil {
		return err
	}
	defer content.Close()
	return read(content)
}

// detectEncoding returns the encoding that reproduces the start of a blob, or "". It ignores read errors, because
// copying the whole blob reports them.
func detectEncoding(ctx context.Context, from image.Blobs, desc v1.Descriptor) Encoding {
	blob, err := image.OpenBlob(ctx, from, desc)
	if err != nil {
		return ""
	}
	defer blob.Close()
	sample, _ := io.ReadAll(io.LimitReader(blob, sampleSize))
	for _, encoding := range []Encoding{yurtadmZstd, gzipDefault, gzipFastest, gzipBest, uncompressed} {
		expected := &prefixMatcher{unmatched: sample}
		_ = readContent(ctx, from, desc, func(content io.Reader) error {
			return encoding.encode(expected, func(w io.Writer) error {
				// Without ReadFrom, the encoder gets its input in the same way as from a delta.
				_, err := io.Copy(struct{ io.Writer }{w}, content)
				return err
			})
		})
		if len(sample) > 0 && len(expected.unmatched) == 0 {
			return encoding
		}
	}
	return ""
}

// prefixMatcher accepts data only for as long as it matches a prefix that is not complete yet.
type prefixMatcher struct {
	unmatched []byte
	differs   bool
}

func (m *prefixMatcher) Write(p []byte) (int, error) {
	size := min(len(p), len(m.unmatched))
	if m.differs = m.differs || !bytes.Equal(p[:size], m.unmatched[:size]); !m.differs {
		m.unmatched = m.unmatched[size:]
	}
	if m.differs || len(m.unmatched) == 0 {
		return 0, io.ErrShortWrite
	}
	return len(p), nil
}
