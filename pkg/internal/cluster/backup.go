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
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/imagestore"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Backup writes all that it takes to make the cluster again, other than its own image.
func Backup(ctx context.Context, s *session.Session, path string, encryption backup.Encryption) error {
	ctx, planes, err := s.LockCluster(ctx)
	if err != nil {
		return err
	}
	return backUpTo(ctx, s, planes, path, encryption)
}

func backupBefore(h session.Home, cluster string, next state.ImageRef) string {
	return filepath.Join(string(h), "backups", fmt.Sprintf("%s-before-%.12s.backup", cluster, next.Root.Digest.Hex))
}

func backUpTo(ctx context.Context, s *session.Session, planes []*session.Host, path string, encryption backup.Encryption) error {
	defer s.Out.Begin(ui.InCluster, "back up").End()
	of := s.Stored
	via, err := s.Voter(ctx, 0)
	if err != nil {
		return err
	}
	view, err := etcd.Ask(ctx, via.Conn)
	if err != nil {
		return fmt.Errorf("%s: %w", via.Address, err)
	}
	from := backup.Source{Store: session.StoreBlobs(planes), Snapshot: func(w io.Writer) error { return etcd.Snapshot(ctx, via.Conn, w) }}
	from.Info = backup.Info{Cluster: of.Spec.Name, Time: time.Now().UTC(), Kubernetes: of.Image.Kubernetes, Etcd: view.Version}
	if from.Record, err = of.Encode(); err != nil {
		return err
	}
	if from.PKI, err = s.ReadKeys(ctx, planes); err != nil {
		return err
	}
	indexes, err := imagestore.ReadIndexes(ctx, planes)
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
	s.Out.Say(fmt.Sprintf("Cluster %s is backed up to %s. To restore it on new hosts you need the image %s too.", of.Spec.Name, path, of.Image))
	return nil
}

// blobsBeyond returns the store's blobs that one image lacks.
func blobsBeyond(ctx context.Context, blobs image.Blobs, index store.Index, base state.ImageRef) ([]v1.Descriptor, error) {
	own, err := image.Walk(ctx, blobs, base.Root)
	if err != nil {
		return nil, err
	}
	all, err := image.Walk(ctx, blobs, index.Roots()...)
	return lists.Filter(all, func(blob v1.Descriptor) bool {
		return !slices.ContainsFunc(own, func(has v1.Descriptor) bool { return has.Digest == blob.Digest })
	}), err
}
