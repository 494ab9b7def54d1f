package store

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// DropIncomplete removes every image with a blob for which has returns false. It returns the names of the
// removed images, and the blobs of the remaining ones.
func (x *Index) DropIncomplete(ctx context.Context, from image.Blobs, has func(v1.Hash) bool) (dropped []string, blobs []v1.Descriptor, err error) {
	incomplete := func(name string, singleImage Index) bool {
		parts, walkErr := image.Walk(ctx, from, singleImage.Roots()...)
		if walkErr == nil && !slices.ContainsFunc(parts, func(part v1.Descriptor) bool { return !has(part.Digest) }) {
			blobs = append(blobs, parts...)
			return false
		}
		if !errors.Is(walkErr, fs.ErrNotExist) {
			err = errors.Join(err, walkErr)
		}
		dropped = append(dropped, name)
		return true
	}
	x.ClusterImages = slices.DeleteFunc(slices.Clone(x.ClusterImages), func(c ClusterImage) bool { return incomplete(c.Name, Index{ClusterImages: []ClusterImage{c}}) })
	x.UserContainerImages = slices.DeleteFunc(slices.Clone(x.UserContainerImages), func(c image.ContainerImage) bool {
		return incomplete(c.Name, Index{UserContainerImages: []image.ContainerImage{c}})
	})
	return dropped, blobs, err
}
