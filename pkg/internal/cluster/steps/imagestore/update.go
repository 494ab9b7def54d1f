// Package imagestore changes and lists the image store on the control planes.
package imagestore

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Update is one change to the image store: the blobs that it needs, and the resulting index, which is the
// store's list of images.
type Update struct {
	store Store
	index store.Index
	// isIndexNew is true if the edits have changed the index.
	isIndexNew bool
	blobs      []host.File
	// added are the images that the edits add, and sources have their blobs.
	added   management.Upload
	sources image.UnionBlobs
	// oneAtATime turns parallel uploads off.
	oneAtATime bool
}

// IndexEdit changes an update's index, and adds the blobs that the change needs.
type IndexEdit func(context.Context, *Update) error

// AddClusterImages adds cluster images.
func AddClusterImages(images ...*source.ClusterImage) IndexEdit {
	return func(ctx context.Context, u *Update) error {
		for _, img := range images {
			entry := store.ClusterImage{Name: img.Image.Name, Root: state.NewImageRef(img.Image).Root, Containers: slices.Clone(img.Image.Containers)}
			u.index.AddClusterImage(entry)
			u.added.ClusterImages = append(u.added.ClusterImages, management.SignedImage{Root: entry.Root, Signatures: img.Signatures})
			if err := u.addImageBlobs(ctx, img.Blobs, entry.Root); err != nil {
				return err
			}
		}
		return nil
	}
}

// AddContainers adds a user's container images.
func AddContainers(containers []image.ContainerImage, from image.Blobs) IndexEdit {
	return func(ctx context.Context, u *Update) error {
		for _, added := range containers {
			u.index.AddContainer(added)
			u.added.Containers = append(u.added.Containers, added)
			for _, root := range added.Roots() {
				if err := u.addImageBlobs(ctx, from, root); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

// AddFromIndex adds all images that another index lists, and reads their content from blobs.
func AddFromIndex(index store.Index, blobs image.Blobs) IndexEdit {
	return func(ctx context.Context, u *Update) (err error) {
		for _, clusterImage := range index.ClusterImages {
			u.index.AddClusterImage(clusterImage)
		}
		for _, added := range index.UserContainerImages {
			u.index.AddContainer(added)
		}
		for _, root := range index.Roots() {
			err = errors.Join(err, u.addImageBlobs(ctx, blobs, root))
		}
		return err
	}
}

// UploadOneAtATime is for blobs that are read from a control plane. Parallel uploads could take all of its SSH
// sessions, and then wait forever for one more SSH session to read the blobs.
func (u *Update) UploadOneAtATime() { u.oneAtATime = true }

func (u *Update) addImageBlobs(ctx context.Context, from image.Blobs, root v1.Descriptor) error {
	blobs, err := image.Walk(ctx, from, root)
	u.addBlobs(ctx, from, blobs)
	u.sources = append(u.sources, from)
	return err
}

func (u *Update) addBlobs(ctx context.Context, from image.Blobs, blobs []v1.Descriptor) {
	for _, blob := range blobs {
		u.blobs = append(u.blobs, host.File{
			Path: store.BlobPath(nodeconfig.StoreDir, blob.Digest), Mode: 0o600, Size: blob.Size, SHA256: blob.Digest.Hex, Resumable: true,
			Open: func() (io.ReadCloser, error) { return from.Open(ctx, blob.Digest) },
		})
	}
}

// PlanUpdate applies edits to the newest index. A control plane that is down now copies the new index when it is back,
// because each change increases the index's own Generation counter.
func PlanUpdate(ctx context.Context, in Store, edits ...IndexEdit) (*Update, error) {
	indexes, err := in.readIndexes(ctx)
	if err != nil {
		return nil, err
	}
	u := &Update{store: in, index: store.Newest(indexes...)}
	for _, edit := range edits {
		if err := edit(ctx, u); err != nil {
			return nil, err
		}
	}
	edited, err := u.index.Marshal()
	unchanged := len(indexes) > 0
	for _, index := range indexes {
		if old, _ := index.Marshal(); index.Generation == u.index.Generation && !bytes.Equal(old, edited) {
			unchanged = false
		}
	}
	if u.isIndexNew = !unchanged; u.isIndexNew {
		u.index.Generation++
	}
	return u, err
}

// Upload returns the step that stores the blobs and then the index.
func (u *Update) Upload() *steps.Step {
	step := u.store.upload(u)
	step.Name = stepid.UploadImages.Named("upload images to image store")
	return step
}
