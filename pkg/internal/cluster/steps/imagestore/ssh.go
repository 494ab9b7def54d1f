package imagestore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// sshStore uploads to each control plane.
type sshStore struct{ session.StoreBlobs }

// OverSSH returns the image store on the given control planes.
func OverSSH(controlPlanes []*session.Host) Store { return sshStore{controlPlanes} }

func (s sshStore) readIndexes(ctx context.Context) ([]store.Index, error) {
	return ReadIndexes(ctx, s.StoreBlobs)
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

func (s sshStore) upload(u *Update) *steps.Step {
	indexFiles := func() *steps.FileSet {
		var set steps.FileSet
		set.Add(store.OCILayoutFilePath(nodeconfig.StoreDir), 0o644, []byte(store.OCILayoutFileContent), nil)
		index, err := u.index.Marshal()
		set.Add(store.IndexPath(nodeconfig.StoreDir), 0o644, index, err)
		return &set
	}
	return &steps.Step{
		Targets: s.StoreBlobs,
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
