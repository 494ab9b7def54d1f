package managementserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/maintenance"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/node/replica"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	peerTimeout = 10 * time.Second
	// replicationTimeout allows for copying a whole image between control planes.
	replicationTimeout = 10 * time.Minute
)

// otherImageStores returns the other control planes' image stores.
func (s *server) otherImageStores(record *state.Record) *registry.Remote {
	var stores []nodeconfig.Endpoint
	for _, controlPlane := range state.ControlPlanes(record.Spec) {
		if entry := record.HostEntry(controlPlane.Address); entry != nil && entry.Node != s.Node {
			stores = append(stores, nodeconfig.Endpoint{Host: entry.IP.String(), Port: s.Self.Port})
		}
	}
	return &registry.Remote{Stores: func() []nodeconfig.Endpoint { return stores }, Transport: s.PeerTransport, StallTimeout: peerTimeout, RetryTimeout: peerTimeout}
}

func (s *server) readLocalIndex() (store.Index, error) { return replica.ReadIndex(s.StoreDir) }

// readIndexes returns the reachable control planes' indexes, and how many of them are a majority. It fails with fewer,
// because the newest index may then be on another control plane.
func (s *server) readIndexes(ctx context.Context, record *state.Record) (indexes []store.Index, majority int, err error) {
	local, err := s.readLocalIndex()
	if err != nil {
		return nil, 0, err
	}
	peers := s.otherImageStores(record)
	_, indexes = peers.Indexes(ctx)
	indexes, total := append(indexes, local), len(peers.Stores())+1
	if majority = total/2 + 1; len(indexes) < majority {
		return nil, 0, management.Errorf(http.StatusServiceUnavailable, "control plane %s reaches %d of the %d image stores, but needs %d\nsee yurtadm status", s.Node, len(indexes), total, majority)
	}
	return indexes, majority, nil
}

func countCopies(indexes []store.Index, generation int64) int {
	return len(lists.Filter(indexes, func(index store.Index) bool { return index.Generation >= generation }))
}

func (s *server) readIndex(w http.ResponseWriter, r *http.Request, c *caller) error {
	ctx := r.Context()
	if err := c.Require(ctx, access.ManageImageStore, "read the image store"); err != nil {
		return err
	}
	cluster, err := s.openAsAdmin(ctx, c)
	if err != nil {
		return err
	}
	indexes, majority, err := s.readIndexes(ctx, cluster.StoredRecord)
	if err != nil {
		return err
	}
	newest := store.Newest(indexes...)
	data, err := newest.Marshal()
	return respond(w, management.Index{Data: data, IsReplicated: countCopies(indexes, newest.Generation) >= majority}, err)
}

func (s *server) writeIndex(w http.ResponseWriter, r *http.Request, c *caller) error {
	ctx := r.Context()
	if err := c.Require(ctx, access.ManageImageStore, "change the image store"); err != nil {
		return err
	}
	update, err := readJSON[management.IndexUpdate](w, r)
	if err != nil {
		return err
	}
	index, err := store.ParseIndex(update.Index.Data)
	if err != nil {
		return management.Errorf(http.StatusBadRequest, "%v", err)
	}
	cluster, err := s.openAsAdmin(ctx, c)
	if err != nil {
		return err
	}
	if err := s.replaceIndex(ctx, cluster.StoredRecord, index, update.Added); err != nil {
		return err
	}
	// The images must outlive this control plane before a rollout depends on them.
	err = await.Until(ctx, "the other control planes to copy the images", replicationTimeout, func(ctx context.Context) error {
		indexes, majority, err := s.readIndexes(ctx, cluster.StoredRecord)
		if copies := countCopies(indexes, index.Generation); err == nil && copies < majority {
			return fmt.Errorf("%d of the required %d have them; see journalctl -u yurt-node on the control planes", copies, majority)
		}
		return err
	})
	return respond(w, struct{}{}, err)
}

func (s *server) replaceIndex(ctx context.Context, record *state.Record, index store.Index, added management.Upload) error {
	// The file lock also excludes a run of an earlier yurtadm, which does not take the cluster lock's Lease.
	ctx, unlock, err := maintenance.AwaitHostLock(ctx, s.LockFile, "update image store", s.Node)
	if locked, isLocked := errors.AsType[*host.LockedError](err); isLocked {
		return session.NewLockedError(locked.Holder)
	} else if err != nil {
		return err
	}
	defer unlock()
	indexes, _, err := s.readIndexes(ctx, record)
	if err != nil {
		return err
	}
	current := store.Newest(indexes...)
	if index.Generation != current.Generation+1 {
		return management.Errorf(http.StatusConflict, "another run has changed the image store. Nothing was changed.\nrun the same command again")
	}
	for _, entry := range lists.Filter(index.ClusterImages, func(entry store.ClusterImage) bool { return !current.HasClusterImage(entry.Root.Digest) }) {
		signed := lists.Find(added.ClusterImages, func(signed *management.SignedImage) bool { return signed.Root.Digest == entry.Root.Digest })
		if err := checkSignature(record, *cmp.Or(signed, &management.SignedImage{Root: entry.Root})); err != nil {
			return err
		}
	}
	known := sets.New(lists.Map(current.Roots(), func(root v1.Descriptor) v1.Hash { return root.Digest })...)
	if err := s.checkComplete(ctx, lists.Filter(index.Roots(), func(root v1.Descriptor) bool { return !known.Has(root.Digest) })); err != nil {
		return err
	}
	return replica.WriteIndex(s.StoreDir, index)
}

// checkComplete fails unless this control plane has every blob of some images.
func (s *server) checkComplete(ctx context.Context, roots []v1.Descriptor) error {
	blobs, err := image.Walk(ctx, image.DirBlobs(s.StoreDir), roots...)
	if err == nil {
		const noUser = "" // A user only matters for resuming a partial upload.
		var missing []management.MissingBlob
		if missing, err = s.uploads.findMissing(ctx, noUser, blobs); len(missing) > 0 {
			err = fmt.Errorf("blob %s is missing", missing[0].Blob.Digest)
		}
	}
	if err != nil {
		return management.Errorf(http.StatusConflict, "the upload to control plane %s is incomplete: %v\nrun the same command again", s.Node, err)
	}
	return nil
}
