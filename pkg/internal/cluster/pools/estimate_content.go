package pools

import (
	"context"
	"encoding/json"
	"io"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// blobSizes has the size of each blob.
type blobSizes map[v1.Hash]int64

func (b blobSizes) total() (sum int64) {
	for _, size := range b {
		sum += size
	}
	return sum
}

// contentReader finds the blobs that a pod needs. It reads each manifest only once, for any number of pools.
type contentReader struct {
	blobs     image.Blobs
	documents map[v1.Hash]*imageDocument // nil for one that cannot be read
}

// imageDocument is an index or a manifest.
type imageDocument struct {
	Manifests []v1.Descriptor `json:"manifests"`
	Config    v1.Descriptor   `json:"config"`
	Layers    []v1.Descriptor `json:"layers"`
	size      int64
}

func newContentReader(blobs image.Blobs) *contentReader {
	return &contentReader{blobs, map[v1.Hash]*imageDocument{}}
}

// blobsOf returns the blobs of a pod's images and of the programs that it installs, and the images that it cannot read.
func (r *contentReader) blobsOf(ctx context.Context, spec *corev1.PodSpec, arch string) (blobs blobSizes, unknown []string) {
	blobs = blobSizes{}
	for _, source := range imagesOf(spec) {
		_, pinned, _ := strings.Cut(source.Reference, "@")
		if digest, err := v1.NewHash(pinned); err != nil || !r.addImage(ctx, blobs, digest, arch) {
			unknown = append(unknown, source.Reference)
		}
	}
	if downloader := programsDownloaderOf(spec); downloader != nil {
		programs, err := release.Parse[release.MultiArch]([]byte(releaseVariable(downloader).Value))
		if err != nil {
			unknown = append(unknown, "the nodes' programs")
		}
		for _, file := range programs.Files[arch] {
			blobs[file.Blob.Digest] = file.Blob.Size
		}
	}
	return blobs, unknown
}

// addImage counts every CPU variant, such as amd64/v3, because the node chooses among them.
func (r *contentReader) addImage(ctx context.Context, blobs blobSizes, digest v1.Hash, arch string) (known bool) {
	document := r.read(ctx, digest)
	if document == nil {
		return false
	}
	if _, added := blobs[digest]; added {
		return true
	}
	blobs[digest], known = document.size, true
	for _, child := range document.Manifests {
		if child.Platform == nil || child.Platform.Architecture == arch {
			known = r.addImage(ctx, blobs, child.Digest, arch) && known
		}
	}
	for _, blob := range slices.Concat(document.Layers, []v1.Descriptor{document.Config}) {
		if blob.Size > 0 {
			blobs[blob.Digest] = blob.Size
		}
	}
	return known
}

func (r *contentReader) read(ctx context.Context, digest v1.Hash) *imageDocument {
	if document, tried := r.documents[digest]; tried {
		return document
	}
	r.documents[digest] = nil
	blob, err := r.blobs.Open(ctx, digest)
	if err != nil {
		return nil
	}
	defer blob.Close()
	data, err := io.ReadAll(io.LimitReader(blob, image.MaxDocumentSize))
	if document := (&imageDocument{size: int64(len(data))}); err == nil && json.Unmarshal(data, document) == nil {
		r.documents[digest] = document
	}
	return r.documents[digest]
}
