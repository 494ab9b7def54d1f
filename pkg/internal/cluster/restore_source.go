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

// openBackup opens a backup file, or downloads a backup from the control planes.
func (r *restorer) openBackup(ctx context.Context) (err error) {
	name, s := r.options.Backup, r.session
	if session.IsFile(name) || !catalog.IsName(name) {
		r.backup, err = backup.Open(ctx, name, r.options.Keys)
		return err
	}
	if s.LocalClusterfile == nil && len(r.options.ControlPlanes) == 0 {
		return errors.New("cannot determine which cluster has backup " + name + "\nselect it with --cluster or -f, or its hosts with --control-plane")
	}
	// Try the hosts to restore first, because a login to an unreachable host is slow.
	err = r.findBackupHosts(ctx, r.namedControlPlanes(s.LocalClusterfile))
	if err == nil && len(r.backupHosts) == 0 && s.LocalClusterfile != nil {
		err = r.findBackupHosts(ctx, state.ControlPlanes(s.LocalClusterfile))
	}
	if err != nil {
		return err
	}
	err = failure.Refuse("backup "+name+" was not found on any reachable control plane", "run yurtadm backup list to see the available backups")
	// Rotation may have deleted the backup from a host since it was listed.
	r.backupHosts = lists.Filter(r.backupHosts, func(h *session.Host) bool {
		undo, protectErr := catalog.New(h.Conn).Protect(ctx, name)
		if protectErr != nil {
			err = fmt.Errorf("%s: %w", h.Address, protectErr)
			return false
		}
		r.resumeRotationFuncs = append(r.resumeRotationFuncs, undo)
		return true
	})
	for _, h := range r.backupHosts {
		if r.backup, err = catalog.New(h.Conn).Open(ctx, name, r.options.Keys); err == nil {
			break
		}
	}
	return err
}

// resumeBackupRotation allows the backup to be rotated again, even after an interrupt.
func (r *restorer) resumeBackupRotation(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	for _, undo := range r.resumeRotationFuncs {
		if err := undo(ctx); err != nil {
			r.session.Out.Warn("a control plane will not rotate backup " + r.options.Backup + " until a restore succeeds: " + failure.FirstLine(err))
		}
	}
}

// namedControlPlanes returns the hosts of --control-plane, with their settings from a spec if it lists them.
func (r *restorer) namedControlPlanes(spec *clusterfile.Cluster) []clusterfile.Host {
	return lists.Map(r.options.ControlPlanes, func(address string) clusterfile.Host {
		if spec != nil {
			if specHost := state.FindHost(spec, address); specHost != nil && specHost.ControlPlane {
				return *specHost
			}
		}
		return clusterfile.Host{Address: address, ControlPlane: true, DefinedAt: "--control-plane"}
	})
}

func (r *restorer) findBackupHosts(ctx context.Context, candidates []clusterfile.Host) error {
	controlPlanes := session.Reachable(r.session.LogIn(ctx, candidates))
	all, err := listBackups(ctx, controlPlanes)
	if found := lists.Find(all, func(b *StoredBackup) bool { return b.Name == r.options.Backup }); found != nil {
		r.backupHosts = lists.Filter(controlPlanes, func(h *session.Host) bool { return slices.Contains(found.Hosts, h.Address) })
	}
	return err
}

// findImages collects the cluster image and the store's other images from the backup, --image and the hosts.
func (r *restorer) findImages(ctx context.Context) error {
	dirs := imagestore.BlobDirs(r.session.FilterInstalledControlPlanes(r.controlPlanes))
	for _, h := range r.backupHosts {
		dirs = append(dirs, imagestore.BlobDir{Host: h, Path: catalog.New(h.Conn).BlobDir(r.options.Backup)})
	}
	intact, err := imagestore.FindIntactBlobs(ctx, dirs...)
	if err != nil {
		return err
	}
	ref, name, inOpenedImage := r.backupRecord.Image, r.options.Image, sets.New[v1.Hash]()
	hasBlob := func(digest v1.Hash) bool {
		return r.backup.Has(digest) || inOpenedImage.Has(digest) || intact.Has(digest)
	}
	r.desired.Blobs = session.BlobsWithFallback(r.backup, intact)
	clusterImage := store.Index{ClusterImages: []store.ClusterImage{{Name: ref.Name, Root: ref.Root}}}
	missing, _, err := clusterImage.DropIncomplete(ctx, r.desired.Blobs, hasBlob)
	if err != nil {
		return err
	}
	if file := r.options.Clusterfile; name == "" && len(missing) > 0 {
		if file == nil || !session.IsFile(file.Image) {
			return failure.Refuse("cluster image "+ref.String()+" is missing on these hosts", "provide it with --image")
		}
		name = file.Image
	}
	if name != "" {
		opened, err := r.session.OpenImage(ctx, name, source.Options{})
		if err != nil {
			return err
		}
		if other := state.NewImageRef(opened.Image); !other.HasSameDigest(&ref) {
			return failure.Refuse(fmt.Sprintf("the backup is from a cluster with image %s, not %s", ref, other), "restore it with that image, and upgrade afterwards")
		}
		blobs, err := image.Walk(ctx, opened.Blobs, ref.Root)
		if err != nil {
			return err
		}
		inOpenedImage.Insert(lists.Map(blobs, func(blob v1.Descriptor) v1.Hash { return blob.Digest })...)
		r.desired.Blobs = session.BlobsWithFallback(opened.Blobs, r.desired.Blobs)
	}
	if r.desired.Image, err = image.Load(ctx, r.desired.Blobs, ref.Root); err != nil {
		return err
	}
	if err := r.planImageUpload(ctx, hasBlob); err != nil {
		return err
	}
	// Blobs may be read from a control plane, and parallel uploads could use up all of its SSH sessions.
	if len(intact) > 0 {
		r.imageStoreUpdate.UploadOneAtATime()
	}
	return nil
}

// planImageUpload skips images that are not available from any source, because they must not block the restore of etcd.
func (r *restorer) planImageUpload(ctx context.Context, hasBlob func(v1.Hash) bool) error {
	index, err := store.ParseIndex(r.backup.ImageStoreIndex)
	if err != nil {
		r.notes = append(r.notes, "the backup has no list of images ("+failure.FirstLine(err)+"), so only the cluster image is restored.")
	}
	dropped, _, err := index.DropIncomplete(ctx, r.desired.Blobs, hasBlob)
	if err != nil {
		return err
	}
	for _, name := range dropped {
		r.notes = append(r.notes, "image "+name+" is not in the backup, and is missing or corrupt on these hosts. Add it again with yurtadm apply or yurtadm image add.")
	}
	clusterImage := &source.ClusterImage{Image: r.desired.Image, Blobs: r.desired.Blobs}
	r.imageStoreUpdate, err = imagestore.PlanUpdate(ctx, imagestore.OverSSH(r.controlPlanes), imagestore.AddFromIndex(index, r.desired.Blobs), imagestore.AddClusterImages(clusterImage))
	return err
}
