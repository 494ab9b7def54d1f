package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/remove"
	"github.com/yurtadm/yurtadm/pkg/internal/node/removed"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// findRemovals reads the removed nodes from the control planes that survive.
func (r *restore) findRemovals(ctx context.Context) (err error) {
	if r.removals, err = objects.ReadRevokedCopies(ctx, r.survivors()); err != nil {
		return err
	}
	for _, h := range r.planes {
		delete(r.removals.Nodes, h.Name()) // These are members, whatever became of them.
	}
	if r.removals.Modified.IsZero() {
		r.notes = append(r.notes, fmt.Sprintf("none of these hosts knows which nodes were removed or replaced after %s. "+
			"Such a node is let in again, so repeat yurtadm node remove. A node that took over a removed name, and has renewed its certificate since, must join again.",
			r.backup.Time.Format(time.RFC3339)))
	}
	return nil
}

// saveRemovals keeps them in force while the API serves the backup's list, and for a restore that is run again.
func (r *restore) saveRemovals() *steps.Step {
	return steps.Always(stepid.SaveRevocations.Named("save list of revoked nodes"), r.planes, func(ctx context.Context, h *session.Host) error {
		return r.removals.Save(ctx, h, removed.RestoreFile)
	})
}

// restoreRemovals brings the restored list up to date, and takes out the nodes that the backup has brought back.
func (r *restore) restoreRemovals(ctx context.Context) (gone []string, err error) {
	if err := r.session.EditRevoked(ctx, func(list nodeconfig.Removed) {
		r.removals.MergeInto(list, r.backup.Time)
		gone = slices.DeleteFunc(slices.Sorted(maps.Keys(r.removals.Nodes)), func(name string) bool { return list[name] != "" })
	}); err != nil {
		return nil, err
	}
	for _, name := range gone {
		if err := remove.RevokeNode(ctx, r.session, name); err != nil {
			return nil, err
		}
	}
	return gone, nil
}
