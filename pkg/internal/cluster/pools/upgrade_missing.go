package pools

import (
	"context"
	"fmt"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/retired"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// describeNotInImage returns a line for the daemons and applications that came from another image, and that an upgrade
// to img leaves running in the pools. Call it after planUpdates.
func (snapshot poolsAndDaemons) describeNotInImage(pools []daemons.Pool, img *image.Image) []string {
	var names []string
	for _, d := range snapshot.clusterDaemons {
		// An image of only applications is not meant to have Kubernetes' own daemons.
		if _, err := daemons.FindByName(snapshot.resourcesByImage[img].Daemons, d.Key()); err == nil || !retired.IsOptionalImageDaemon(d) {
			continue
		}
		if lists.Find(lists.Partition(pools, d.ClassOf), func(class *[]daemons.Pool) bool {
			template, err := d.Template((*class)[0])
			return err == nil && !render.RunsNowhere(template)
		}) != nil {
			names = append(names, "the daemon "+d.Name)
		}
	}
	for _, application := range snapshot.applications {
		isShipped := lists.Find(snapshot.revisionsByImage[img], func(r **poolapps.Revision) bool { return (*r).Application == application.Name }) != nil
		if !isShipped && lists.Find(pools, func(pool *daemons.Pool) bool { return application.RevisionOf(*pool) != apps.NoRevision }) != nil {
			names = append(names, "the application "+application.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("%s does not have %s, which keeps running at its present version. Once no image in use has it, yurtadm apply --prune removes it", img.Name, ui.JoinTruncated(names))}
}

// updateInventory adds the objects of an upgrade's image, and of the images that it replaces, to the cluster's list of
// what each image has installed. If this user may not, then apply adds those of the images that are still in the image store.
func updateInventory(ctx context.Context, s *session.Session, pools []daemons.Pool, img *image.Image) error {
	var images []*image.Image
	pinned := lists.Filter(lists.Map(pools, func(pool daemons.Pool) *state.ImageRef { return s.StoredRecord.PinnedVersions(pool.Name).Image }), func(ref *state.ImageRef) bool { return ref != nil })
	for _, same := range lists.Partition(pinned, func(ref *state.ImageRef) v1.Hash { return ref.Root.Digest }) {
		// An image that cannot be read must not block its own replacement.
		if replaced, err := image.Load(ctx, session.LazyStoreBlobs{Session: s}, same[0].Root); err == nil {
			images = append(images, replaced)
		}
	}
	if err := retired.AddPoolImages(ctx, s.API, s.StoredRecord, append(images, img)...); !apierrors.IsForbidden(err) {
		return err
	}
	return nil
}
