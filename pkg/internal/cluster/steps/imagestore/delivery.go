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

// Delivery is one change to the image store: the blobs that it needs, and the index that follows.
type Delivery struct {
	index store.Index
	blobs []host.File
}

// Edit changes a delivery's index, and brings the blobs for that.
type Edit func(context.Context, *Delivery) error

// ClusterImages adds cluster images.
func ClusterImages(images ...*source.Cluster) Edit {
	return func(ctx context.Context, d *Delivery) error {
		for _, img := range images {
			entry := store.ClusterImage{Name: img.Image.Name, Root: state.RefOf(img.Image).Root, Containers: slices.Clone(img.Image.Containers)}
			d.index.AddCluster(entry)
			if err := d.bring(ctx, img.Blobs, entry.Root); err != nil {
				return err
			}
		}
		return nil
	}
}

// FromIndex adds all that a saved index lists.
func FromIndex(index store.Index, blobs image.Blobs) Edit {
	return func(ctx context.Context, d *Delivery) (err error) {
		for _, cluster := range index.Clusters {
			d.index.AddCluster(cluster)
		}
		for _, added := range index.Added {
			d.index.AddContainer(added)
		}
		for _, root := range index.Roots() {
			err = errors.Join(err, d.bring(ctx, blobs, root))
		}
		return err
	}
}

func (d *Delivery) bring(ctx context.Context, from image.Blobs, root v1.Descriptor) error {
	blobs, err := image.Walk(ctx, from, root)
	d.add(ctx, from, blobs)
	return err
}

func (d *Delivery) lists(cluster v1.Hash) bool {
	return slices.ContainsFunc(d.index.Clusters, func(c store.ClusterImage) bool { return c.Root.Digest == cluster })
}

func (d *Delivery) add(ctx context.Context, from image.Blobs, blobs []v1.Descriptor) {
	for _, blob := range blobs {
		d.blobs = append(d.blobs, host.File{
			Path: store.BlobPath(nodeconfig.StoreDir, blob.Digest), Mode: 0o600, Size: blob.Size, SHA256: blob.Digest.Hex, Resumable: true,
			Open: func() (io.ReadCloser, error) { return from.Open(ctx, blob.Digest) },
		})
	}
}

// ReadIndexes returns the store's index on each control plane that has an intact one.
func ReadIndexes(ctx context.Context, planes []*session.Host) ([]store.Index, error) {
	var indexes []store.Index
	for _, h := range planes {
		data, err := host.ReadFile(ctx, h.Conn, store.IndexPath(nodeconfig.StoreDir))
		if errors.Is(err, fs.ErrNotExist) || err == nil && store.IndexIsDamaged(data) {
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

// PlanDelivery edits the newest index. Control planes that were down follow the higher generation.
func PlanDelivery(ctx context.Context, planes []*session.Host, edits ...Edit) (*Delivery, error) {
	indexes, err := ReadIndexes(ctx, planes)
	if err != nil {
		return nil, err
	}
	d := &Delivery{index: store.Newest(indexes...)}
	for _, edit := range edits {
		if err := edit(ctx, d); err != nil {
			return nil, err
		}
	}
	edited, err := d.index.Marshal()
	unchanged := len(indexes) > 0
	for _, index := range indexes {
		if old, _ := index.Marshal(); index.Generation == d.index.Generation && !bytes.Equal(old, edited) {
			unchanged = false
		}
	}
	if !unchanged {
		d.index.Generation++
	}
	return d, err
}

// without returns, once each, the blobs whose digests are not among names.
func (d *Delivery) without(names []string) []host.File {
	present := sets.New(names...)
	return lists.Filter(d.blobs, func(blob host.File) bool {
		lacking := !present.Has(blob.SHA256)
		present.Insert(blob.SHA256)
		return lacking
	})
}

// missing returns the blobs that a host does not have intact. yurt-node knows which it need not
// read for that. On a host that cannot ask it, all are read.
func (d *Delivery) missing(ctx context.Context, h *session.Host) ([]host.File, error) {
	if len(d.blobs) == 0 {
		return nil, nil
	}
	report, err := check(ctx, h)
	switch {
	case err != nil:
		return nil, err
	case report == nil:
		return host.Differing(ctx, h.Conn, d.without(nil))
	}
	return d.without(lists.Map(report.Intact, func(digest v1.Hash) string { return digest.Hex })), nil
}

func send(ctx context.Context, h *session.Host, missing []host.File) error {
	var size int64
	for _, blob := range missing {
		size += blob.Size
	}
	ui.TaskOf(ctx).ExpectBytes(size)
	return host.WriteAll(ctx, h.Conn, missing)
}

// FillStore is the step that makes the change on some control planes.
func (d *Delivery) FillStore(planes []*session.Host) *steps.Step {
	listing := func() *steps.FileSet {
		var set steps.FileSet
		set.Add(store.MarkerPath(nodeconfig.StoreDir), 0o644, []byte(store.Marker), nil)
		index, err := d.index.Marshal()
		set.Add(store.IndexPath(nodeconfig.StoreDir), 0o644, index, err)
		return &set
	}
	return &steps.Step{
		Name: stepid.UploadImages.Named("upload images to image store"), On: planes,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			if inPlace, err := listing().InPlace(ctx, h); !inPlace || err != nil {
				return false, err
			}
			missing, err := d.missing(ctx, h)
			return len(missing) == 0, err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			missing, err := d.missing(ctx, h)
			if err != nil {
				return err
			}
			if err := send(ctx, h, missing); err != nil {
				return err
			}
			if err := host.Sync(ctx, h.Conn, listing().Files...); err != nil {
				return err
			}
			// Until the index reached it, the store was free to collect a blob that we counted on.
			names, err := host.List(ctx, h.Conn, store.BlobDir(nodeconfig.StoreDir))
			if err != nil {
				return err
			}
			return send(ctx, h, d.without(names))
		},
	}
}
