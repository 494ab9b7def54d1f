// Package partial replaces the changed blobs of a partial archive with deltas, and rebuilds those blobs.
//
// An image's digest covers its compressed blobs, so a blob must be rebuilt byte for byte. A delta is therefore used only
// if compressing its result gives the original blob.
package partial

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/yurtadm/yurtadm/pkg/internal/delta"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
)

// listType looks like a newer format of cluster images. An archive with deltas starts with an index whose first entry
// has this type, so a yurtadm that does not know it says that the archive needs a newer yurtadm.
const listType types.MediaType = "application/vnd.yurtadm.image.deltas.v1+json"

// List is the deltas of an archive.
type List struct {
	// MadeBy is a version of yurtadm whose compressors give the original blobs.
	MadeBy string  `json:"madeBy"`
	Deltas []Entry `json:"deltas"`
}

// Entry says how to rebuild a blob.
type Entry struct {
	Target v1.Descriptor `json:"target"`
	Base   v1.Descriptor `json:"base"`
	Delta  v1.Descriptor `json:"delta"`
	// ContentSize is the size of the delta's result, and Encoding makes the target from that.
	ContentSize int64    `json:"contentSize"`
	Encoding    Encoding `json:"encoding"`
}

// Encoding is a compressor with its settings.
type Encoding string

// The encodings.
const (
	uncompressed Encoding = "none"
	// yurtadmZstd is that of files, and of the layers that yurtadm builds or compresses.
	yurtadmZstd Encoding = "zstd"
	// These are Go's compress/gzip, which most tools that build images use.
	gzipDefault Encoding = "gzip"
	gzipFastest Encoding = "gzip-1"
	gzipBest    Encoding = "gzip-9"
)

func (e Encoding) encode(w io.Writer, write func(io.Writer) error) (err error) {
	var encoder io.WriteCloser
	switch e {
	case uncompressed:
		return write(w)
	case yurtadmZstd:
		encoder, err = layout.NewEncoder(w)
	case gzipDefault:
		encoder = gzip.NewWriter(w)
	case gzipFastest:
		encoder, err = gzip.NewWriterLevel(w, gzip.BestSpeed)
	case gzipBest:
		encoder, err = gzip.NewWriterLevel(w, gzip.BestCompression)
	default:
		return fmt.Errorf("the encoding %q needs a newer yurtadm", e)
	}
	if err != nil {
		return err
	}
	if err := write(encoder); err != nil {
		return err
	}
	return encoder.Close()
}

// Write adds the list to blobs. It returns the root that must be first in the archive's index, and the blobs that the
// archive needs for it.
func (l List) Write(blobs image.MemoryBlobs) (root v1.Descriptor, parts []v1.Descriptor, err error) {
	list, err := image.AddJSON(blobs, listType, l)
	if err != nil {
		return v1.Descriptor{}, nil, err
	}
	list.ArtifactType = string(listType)
	root, err = image.AddIndex(blobs, []v1.Descriptor{list})
	seen := map[v1.Hash]bool{}
	for _, entry := range l.Deltas {
		if !seen[entry.Delta.Digest] {
			parts, seen[entry.Delta.Digest] = append(parts, entry.Delta), true
		}
	}
	return root, append(parts, list, root), err
}

// ReadList returns the list under an archive's first root, or nil if that root is something else.
func ReadList(ctx context.Context, blobs image.Blobs, root v1.Descriptor) (*List, error) {
	index, err := image.ReadJSON[v1.IndexManifest](ctx, blobs, root)
	if err != nil || len(index.Manifests) == 0 || index.Manifests[0].ArtifactType != string(listType) {
		return nil, err
	}
	return image.ReadJSON[List](ctx, blobs, index.Manifests[0])
}

func decompressToFile(blob io.Reader) (*delta.TempFile, error) {
	return delta.DecompressToFile(os.TempDir(), delta.MaxContentSize, blob)
}

// rebuild writes the target, without verifying it.
func (e Entry) rebuild(ctx context.Context, w io.Writer, base *delta.TempFile, deltas image.Blobs) error {
	blob, err := image.OpenBlob(ctx, deltas, e.Delta)
	if err != nil {
		return err
	}
	defer blob.Close()
	return e.Encoding.encode(w, func(w io.Writer) error {
		return delta.Apply(ctx, w, base.SectionReader, blob, min(e.ContentSize, delta.MaxContentSize))
	})
}
