package cluster

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// delivery is one change to the image store: the blobs that it needs, and the index that follows.
type delivery struct {
	index store.Index
	blobs []host.File
}

// storeEdit changes a delivery's index, and brings the blobs for that.
type storeEdit func(context.Context, *delivery) error

func clusterImages(images ...*source.Cluster) storeEdit {
	return func(ctx context.Context, d *delivery) error {
		for _, img := range images {
			entry := store.ClusterImage{Name: img.Image.Name, Root: refOf(img.Image).Root, Containers: slices.Clone(img.Image.Containers)}
			d.index.AddCluster(entry)
			if err := d.bring(ctx, img.Blobs, entry.Root); err != nil {
				return err
			}
		}
		return nil
	}
}

func (d *delivery) bring(ctx context.Context, from image.Blobs, root v1.Descriptor) error {
	blobs, err := image.Walk(ctx, from, root)
	for _, blob := range blobs {
		d.blobs = append(d.blobs, host.File{
			Path: store.BlobPath(nodeconfig.StoreDir, blob.Digest), Mode: 0o600, Size: blob.Size, SHA256: blob.Digest.Hex,
			Open: func() (io.ReadCloser, error) { return from.Open(ctx, blob.Digest) },
		})
	}
	return err
}

// readIndexes returns the store's index on each control plane that has one.
func readIndexes(ctx context.Context, planes []*machine) ([]store.Index, error) {
	var indexes []store.Index
	for _, m := range planes {
		data, err := host.ReadFile(ctx, m.conn, store.IndexPath(nodeconfig.StoreDir))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var index store.Index
		if err == nil {
			index, err = store.ParseIndex(data)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", m.Address, err)
		}
		indexes = append(indexes, index)
	}
	return indexes, nil
}

// planDelivery edits the newest index. Control planes that were down follow the higher generation.
func planDelivery(ctx context.Context, planes []*machine, edits ...storeEdit) (*delivery, error) {
	indexes, err := readIndexes(ctx, planes)
	if err != nil {
		return nil, err
	}
	d := &delivery{index: store.Newest(indexes...)}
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

// missing goes by name alone: a blob got its name only after its digest was checked.
func (d *delivery) missing(ctx context.Context, m *machine) ([]host.File, error) {
	names, err := host.List(ctx, m.conn, store.BlobDir(nodeconfig.StoreDir))
	present := sets.New(names...)
	return filter(d.blobs, func(blob host.File) bool {
		lacking := !present.Has(blob.SHA256)
		present.Insert(blob.SHA256)
		return lacking
	}), err
}

func (d *delivery) send(ctx context.Context, m *machine) error {
	missing, err := d.missing(ctx, m)
	if err != nil {
		return err
	}
	var size int64
	for _, blob := range missing {
		size += blob.Size
	}
	ui.TaskOf(ctx).ExpectBytes(size)
	// Dealt out by size, the lanes are about equal, and each ends with small blobs that travel together.
	slices.SortFunc(missing, func(a, b host.File) int { return cmp.Compare(b.Size, a.Size) })
	var lanes [6][]host.File
	for i, blob := range missing {
		lanes[i%len(lanes)] = append(lanes[i%len(lanes)], blob)
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, lane := range lanes {
		group.Go(func() error { return m.conn.Write(ctx, lane...) })
	}
	return group.Wait()
}

func (d *delivery) fillStore(planes []*machine) *step {
	listing := func() *fileSet {
		var set fileSet
		set.add(store.MarkerPath(nodeconfig.StoreDir), 0o644, []byte(store.Marker), nil)
		index, err := d.index.Marshal()
		set.add(store.IndexPath(nodeconfig.StoreDir), 0o644, index, err)
		return &set
	}
	return &step{
		Name: "fill the image store", On: planes,
		Done: func(ctx context.Context, m *machine) (bool, error) {
			if inPlace, err := listing().inPlace(ctx, m); !inPlace || err != nil {
				return false, err
			}
			missing, err := d.missing(ctx, m)
			return len(missing) == 0, err
		},
		Do: func(ctx context.Context, m *machine) error {
			if err := d.send(ctx, m); err != nil {
				return err
			}
			if err := host.Sync(ctx, m.conn, listing().files...); err != nil {
				return err
			}
			// Until the index reached it, the store was free to collect a blob that we counted on.
			return d.send(ctx, m)
		},
	}
}
