package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/remove"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/users"
	"github.com/yurtadm/yurtadm/pkg/internal/node/revocation"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// findRevocations reads the list of revoked nodes from the control planes that still have it.
func (r *restorer) findRevocations(ctx context.Context) (err error) {
	if r.revocations, err = objects.ReadRevokedCopies(ctx, r.controlPlanesWithClusterFiles()); err != nil {
		return err
	}
	for _, h := range r.controlPlanes {
		delete(r.revocations.Nodes, h.Name()) // The restored control planes belong to the cluster, even if they were revoked later.
	}
	if r.revocations.Modified.IsZero() {
		r.notes = append(r.notes, fmt.Sprintf("none of these hosts has a list of the nodes and users that were removed or replaced after %s. "+
			"They regain access, so run yurtadm node remove and yurtadm user remove again. A node that reused the name of a removed node, and has renewed its certificate since, must join again.",
			r.backup.Time.Format(time.RFC3339)))
	}
	return nil
}

// saveRevocations writes the list to the control planes. It then stays in effect while the API server serves the
// backup's older list, and is available if the restore is retried.
func (r *restorer) saveRevocations() *steps.Step {
	return steps.Always(stepid.SaveRevocations.Named("save list of revoked nodes"), r.controlPlanes, func(ctx context.Context, h *session.Host) error {
		return r.revocations.Save(ctx, h, revocation.PreRestoreFile)
	})
}

// reapplyRevocations updates the restored list of revoked nodes, and removes the revoked nodes and users that the
// backup has recreated.
func (r *restorer) reapplyRevocations(ctx context.Context) (revoked []string, err error) {
	if err := r.session.EditRevoked(ctx, func(list nodeconfig.RevokedNodes) {
		r.revocations.MergeInto(list, r.backup.Time)
		// A name with a non-empty entry now belongs to a new node, whose credentials the entry lists.
		revoked = slices.DeleteFunc(r.revocations.Nodes.NodeNames(), func(name string) bool { return list[name] != "" })
	}); err != nil {
		return nil, err
	}
	for _, name := range revoked {
		if err := remove.RevokeNode(ctx, r.session, name); err != nil {
			return nil, err
		}
	}
	return revoked, users.DeleteRevoked(ctx, r.session)
}
