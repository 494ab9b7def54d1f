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

// editStore locks the cluster and makes one change to its image store. It reports whether any control plane
// was changed.
func editStore(ctx context.Context, s *session.Session, edits ...IndexEdit) (changed bool, err error) {
	ctx, locked, err := Lock(ctx, s)
	if err != nil {
		return false, err
	}
	u, err := PlanUpdate(ctx, locked, edits...)
	if err != nil {
		return false, err
	}
	return steps.Run(ctx, s, u.Upload())
}

func addedMessage(name string, digest v1.Hash, changed bool) string {
	format := "%s (%s) is already in the image store."
	if changed {
		format = "Added %s (%s) to the image store."
	}
	return fmt.Sprintf(format, name, digest)
}

// Add adds a user's container images to the image store. From a registry it pulls the variants for arches, by
// default the architectures of the cluster's nodes. Corrupt or missing blobs are uploaded again, also for a
// cluster image that the store lists.
func Add(ctx context.Context, s *session.Session, ref string, options source.Options, arches []string) error {
	found, err := OpenContainers(ctx, s, ref, options, arches)
	if err != nil {
		if listed, err := reuploadClusterImage(ctx, s, ref, options); listed {
			return err
		}
		return err
	}
	defer found.Close()
	return AddFromBlobs(ctx, s, found.Containers, found.Blobs)
}

// OpenContainers opens the container images that Add would add.
func OpenContainers(ctx context.Context, s *session.Session, ref string, options source.Options, arches []string) (*source.Containers, error) {
	if len(arches) == 0 && !source.IsPath(ref) {
		var nodes corev1.NodeList
		if err := s.API.List(ctx, &nodes); err != nil {
			return nil, err
		}
		nodeArches := sets.New[string]()
		for _, node := range nodes.Items {
			nodeArches.Insert(node.Labels[corev1.LabelArchStable])
		}
		arches = sets.List(nodeArches.Delete(""))
	}
	return source.OpenContainers(ctx, ref, options, arches...)
}

// AddFromBlobs is Add for images that are already open.
func AddFromBlobs(ctx context.Context, s *session.Session, containers []image.ContainerImage, from image.Blobs) error {
	changed, err := editStore(ctx, s, AddContainers(containers, from), GarbageCollect(s))
	if err == nil {
		s.Out.Print(lists.Map(containers, func(added image.ContainerImage) string { return addedMessage(added.Name, added.Digest(), changed) })...)
	}
	return err
}

// Remove removes container images that a user added to the store. Unless force is set, it fails for an image
// that a workload references.
func Remove(ctx context.Context, s *session.Session, refs []string, force bool) error {
	var lines []string
	_, err := editStore(ctx, s, func(ctx context.Context, u *Update) error {
		uses, err := s.API.ListImageUses(ctx)
		if err != nil {
			return err
		}
		for _, ref := range refs {
			name, err := container.ParseName(ref)
			if err != nil {
				return err
			}
			added := lists.Find(u.index.UserContainerImages, func(c *image.ContainerImage) bool { return c.Name == name.Tagged() })
			if added == nil {
				return fmt.Errorf("%s was not added to the image store\nlist the added images with yurtadm image list --store; unused cluster images are removed automatically", name.Tagged())
			}
			if user := findReferencingObject(uses, *added); user != "" && !force {
				return fmt.Errorf("%s is used by %s, and nodes could no longer pull it. Nothing was changed.\nremove that object first, or add --force", added.Name, user)
			}
			lines = append(lines, fmt.Sprintf("Removed %s from the image store.", added.Name))
			u.index.RemoveContainer(added.Name)
		}
		return nil
	}, GarbageCollect(s))
	if err == nil {
		s.Out.Print(lines...)
	}
	return err
}

// StoredImage is one entry of the image store.
type StoredImage struct {
	Name string `json:"name"`
	// Kind is "cluster" or "container".
	Kind   string  `json:"kind"`
	Digest v1.Hash `json:"digest"`
	// UsedBy names one thing that uses the image, such as a pool or a workload.
	UsedBy string `json:"usedBy,omitempty"`
}

// List lists the store's cluster images, and the container images that users added.
func List(ctx context.Context, s *session.Session) ([]StoredImage, error) {
	opened, err := Open(ctx, s)
	if err != nil {
		return nil, err
	}
	indexes, err := opened.readIndexes(ctx)
	if err != nil {
		return nil, err
	}
	uses, err := s.API.ListImageUses(ctx)
	if err != nil {
		return nil, err
	}
	index, all := store.Newest(indexes...), []StoredImage{}
	reasons := retentionReasons(s.StoredRecord, index.ClusterImages, uses)
	if err := retainImagesWithUsedPrograms(ctx, opened, index.ClusterImages, uses, reasons); err != nil {
		return nil, err
	}
	for _, clusterImage := range index.ClusterImages {
		all = append(all, StoredImage{clusterImage.Name, "cluster", clusterImage.Root.Digest, reasons[clusterImage.Root.Digest]})
	}
	for _, added := range index.UserContainerImages {
		all = append(all, StoredImage{added.Name, "container", added.Digest(), findReferencingObject(uses, added)})
	}
	return all, nil
}
