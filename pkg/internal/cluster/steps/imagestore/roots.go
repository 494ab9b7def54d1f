package imagestore

import (
	"context"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// ClusterImageRoots returns the OCI descriptors of the store's cluster images, in the order in which they were added.
func ClusterImageRoots(ctx context.Context, images Store) ([]v1.Descriptor, error) {
	indexes, err := images.readIndexes(ctx)
	return lists.Map(store.Newest(indexes...).ClusterImages, func(img store.ClusterImage) v1.Descriptor { return img.Root }), err
}
