// Package imagestore changes and lists the image store on the control planes.
package imagestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Update is one change to the image store: the blobs that it needs, and the resulting index, which is the
// store's list of images.
type Update struct {
	index store.Index
	blobs []host.File
	// oneAtATime turns parallel uploads off.
	oneAtATime bool
}

// Edit changes an update's index, and adds the blobs that the change needs.
type Edit func(context.Context, *Update) error

// AddClusterImages adds cluster images.
func AddClusterImages(images ...*source.ClusterImage) Edit {
	return func(ctx context.Context, u *Update) error {
		for _, img := range images {
			entry := store.ClusterImage{Name: img.Image.Name, Root: state.NewImageRef(img.Image).Root, Containers: slices.Clone(img.Image.Containers)}
			u.index.AddClusterImage(entry)
			if err := u.addImageBlobs(ctx, img.Blobs, entry.Root); err != nil {
				return err
			}
		}
		return nil
	}
}

// AddFromIndex adds all images that another index lists, and reads their content from blobs.
func AddFromIndex(index store.Index, blobs image.Blobs) Edit {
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
	return err
}

func (u *Update) hasClusterImage(digest v1.Hash) bool {
	return slices.ContainsFunc(u.index.ClusterImages, func(c store.ClusterImage) bool { return c.Root.Digest == digest })
}

func (u *Update) addBlobs(ctx context.Context, from image.Blobs, blobs []v1.Descriptor) {
	for _, blob := range blobs {
		u.blobs = append(u.blobs, host.File{
			Path: store.BlobPath(nodeconfig.StoreDir, blob.Digest), Mode: 0o600, Size: blob.Size, SHA256: blob.Digest.Hex, Resumable: true,
			Open: func() (io.ReadCloser, error) { return from.Open(ctx, blob.Digest) },
		})
	}
}

// ReadIndexes returns the store's index on each control plane that has an intact one.
func ReadIndexes(ctx context.Context, controlPlanes []*session.Host) ([]store.Index, error) {
	var indexes []store.Index
	for _, h := range controlPlanes {
		data, err := host.ReadFile(ctx, h.Conn, store.IndexPath(nodeconfig.StoreDir))
		if errors.Is(err, fs.ErrNotExist) || err == nil && store.IsIndexCorrupt(data) {
			continue
		}
		var index store.Index
		if err == nil {
			index, err = store.ParseIndex(data)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", h.Address, err)
		}
		indexes = append(indexes, index)
	}
	return indexes, nil
}

// PlanUpdate applies edits to the newest index. A control plane that is down now copies the new index when it is back,
// because each change increases the index's own Generation counter.
func PlanUpdate(ctx context.Context, controlPlanes []*session.Host, edits ...Edit) (*Update, error) {
	indexes, err := ReadIndexes(ctx, controlPlanes)
	if err != nil {
		return nil, err
	}
	u := &Update{index: store.Newest(indexes...)}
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
	if !unchanged {
		u.index.Generation++
	}
	return u, err
}

// blobsExcept returns the blobs whose digests are not in names, without duplicates.
func (u *Update) blobsExcept(names []string) []host.File {
	present := sets.New(names...)
	return lists.Filter(u.blobs, func(blob host.File) bool {
		isMissing := !present.Has(blob.SHA256)
		present.Insert(blob.SHA256)
		return isMissing
	})
}

// missingBlobs returns the blobs that are missing or corrupt on a host. yurt-node skips the blobs that it has
// already verified. If it is not available, all blobs are hashed.
func (u *Update) missingBlobs(ctx context.Context, h *session.Host) ([]host.File, error) {
	if len(u.blobs) == 0 {
		return nil, nil
	}
	report, err := checkStore(ctx, h)
	switch {
	case err != nil:
		return nil, err
	case report == nil:
		return host.DiffFiles(ctx, h.Conn, u.blobsExcept(nil))
	}
	return u.blobsExcept(lists.Map(report.Intact, func(digest v1.Hash) string { return digest.Hex })), nil
}

func (u *Update) uploadBlobs(ctx context.Context, h *session.Host, missingBlobs []host.File) error {
	var size int64
	for _, blob := range missingBlobs {
		size += blob.Size
	}
	ui.TaskFromContext(ctx).ExpectBytes(size)
	if u.oneAtATime {
		return h.Conn.Write(ctx, missingBlobs...)
	}
	return host.WriteAll(ctx, h.Conn, missingBlobs)
}

// Upload returns the step that uploads the blobs and the index to the control planes.
func (u *Update) Upload(controlPlanes []*session.Host) *steps.Step {
	indexFiles := func() *steps.FileSet {
		var set steps.FileSet
		set.Add(store.MarkerPath(nodeconfig.StoreDir), 0o644, []byte(store.Marker), nil)
		index, err := u.index.Marshal()
		set.Add(store.IndexPath(nodeconfig.StoreDir), 0o644, index, err)
		return &set
	}
	return &steps.Step{
		Name: stepid.UploadImages.Named("upload images to image store"), Targets: controlPlanes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			if upToDate, err := indexFiles().IsUpToDate(ctx, h); !upToDate || err != nil {
				return false, err
			}
			missingBlobs, err := u.missingBlobs(ctx, h)
			return len(missingBlobs) == 0, err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			missingBlobs, err := u.missingBlobs(ctx, h)
			if err != nil {
				return err
			}
			if err := u.uploadBlobs(ctx, h, missingBlobs); err != nil {
				return err
			}
			if err := host.Sync(ctx, h.Conn, indexFiles().Files...); err != nil {
				return err
			}
			// Before the new index arrived, the store may have garbage-collected a blob that was skipped above.
			names, err := host.List(ctx, h.Conn, store.BlobDir(nodeconfig.StoreDir))
			if err != nil {
				return err
			}
			return u.uploadBlobs(ctx, h, u.blobsExcept(names))
		},
	}
}
