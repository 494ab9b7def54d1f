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

// Collect drops the cluster images that nothing needs, other than spared. Each control plane
// deletes their blobs by itself later.
func Collect(s *session.Session, spared ...v1.Hash) Edit {
	return func(ctx context.Context, d *Delivery) error {
		// With a new index that lacks it, the control planes would delete the cluster's own image.
		if !d.lists(s.Stored.Image.Root.Digest) {
			return errors.New("the image store's index is damaged or missing. Nothing was changed.\nrun yurtadm apply first")
		}
		unneeded := func(why map[v1.Hash]string) []store.ClusterImage {
			return lists.Filter(d.index.Clusters, func(cluster store.ClusterImage) bool {
				return why[cluster.Root.Digest] == "" && !slices.Contains(spared, cluster.Root.Digest)
			})
		}
		if len(unneeded(keepers(s.Stored, d.index.Clusters, nil))) == 0 {
			return nil // Spare the API a look at every workload.
		}
		uses, err := s.API.ImageUses(ctx)
		if err != nil {
			return err
		}
		why := keepers(s.Stored, d.index.Clusters, uses)
		if err := keepPrograms(ctx, session.LazyStore{Session: s}, lists.Filter(d.index.Clusters, func(cluster store.ClusterImage) bool {
			return !slices.Contains(spared, cluster.Root.Digest) // Those may not be in the store yet.
		}), uses, why); err != nil {
			return err
		}
		for _, unused := range unneeded(why) {
			d.index.RemoveCluster(unused.Root.Digest)
			s.Out.Say(fmt.Sprintf("Nothing runs or may roll back to %s any more, so it leaves the image store.", state.ImageRef{Name: unused.Name, Root: unused.Root}))
		}
		return nil
	}
}

// keepers says why each cluster image must stay: it is the cluster's or a pool's, or something
// names a container image that no other kept image holds.
func keepers(r *state.Record, clusters []store.ClusterImage, uses []kube.ImageUse) map[v1.Hash]string {
	why := map[v1.Hash]string{}
	for _, pool := range r.Pools {
		if pool.Image != nil {
			why[pool.Image.Root.Digest] = "pool " + pool.Name
		}
	}
	why[r.Image.Root.Digest] = "the cluster"
	if r.Upgrading != nil {
		why[r.Upgrading.Root.Digest] = "the cluster's upgrade"
	}

	type identity struct {
		name   string
		digest v1.Hash
	}
	held := sets.New[identity]()
	hold := func(cluster store.ClusterImage) {
		for _, c := range cluster.Containers {
			held.Insert(identity{c.Name, c.Root.Digest})
		}
	}
	for _, cluster := range clusters {
		if why[cluster.Root.Digest] != "" {
			hold(cluster)
		}
	}
	for _, cluster := range clusters {
		for _, c := range cluster.Containers {
			if user := userOf(uses, c); user != "" && !held.Has(identity{c.Name, c.Root.Digest}) {
				why[cluster.Root.Digest] = user
				hold(cluster)
			}
		}
	}
	return why
}

// keepPrograms adds the cluster images that alone hold a program which nodes run or may go back to.
func keepPrograms(ctx context.Context, blobs image.Blobs, clusters []store.ClusterImage, uses []kube.ImageUse, why map[v1.Hash]string) error {
	kept := lists.Filter(clusters, func(cluster store.ClusterImage) bool { return why[cluster.Root.Digest] != "" })
	others := lists.Filter(clusters, func(cluster store.ClusterImage) bool { return why[cluster.Root.Digest] == "" })
	held := sets.New[v1.Hash]()
	var unreadable []v1.Hash
	for _, cluster := range append(kept, others...) {
		img, err := image.Load(ctx, blobs, cluster.Root)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, image.ErrDamaged) {
			unreadable = append(unreadable, cluster.Root.Digest)
			continue
		}
		if err != nil {
			return err
		}
		for _, file := range img.AllFiles() {
			use := lists.Find(uses, func(use *kube.ImageUse) bool { return use.Image == file.Blob.Digest.String() })
			if use != nil && !held.Has(file.Blob.Digest) {
				why[cluster.Root.Digest] = cmp.Or(why[cluster.Root.Digest], use.By)
				held.Insert(file.Blob.Digest)
			}
		}
	}
	// An image whose list of files is lost may hold any program that no other does.
	for _, use := range uses {
		if hex, isProgram := strings.CutPrefix(use.Image, "sha256:"); isProgram && !held.Has(v1.Hash{Algorithm: "sha256", Hex: hex}) {
			for _, digest := range unreadable {
				why[digest] = cmp.Or(why[digest], use.By)
			}
		}
	}
	return nil
}

// userOf returns an object that names a container image, by digest or else by tag.
func userOf(uses []kube.ImageUse, c image.Container) string {
	for _, use := range uses {
		name, err := container.ParseName(use.Image)
		if err == nil && (c.HasDigest(name.Digest) || name.Digest == "" && name.Tagged() == c.Name) {
			return use.By
		}
	}
	return ""
}
