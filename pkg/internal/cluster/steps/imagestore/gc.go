package imagestore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// GarbageCollect removes unused cluster images from the image store's index, except those in keep. Each control
// plane deletes their blobs later.
func GarbageCollect(s *session.Session, keep ...v1.Hash) IndexEdit {
	return func(ctx context.Context, u *Update) error {
		// If the new index did not list the cluster's own image, the control planes would delete it.
		if !u.index.HasClusterImage(s.StoredRecord.Image.Root.Digest) {
			return errors.New("the image store's index is corrupt or missing. Nothing was changed.\nrun yurtadm apply first")
		}
		unusedImages := func(reasons map[v1.Hash]string) []store.ClusterImage {
			return lists.Filter(u.index.ClusterImages, func(clusterImage store.ClusterImage) bool {
				return reasons[clusterImage.Root.Digest] == "" && !slices.Contains(keep, clusterImage.Root.Digest)
			})
		}
		if len(unusedImages(retentionReasons(s.StoredRecord, u.index.ClusterImages, nil))) == 0 {
			return nil // Avoid listing every workload.
		}
		uses, err := s.API.ListImageUses(ctx)
		if err != nil {
			return err
		}
		reasons := retentionReasons(s.StoredRecord, u.index.ClusterImages, uses)
		if err := retainImagesWithUsedPrograms(ctx, u.store, lists.Filter(u.index.ClusterImages, func(clusterImage store.ClusterImage) bool {
			return !slices.Contains(keep, clusterImage.Root.Digest) // The images in keep may not be in the store yet.
		}), uses, reasons); err != nil {
			return err
		}
		for _, unused := range unusedImages(reasons) {
			u.index.RemoveClusterImage(unused.Root.Digest)
			s.Out.Print(fmt.Sprintf("Removing %s from the image store: it is not in use and not needed for a rollback.", state.ImageRef{Name: unused.Name, Root: unused.Root}))
		}
		return nil
	}
}

// retentionReasons returns the reason to keep each cluster image: the cluster or a pool uses it, or an object
// references a container image that no other retained image contains.
func retentionReasons(r *state.Record, clusterImages []store.ClusterImage, uses []kube.ImageUse) map[v1.Hash]string {
	reasons := map[v1.Hash]string{}
	for _, pool := range r.PinnedPools {
		if pool.Image != nil {
			reasons[pool.Image.Root.Digest] = "pool " + pool.Name
		}
	}
	reasons[r.Image.Root.Digest] = "the cluster"
	if r.UpgradeTarget != nil {
		reasons[r.UpgradeTarget.Root.Digest] = "the cluster's upgrade"
	}

	type containerKey struct {
		name   string
		digest v1.Hash
	}
	retained := sets.New[containerKey]()
	retain := func(clusterImage store.ClusterImage) {
		for _, c := range clusterImage.Containers {
			retained.Insert(containerKey{c.Name, c.Root.Digest})
		}
	}
	for _, clusterImage := range clusterImages {
		if reasons[clusterImage.Root.Digest] != "" {
			retain(clusterImage)
		}
	}
	for _, clusterImage := range clusterImages {
		for _, c := range clusterImage.Containers {
			if user := findReferencingObject(uses, c); user != "" && !retained.Has(containerKey{c.Name, c.Root.Digest}) {
				reasons[clusterImage.Root.Digest] = user
				retain(clusterImage)
			}
		}
	}
	return reasons
}

// retainImagesWithUsedPrograms also retains each cluster image that has the only copy of a program which nodes run or may roll
// back to. In uses, a program appears with its blob's digest as the image name.
func retainImagesWithUsedPrograms(ctx context.Context, blobs image.Blobs, clusterImages []store.ClusterImage, uses []kube.ImageUse, reasons map[v1.Hash]string) error {
	kept := lists.Filter(clusterImages, func(clusterImage store.ClusterImage) bool { return reasons[clusterImage.Root.Digest] != "" })
	others := lists.Filter(clusterImages, func(clusterImage store.ClusterImage) bool { return reasons[clusterImage.Root.Digest] == "" })
	retained := sets.New[v1.Hash]()
	var unreadable []v1.Hash
	for _, clusterImage := range append(kept, others...) {
		img, err := image.Load(ctx, blobs, clusterImage.Root)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, image.ErrCorrupt) {
			unreadable = append(unreadable, clusterImage.Root.Digest)
			continue
		}
		if err != nil {
			return err
		}
		for _, file := range img.AllFiles() {
			use := lists.Find(uses, func(use *kube.ImageUse) bool { return use.Image == file.Blob.Digest.String() })
			if use != nil && !retained.Has(file.Blob.Digest) {
				reasons[clusterImage.Root.Digest] = cmp.Or(reasons[clusterImage.Root.Digest], use.UsedBy)
				retained.Insert(file.Blob.Digest)
			}
		}
	}
	// An image whose file list is unreadable may contain any program that was not found in another image.
	for _, use := range uses {
		if hex, isProgram := strings.CutPrefix(use.Image, "sha256:"); isProgram && !retained.Has(v1.Hash{Algorithm: "sha256", Hex: hex}) {
			for _, digest := range unreadable {
				reasons[digest] = cmp.Or(reasons[digest], use.UsedBy)
			}
		}
	}
	return nil
}

// findReferencingObject returns an object that references a container image, by digest or else by tag.
func findReferencingObject(uses []kube.ImageUse, c image.ContainerImage) string {
	for _, use := range uses {
		name, err := container.ParseName(use.Image)
		if err == nil && (c.HasDigest(name.Digest) || name.Digest == "" && name.Tagged() == c.Name) {
			return use.UsedBy
		}
	}
	return ""
}
