package image

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// MaxDocumentSize is the size in bytes of the largest blob that is read into memory.
const MaxDocumentSize = 16 << 20

// ErrCorrupt is the error for data that does not match its expected size or digest.
var ErrCorrupt = errors.New("corrupt")

// BlobPath returns the slash-separated path of a blob in an OCI layout.
func BlobPath(digest v1.Hash) string {
	return path.Join("blobs", digest.Algorithm, digest.Hex)
}

// DirBlobs is an OCI layout directory.
type DirBlobs string

// Open implements Blobs.
func (d DirBlobs) Open(_ context.Context, digest v1.Hash) (io.ReadCloser, error) {
	if _, err := v1.NewHash(digest.String()); err != nil {
		return nil, err
	}
	return os.Open(filepath.Join(string(d), filepath.FromSlash(BlobPath(digest))))
}

// UnionBlobs reads each blob from the first of its members that has it.
type UnionBlobs []Blobs

// Open implements Blobs.
func (u UnionBlobs) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	for _, blobs := range u {
		if blob, err := blobs.Open(ctx, digest); !errors.Is(err, fs.ErrNotExist) {
			return blob, err
		}
	}
	return nil, fs.ErrNotExist
}

// MemoryBlobs holds small blobs. It is not safe to add to it while it is read.
type MemoryBlobs map[v1.Hash][]byte

// Open implements Blobs.
func (m MemoryBlobs) Open(_ context.Context, digest v1.Hash) (io.ReadCloser, error) {
	data, ok := m[digest]
	if !ok {
		return nil, fs.ErrNotExist
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

// Add stores data and returns its descriptor.
func (m MemoryBlobs) Add(mediaType types.MediaType, data []byte) v1.Descriptor {
	sum := sha256.New()
	sum.Write(data)
	digest := HashDigest(sum)
	m[digest] = data
	return v1.Descriptor{MediaType: mediaType, Size: int64(len(data)), Digest: digest}
}

// HashDigest returns the digest of what was written to a SHA-256 hash.
func HashDigest(h hash.Hash) v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(h.Sum(nil))}
}

// OpenBlob opens a blob and verifies it while it is read. If it does not match its descriptor, Read fails
// before it returns the last bytes.
func OpenBlob(ctx context.Context, blobs Blobs, desc v1.Descriptor) (io.ReadCloser, error) {
	blob, err := blobs.Open(ctx, desc.Digest)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, missingError{desc.Digest}
	} else if err != nil {
		return nil, fmt.Errorf("blob %s: %w", desc.Digest, err)
	}
	return newVerifyingReader(ctx, blob, "blob "+desc.Digest.String(), desc.Size, desc.Digest), nil
}

// CopyBlob writes a blob to w and verifies it. After an error, the data written to w must be discarded.
func CopyBlob(ctx context.Context, w io.Writer, blobs Blobs, desc v1.Descriptor) error {
	blob, err := OpenBlob(ctx, blobs, desc)
	if err != nil {
		return err
	}
	defer blob.Close()
	_, err = io.Copy(w, blob)
	return err
}

// ReadBlob returns the verified content of a small blob.
func ReadBlob(ctx context.Context, blobs Blobs, desc v1.Descriptor) ([]byte, error) {
	if desc.Size > MaxDocumentSize {
		return nil, fmt.Errorf("blob %s has %d bytes, and the limit for a document is %d", desc.Digest, desc.Size, MaxDocumentSize)
	}
	var data bytes.Buffer
	if err := CopyBlob(ctx, &data, blobs, desc); err != nil {
		return nil, err
	}
	return data.Bytes(), nil
}

// ReadJSON decodes a small blob, such as an index or a manifest.
func ReadJSON[T any](ctx context.Context, blobs Blobs, desc v1.Descriptor) (*T, error) {
	data, err := ReadBlob(ctx, blobs, desc)
	if err != nil {
		return nil, err
	}
	var value T
	if err := json.Unmarshal(data, &value); err != nil {
		return nil, fmt.Errorf("blob %s is not valid %s: %w", desc.Digest, desc.MediaType, err)
	}
	return &value, nil
}

type missingError struct{ digest v1.Hash }

func (e missingError) Error() string { return fmt.Sprintf("blob %s is missing", e.digest) }
func (missingError) Unwrap() error   { return fs.ErrNotExist }

// verifyingReader returns at most the expected size, and fails unless the digest matches.
type verifyingReader struct {
	io.ReadCloser
	ctxErr     func() error
	name       string
	size, read int64
	want       v1.Hash
	sum        hash.Hash
}

func newVerifyingReader(ctx context.Context, r io.ReadCloser, name string, size int64, digest v1.Hash) io.ReadCloser {
	return &verifyingReader{ReadCloser: r, ctxErr: ctx.Err, name: name, size: size, want: digest, sum: sha256.New()}
}

func (c *verifyingReader) Read(p []byte) (int, error) {
	if err := c.ctxErr(); err != nil {
		return 0, err
	}
	n, err := c.ReadCloser.Read(p)
	c.sum.Write(p[:n])
	c.read += int64(n)
	switch {
	case c.read > c.size:
		return 0, fmt.Errorf("%s is %w: it is larger than the expected %d bytes", c.name, ErrCorrupt, c.size)
	case err != nil && !errors.Is(err, io.EOF):
		return n, fmt.Errorf("%s: %w", c.name, err)
	case err != nil && c.read < c.size:
		return 0, fmt.Errorf("%s is %w: it is truncated after %d of %d bytes", c.name, ErrCorrupt, c.read, c.size)
	// On a mismatch the last bytes are not returned, because a caller that knows the size may never read to EOF.
	case c.read == c.size && HashDigest(c.sum) != c.want:
		return 0, fmt.Errorf("%s is %w: its content has the digest %s", c.name, ErrCorrupt, HashDigest(c.sum))
	}
	return n, err
}
