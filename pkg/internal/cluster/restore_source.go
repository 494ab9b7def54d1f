package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
	"github.com/yurtadm/yurtadm/pkg/internal/backup/catalog"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/imagestore"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// openBackup opens a file, or fetches a backup that control planes keep.
func (r *restore) openBackup(ctx context.Context) (err error) {
	name, s := r.options.Backup, r.session
	if session.IsFile(name) || !catalog.IsName(name) {
		r.backup, err = backup.Open(ctx, name, r.options.Keys)
		return err
	}
	if s.Local == nil && len(r.options.ControlPlanes) == 0 {
		return errors.New("which cluster has the backup " + name + " is not clear\nname it with --cluster or -f, or its hosts with --control-plane")
	}
	// The hosts to restore come first, as a login to one that is gone takes long.
	err = r.findHolders(ctx, r.namedControlPlanes(s.Local))
	if err == nil && len(r.holders) == 0 && s.Local != nil {
		err = r.findHolders(ctx, state.ControlPlanes(s.Local))
	}
	if err != nil {
		return err
	}
	err = failure.Refuse("no control plane that answers has the backup "+name, "yurtadm backup list shows those that they have")
	// A host may have rotated the backup away since it was listed.
	r.holders = lists.Filter(r.holders, func(h *session.Host) bool {
		undo, holdErr := catalog.On(h.Conn).Hold(ctx, name)
		if holdErr != nil {
			err = fmt.Errorf("%s: %w", h.Address, holdErr)
			return false
		}
		r.holds = append(r.holds, undo)
		return true
	})
	for _, h := range r.holders {
		if r.backup, err = catalog.On(h.Conn).Open(ctx, name, r.options.Keys); err == nil {
			break
		}
	}
	return err
}

// undoHolds lets the backup be rotated again, also after an interrupt.
func (r *restore) undoHolds(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	for _, undo := range r.holds {
		if err := undo(ctx); err != nil {
			r.session.Out.Warn("a control plane keeps the backup " + r.options.Backup + " until a restore succeeds: " + failure.FirstLine(err))
		}
	}
}

// namedControlPlanes returns the hosts of --control-plane, with their settings from a spec if it lists them.
func (r *restore) namedControlPlanes(spec *clusterfile.Cluster) []clusterfile.Host {
	return lists.Map(r.options.ControlPlanes, func(address string) clusterfile.Host {
		if spec != nil {
			if listed := state.FindHost(spec, address); listed != nil && listed.ControlPlane {
				return *listed
			}
		}
		return clusterfile.Host{Address: address, ControlPlane: true, Origin: "--control-plane"}
	})
}

func (r *restore) findHolders(ctx context.Context, listed []clusterfile.Host) error {
	planes := session.Reached(r.session.LogIn(ctx, listed))
	all, err := listBackups(ctx, planes)
	if found := lists.Find(all, func(b *StoredBackup) bool { return b.Name == r.options.Backup }); found != nil {
		r.holders = lists.Filter(planes, func(h *session.Host) bool { return slices.Contains(found.Hosts, h.Address) })
	}
	return err
}

// findImages gathers the cluster's image and the store's others from the backup, --image and the hosts.
func (r *restore) findImages(ctx context.Context) error {
	dirs := imagestore.Stores(r.session.Installed(r.planes))
	for _, h := range r.holders {
		dirs = append(dirs, imagestore.BlobDir{Host: h, Path: catalog.On(h.Conn).BlobDir(r.options.Backup)})
	}
	intact, err := imagestore.FindIntact(ctx, dirs...)
	if err != nil {
		return err
	}
	ref, name, given := r.saved.Image, r.options.Image, sets.New[v1.Hash]()
	has := func(digest v1.Hash) bool { return r.backup.Has(digest) || given.Has(digest) || intact.Has(digest) }
	r.desired.Blobs = session.FirstOf(r.backup, intact)
	own := store.Index{Clusters: []store.ClusterImage{{Name: ref.Name, Root: ref.Root}}}
	lacking, _, err := own.DropIncomplete(ctx, r.desired.Blobs, has)
	if err != nil {
		return err
	}
	if file := r.options.File; name == "" && len(lacking) > 0 {
		if file == nil || !session.IsFile(file.Image) {
			return failure.Refuse("these hosts lack the cluster's image "+ref.String(), "give it with --image")
		}
		name = file.Image
	}
	if name != "" {
		opened, err := r.session.OpenImage(ctx, name, source.Options{})
		if err != nil {
			return err
		}
		if other := state.RefOf(opened.Image); !other.Same(&ref) {
			return failure.Refuse(fmt.Sprintf("the backup is of a cluster on the image %s, not %s", ref, other), "restore it with that one, and upgrade afterwards")
		}
		blobs, err := image.Walk(ctx, opened.Blobs, ref.Root)
		if err != nil {
			return err
		}
		given.Insert(lists.Map(blobs, func(blob v1.Descriptor) v1.Hash { return blob.Digest })...)
		r.desired.Blobs = session.FirstOf(opened.Blobs, r.desired.Blobs)
	}
	if r.desired.Image, err = image.Load(ctx, r.desired.Blobs, ref.Root); err != nil {
		return err
	}
	return r.planDelivery(ctx, has)
}

// planDelivery leaves out the images that are nowhere to be had: they must not keep etcd from being restored.
func (r *restore) planDelivery(ctx context.Context, has func(v1.Hash) bool) error {
	index, err := store.ParseIndex(r.backup.Index)
	if err != nil {
		r.notes = append(r.notes, "the backup has no list of images ("+failure.FirstLine(err)+"), so only the cluster's own is restored.")
	}
	dropped, _, err := index.DropIncomplete(ctx, r.desired.Blobs, has)
	if err != nil {
		return err
	}
	for _, name := range dropped {
		r.notes = append(r.notes, "the image "+name+" is neither in the backup nor whole on these hosts. Add it again with yurtadm apply or yurtadm image add.")
	}
	own := &source.Cluster{Image: r.desired.Image, Blobs: r.desired.Blobs}
	r.delivery, err = imagestore.PlanDelivery(ctx, r.planes, imagestore.FromIndex(index, r.desired.Blobs), imagestore.ClusterImages(own))
	return err
}
