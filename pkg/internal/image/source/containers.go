package source

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
	"github.com/yurtadm/yurtadm/pkg/internal/tempfile"
)

// Containers are container images that a user adds to the image store, separately from any cluster image. They are
// verified and compressed in a temporary directory.
type Containers struct {
	Containers []image.ContainerImage
	Blobs      image.Blobs
	dir        *tempfile.Name
}

// Close releases the blobs.
func (c *Containers) Close() error { return c.dir.Close() }

// OpenContainers opens the container images of an OCI or Docker archive, or pulls one from a registry.
// If arches are given, it keeps only those architectures, and each must exist.
func OpenContainers(ctx context.Context, ref string, opts Options, arches ...string) (_ *Containers, err error) {
	var archive *image.Archive
	if IsPath(ref) {
		if archive, _, err = OpenArchive(ctx, ref); err != nil {
			return nil, err
		}
		defer archive.Close()
	}
	temp, err := tempfile.NewDir("yurtadm-images")
	if err != nil {
		return nil, err
	}
	dir := temp.Path
	opened := &Containers{Blobs: image.DirBlobs(dir), dir: temp}
	defer func() {
		if err != nil {
			opened.Close()
			err = fmt.Errorf("%s: %w", ref, tempfile.ExplainDiskFull(err))
		}
	}()
	var blobs image.Blobs
	if archive != nil {
		if opened.Containers, blobs, err = container.ListArchive(ctx, archive); err != nil {
			return nil, err
		}
	} else if opened.Containers, blobs, err = opts.listRemote(ctx, ref); err != nil {
		return nil, err
	}
	for i, c := range opened.Containers {
		if c.Name == "" {
			return nil, fmt.Errorf("image %s has no name: save it by its name and tag", c.Root.Digest)
		}
		// An image that was referenced only by digest has the tag sha256-HEX. Compressing its layers would change
		// that digest.
		byDigest := strings.HasSuffix(ref, "@"+c.Root.Digest.String()) || strings.HasSuffix(c.Name, "-"+c.Root.Digest.Hex)
		if opened.Containers[i], err = container.Import(ctx, layout.NewDirectory(dir), blobs, c, container.ImportOptions{Arches: arches, KeepUncompressed: byDigest}); err != nil {
			return nil, fmt.Errorf("%s: %w", c.Name, err)
		}
	}
	return opened, nil
}

func (o Options) listRemote(ctx context.Context, ref string) ([]image.ContainerImage, image.Blobs, error) {
	name, err := container.ParseName(ref)
	if err != nil {
		return nil, nil, err
	}
	if name.Tag == "" && name.Digest == "" {
		return nil, nil, errors.New("no such file, and an image reference needs a tag or digest")
	}
	repository, err := o.repository(name)
	if err != nil {
		return nil, nil, err
	}
	root, err := resolve(ctx, repository, name)
	return []image.ContainerImage{{Name: name.Tagged(), Root: root}}, repository, err
}
