package image

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"
)

// Verify reads every blob of the image. The error names the file or container whose blob is missing or corrupt.
func (i *Image) Verify(ctx context.Context, blobs Blobs) error {
	owners := map[v1.Hash]string{}
	for _, file := range i.AllFiles() {
		owners[file.Blob.Digest] = "file " + file.Path
	}
	for _, container := range i.Containers {
		parts, err := Walk(ctx, blobs, container.Roots()...)
		if err != nil {
			return fmt.Errorf("container %s: %w", container.Name, err)
		}
		for _, part := range parts {
			owners[part.Digest] = "container " + container.Name
		}
	}
	all, err := Walk(ctx, blobs, i.Root)
	if err != nil {
		return err
	}
	for digest, owner := range owners {
		if !slices.ContainsFunc(all, func(desc v1.Descriptor) bool { return desc.Digest == digest }) {
			return fmt.Errorf("%s: the image's index does not reference blob %s", owner, digest)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, desc := range all {
		group.Go(func() error {
			err := CopyBlob(ctx, io.Discard, blobs, desc)
			if owner, known := owners[desc.Digest]; known && err != nil {
				return fmt.Errorf("%s: %w", owner, err)
			}
			return err
		})
	}
	return group.Wait()
}
