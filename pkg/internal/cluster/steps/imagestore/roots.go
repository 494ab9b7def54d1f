package imagestore

import (
	"context"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// ClusterImageRoots returns the roots of the store's cluster images, in the order in which they were added.
func ClusterImageRoots(ctx context.Context, s *session.Session) ([]v1.Descriptor, error) {
	images, err := Open(ctx, s)
	if err != nil {
		return nil, err
	}
	indexes, err := images.readIndexes(ctx)
	return lists.Map(store.Newest(indexes...).ClusterImages, func(img store.ClusterImage) v1.Descriptor { return img.Root }), err
}
