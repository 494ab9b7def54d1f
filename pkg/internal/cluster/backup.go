package cluster

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
)

// BackUp writes all that it takes to make the cluster again, other than its own image.
func (c *Cluster) BackUp(ctx context.Context, path string, encryption backup.Encryption) error {
	planes, err := c.takeControl(ctx)
	if err != nil {
		return err
	}
	return c.backUpTo(ctx, c.record, planes, path, encryption)
}

func (h Home) backupBefore(cluster string, next imageRef) string {
	return filepath.Join(string(h), "backups", fmt.Sprintf("%s-before-%.12s.backup", cluster, next.Root.Digest.Hex))
}

func (c *Cluster) backUpTo(ctx context.Context, of *record, planes []*machine, path string, encryption backup.Encryption) error {
	defer c.out.Begin(inCluster, "back up").End()
	via, err := c.voter(ctx, 0)
	if err != nil {
		return err
	}
	view, err := etcd.Ask(ctx, via.conn)
	if err != nil {
		return fmt.Errorf("%s: %w", via.Address, err)
	}
	from := backup.Source{Store: storeBlobs(planes), Snapshot: func(w io.Writer) error { return etcd.Snapshot(ctx, via.conn, w) }}
	from.Info = backup.Info{Cluster: of.spec.Name, Time: time.Now().UTC(), Kubernetes: of.Image.Kubernetes, Etcd: view.Version}
	from.Record = of.stored.Data
	if from.PKI, err = sharedKeys(ctx, []*machine{via}); err != nil {
		return err
	}
	indexes, err := readIndexes(ctx, planes)
	if err != nil {
		return err
	}
	index := store.Newest(indexes...)
	if from.Index, err = index.Marshal(); err != nil {
		return err
	}
	if from.Blobs, err = blobsBeyond(ctx, from.Store, index, of.Image); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	if err := backup.Write(ctx, path, from, encryption); err != nil {
		return err
	}
	c.out.Say(fmt.Sprintf("Cluster %s is backed up to %s. To restore it on new hosts you need the image %s too.", of.spec.Name, path, of.Image))
	return nil
}

// blobsBeyond returns the store's blobs that one image lacks.
func blobsBeyond(ctx context.Context, blobs image.Blobs, index store.Index, base imageRef) ([]v1.Descriptor, error) {
	own, err := image.Walk(ctx, blobs, base.Root)
	if err != nil {
		return nil, err
	}
	all, err := image.Walk(ctx, blobs, index.Roots()...)
	return filter(all, func(blob v1.Descriptor) bool {
		return !slices.ContainsFunc(own, func(has v1.Descriptor) bool { return has.Digest == blob.Digest })
	}), err
}
