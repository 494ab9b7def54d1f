// Package source opens the image that a user names, wherever it is.
package source

import (
	"context"
	"fmt"
	"os"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
)

// Options say how to open a cluster image.
type Options struct{}

// Cluster is a cluster image whose every blob has been checked.
type Cluster struct {
	Image *image.Image
	Blobs image.Blobs
	close func() error
}

// Close releases the blobs.
func (c *Cluster) Close() error { return c.close() }

// Open opens and checks the cluster image in an archive.
func Open(ctx context.Context, ref string, _ Options) (*Cluster, error) {
	archive, err := image.OpenArchive(ref)
	if err != nil {
		return nil, err
	}
	img, err := archive.Image(ctx)
	if err == nil {
		err = archive.Verify(ctx)
	}
	if err != nil {
		archive.Close()
		return nil, err
	}
	return &Cluster{Image: img, Blobs: archive, close: archive.Close}, nil
}

// Containers are a user's container images, checked and compressed.
type Containers struct {
	Containers []image.Container
	Blobs      image.Blobs
	dir        string
}

// Close releases the blobs.
func (c *Containers) Close() error { return os.RemoveAll(c.dir) }

// OpenContainers opens the container images of an OCI or Docker archive.
func OpenContainers(ctx context.Context, ref string) (*Containers, error) {
	archive, err := image.OpenArchive(ref)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	found, blobs, err := container.ListArchive(archive)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ref, err)
	}
	dir, err := os.MkdirTemp("", "yurtadm-images-")
	if err != nil {
		return nil, err
	}
	opened := &Containers{Containers: found, Blobs: image.Dir(dir), dir: dir}
	for i, c := range found {
		if c.Name == "" {
			err = fmt.Errorf("image %s has no name: save it by its name and tag", c.Root.Digest)
		} else {
			found[i].Root, err = container.Import(ctx, layout.At(dir), blobs, c.Root, nil)
		}
		if err != nil {
			opened.Close()
			return nil, fmt.Errorf("%s: %w", ref, err)
		}
	}
	return opened, nil
}
