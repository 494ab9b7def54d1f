package cluster

import (
	"context"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/imagestore"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// planInventory finds what no image in use has any more, from the inventory: the cluster's list of what each image has
// installed. planApplicationsAndFinish plans its removal.
func (u *updater) planInventory(ctx context.Context, applier *pools.Applier) error {
	store := imagestore.OverSSH(u.images.controlPlanes)
	if u.images.api != nil {
		store = imagestore.OverAPI(u.session, u.images.api)
	}
	// The stored images only add to what can be found, and an apply that repairs the store must not need them.
	stored, err := imagestore.ClusterImageRoots(ctx, store)
	u.session.Out.StartDebugLog(ui.ClusterTarget, "list the images of the image store")(err)
	u.pruner = &pools.Pruner{Applier: applier, Prune: u.options.Prune, NamedForPruning: u.options.PruneObjects, Stored: stored}
	return u.pruner.PlanInventory(ctx, u.plan)
}
