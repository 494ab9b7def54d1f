package registry

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// Describe returns the descriptor of an index or manifest of which only the digest is known.
func Describe(ctx context.Context, blobs image.Blobs, digest string) (v1.Descriptor, error) {
	want, err := v1.NewHash(digest)
	if err != nil {
		return v1.Descriptor{}, err
	}
	blob, err := blobs.Open(ctx, want)
	if err != nil {
		return v1.Descriptor{}, err
	}
	defer blob.Close()
	data, err := io.ReadAll(io.LimitReader(blob, image.MaxDocumentSize+1))
	if err != nil {
		return v1.Descriptor{}, err
	}
	if len(data) > image.MaxDocumentSize {
		return v1.Descriptor{}, fmt.Errorf("blob %s exceeds the manifest size limit of %d MiB: check that this is an image's digest, not a layer's", digest, image.MaxDocumentSize>>20)
	}
	var document v1.IndexManifest
	err = json.Unmarshal(data, &document)
	desc := image.MemoryBlobs{}.Add(document.MediaType, data)
	switch {
	case err != nil || desc.Digest != want:
		return desc, fmt.Errorf("blob %s is %w, or is not a manifest", digest, image.ErrCorrupt)
	case desc.MediaType == "" && document.Manifests != nil: // mediaType is optional in OCI documents
		desc.MediaType = types.OCIImageIndex
	case desc.MediaType == "":
		desc.MediaType = types.OCIManifestSchema1
	}
	return desc, nil
}
