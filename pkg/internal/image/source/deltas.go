package source

import (
	"context"
	"errors"
	"io"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
	"github.com/yurtadm/yurtadm/pkg/internal/image/partial"
	"github.com/yurtadm/yurtadm/pkg/internal/tempfile"
)

// SaveWithDeltas is like Save with a base, but replaces changed files and layers with deltas where it can. If it does,
// a yurtadm without deltas rejects the archive.
func (c *ClusterImage) SaveWithDeltas(ctx context.Context, path string, base *ClusterImage) error {
	content, err := c.archiveContent(ctx, base)
	if err != nil {
		return err
	}
	temp, err := tempfile.NewDir("yurtadm-deltas")
	if err != nil {
		return err
	}
	defer temp.Close()
	deltas := layout.NewDirectory(temp.Path)
	list, err := partial.Make(ctx, deltas, partial.ImageWithBlobs{Image: c.Image, Blobs: c.Blobs}, partial.ImageWithBlobs{Image: base.Image, Blobs: base.Blobs}, content.blobsToWrite)
	if err != nil {
		return tempfile.ExplainDiskFull(err)
	}
	if len(list.Deltas) > 0 {
		generated := image.MemoryBlobs{}
		root, parts, err := list.Write(generated)
		if err != nil {
			return err
		}
		whole := slices.DeleteFunc(content.blobsToWrite, func(part v1.Descriptor) bool {
			return slices.ContainsFunc(list.Deltas, func(entry partial.Entry) bool { return entry.Target.Digest == part.Digest })
		})
		content = archiveContent{slices.Insert(content.roots, 0, root), append(whole, parts...), image.UnionBlobs{generated, deltas, content.blobs}}
	}
	return c.writeArchive(ctx, path, content)
}

// closers closes all of its members.
type closers []io.Closer

func (c closers) Close() (err error) {
	for _, closer := range c {
		err = errors.Join(err, closer.Close())
	}
	return err
}
