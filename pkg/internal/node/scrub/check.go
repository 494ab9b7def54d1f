package scrub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
)

// Check reports the intact blobs and the incomplete images of the image store in dir. It changes nothing.
func Check(ctx context.Context, dir string) (store.Report, error) {
	report := store.Report{Format: store.ReportFormat}
	// The index is read first, because a writer stores the blobs before the index.
	var index store.Index
	data, err := os.ReadFile(store.IndexPath(dir))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		report.IndexFault, err = "missing", nil
	case isDiskError(err), err == nil && store.IsIndexCorrupt(data):
		report.IndexFault, err = "corrupt", nil
	case err == nil:
		index, err = store.ParseIndex(data)
	}
	if err != nil {
		return report, err
	}
	// A blob is not read again if its file is unchanged since it was last verified.
	intact, _, err := verifyBlobs(ctx, dir, loadVerifiedBlobs(dir))
	if err != nil {
		return report, err
	}
	report.Intact = slices.Collect(maps.Keys(intact))

	// All images are candidates. Only those with missing blobs are reported.
	var images []store.IncompleteImage
	for _, cluster := range index.ClusterImages {
		images = append(images, store.IncompleteImage{Name: cluster.Name, Root: cluster.Root, IsClusterImage: true})
	}
	for _, added := range index.UserContainerImages {
		single := store.Index{UserContainerImages: []image.ContainerImage{added}}
		for _, root := range single.Roots() {
			images = append(images, store.IncompleteImage{Name: added.Name, Root: root})
		}
	}
	for _, img := range images {
		if img.MissingBlobs, err = findMissingBlobs(ctx, intactBlobs{image.DirBlobs(dir), intact}, img.Root); err != nil {
			return report, fmt.Errorf("image %s: %w", img.Name, err)
		}
		if len(img.MissingBlobs) > 0 {
			report.Incomplete = append(report.Incomplete, img)
		}
	}
	return report, nil
}

func findMissingBlobs(ctx context.Context, blobs intactBlobs, root v1.Descriptor) (missing []v1.Hash, err error) {
	referenced, err := image.Walk(ctx, blobs, root)
	if manifest, ok := errors.AsType[notIntactError](err); ok {
		return []v1.Hash{manifest.digest}, nil
	}
	for _, blob := range referenced {
		if _, intact := blobs.intact[blob.Digest]; !intact {
			missing = append(missing, blob.Digest)
		}
	}
	return missing, err
}

// intactBlobs is an image store without its corrupt blobs.
type intactBlobs struct {
	dir    image.DirBlobs
	intact blobStats
}

// Open implements image.Blobs.
func (b intactBlobs) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	if _, intact := b.intact[digest]; !intact {
		return nil, notIntactError{digest}
	}
	return b.dir.Open(ctx, digest)
}

type notIntactError struct{ digest v1.Hash }

func (notIntactError) Error() string { return "corrupt or missing" }
