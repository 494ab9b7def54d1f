package imagestore

import (
	"context"
	"fmt"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// editStore locks the cluster and makes one change to its image store. It reports whether a control
// plane needed it.
func editStore(ctx context.Context, s *session.Session, edits ...Edit) (changed bool, err error) {
	ctx, planes, err := s.LockCluster(ctx)
	if err != nil {
		return false, err
	}
	d, err := PlanDelivery(ctx, planes, edits...)
	if err != nil {
		return false, err
	}
	return steps.Run(ctx, s, d.FillStore(planes))
}

func outcome(name string, digest v1.Hash, changed bool) string {
	verb := "already has"
	if changed {
		verb = "now has"
	}
	return fmt.Sprintf("The image store %s %s (%s).", verb, name, digest)
}

// Add puts a user's container images in the image store. From a registry it takes the
// variants for arches, or without any, for the CPUs of the cluster's nodes. Blobs that are damaged or
// missing are sent again, also those of a cluster image that the store lists.
func Add(ctx context.Context, s *session.Session, ref string, options source.Options, arches []string) error {
	if len(arches) == 0 && !source.IsPath(ref) {
		var nodes corev1.NodeList
		if err := s.API.List(ctx, &nodes); err != nil {
			return err
		}
		cpus := sets.New[string]()
		for _, node := range nodes.Items {
			cpus.Insert(node.Labels[corev1.LabelArchStable])
		}
		arches = sets.List(cpus.Delete(""))
	}
	found, err := source.OpenContainers(ctx, ref, options, arches...)
	if err != nil {
		if listed, err := refill(ctx, s, ref, options); listed {
			return err
		}
		return err
	}
	defer found.Close()
	changed, err := editStore(ctx, s, func(ctx context.Context, d *Delivery) error {
		for _, added := range found.Containers {
			d.index.AddContainer(added)
			for _, root := range added.Roots() {
				if err := d.bring(ctx, found.Blobs, root); err != nil {
					return err
				}
			}
		}
		return nil
	}, Collect(s))
	if err == nil {
		s.Out.Say(lists.Map(found.Containers, func(added image.Container) string { return outcome(added.Name, added.Digest(), changed) })...)
	}
	return err
}

// Remove takes container images that a user added out of the store. Unless force is set, it
// refuses one that a workload names.
func Remove(ctx context.Context, s *session.Session, refs []string, force bool) error {
	var lines []string
	_, err := editStore(ctx, s, func(ctx context.Context, d *Delivery) error {
		uses, err := s.API.ImageUses(ctx)
		if err != nil {
			return err
		}
		for _, ref := range refs {
			name, err := container.ParseName(ref)
			if err != nil {
				return err
			}
			added := lists.Find(d.index.Added, func(c *image.Container) bool { return c.Name == name.Tagged() })
			if added == nil {
				return fmt.Errorf("%s was not added to the image store\nyurtadm image list --store shows what was; cluster images go by themselves once unused", name.Tagged())
			}
			if user := userOf(uses, *added); user != "" && !force {
				return fmt.Errorf("%s is used by %s, and nodes could no longer pull it. Nothing was changed.\nremove that first, or add --force", added.Name, user)
			}
			lines = append(lines, fmt.Sprintf("The image store no longer has %s.", added.Name))
			d.index.RemoveContainer(added.Name)
		}
		return nil
	}, Collect(s))
	if err == nil {
		s.Out.Say(lines...)
	}
	return err
}

// StoredImage is one entry of the image store.
type StoredImage struct {
	Name string `json:"name"`
	// Kind is "cluster" or "container".
	Kind   string  `json:"kind"`
	Digest v1.Hash `json:"digest"`
	// UsedBy names one reason to keep it.
	UsedBy string `json:"usedBy,omitempty"`
}

// List lists the store's cluster images, and the container images that users added.
func List(ctx context.Context, s *session.Session) ([]StoredImage, error) {
	if err := s.NeedRecord(); err != nil {
		return nil, err
	}
	planes, err := s.LogInControlPlanes(ctx, s.Stored.Spec)
	if err != nil {
		return nil, err
	}
	if len(session.Reached(planes)) == 0 {
		return nil, session.NoControlPlane(planes)
	}
	indexes, err := ReadIndexes(ctx, s.Installed(planes))
	if err != nil {
		return nil, err
	}
	uses, err := s.API.ImageUses(ctx)
	if err != nil {
		return nil, err
	}
	index, all := store.Newest(indexes...), []StoredImage{}
	why := keepers(s.Stored, index.Clusters, uses)
	if err := keepPrograms(ctx, session.StoreBlobs(s.Installed(planes)), index.Clusters, uses, why); err != nil {
		return nil, err
	}
	for _, cluster := range index.Clusters {
		all = append(all, StoredImage{cluster.Name, "cluster", cluster.Root.Digest, why[cluster.Root.Digest]})
	}
	for _, added := range index.Added {
		all = append(all, StoredImage{added.Name, "container", added.Digest(), userOf(uses, added)})
	}
	return all, nil
}
