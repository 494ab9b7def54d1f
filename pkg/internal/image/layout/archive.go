package layout

import (
	"archive/tar"
	"context"
	"encoding/json"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

const (
	ociLayoutFile        = "oci-layout"
	ociLayoutFileContent = `{"imageLayoutVersion":"1.0.0"}`
)

// WriteArchive writes a tar file that lists roots in its index.json, and contains the blobs in descs. It verifies
// each blob. The output is reproducible.
func WriteArchive(ctx context.Context, w io.Writer, blobs image.Blobs, roots, descs []v1.Descriptor) error {
	index, err := encodeIndex(roots)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	begin := func(name string, size int64) error {
		return archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644})
	}
	for _, entry := range [][2]string{{ociLayoutFile, ociLayoutFileContent}, {image.IndexFile, string(index)}} {
		if err := begin(entry[0], int64(len(entry[1]))); err != nil {
			return err
		}
		if _, err := io.WriteString(archive, entry[1]); err != nil {
			return err
		}
	}
	for _, desc := range descs {
		if err := begin(image.BlobPath(desc.Digest), desc.Size); err != nil {
			return err
		}
		if err := image.CopyBlob(ctx, archive, blobs, desc); err != nil {
			return err
		}
	}
	return archive.Close()
}

func encodeIndex(roots []v1.Descriptor) ([]byte, error) {
	return json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: append([]v1.Descriptor{}, roots...)})
}
