package pools

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

// WithControlPlanes returns the pools that have a control plane, in the record or by its Node's label.
func WithControlPlanes(ctx context.Context, s *session.Session) (sets.Set[string], error) {
	var nodes corev1.NodeList
	err := s.API.List(ctx, &nodes, client.HasLabels{constants.LabelNodeRoleControlPlane})
	names := sets.KeySet(session.GroupByPool(nodes.Items))
	if s.StoredRecord != nil {
		for _, h := range state.ControlPlanes(s.StoredRecord.Spec) {
			names.Insert(h.Pool)
		}
	}
	return names.Delete(""), err
}

// checkControlPlaneMove passes for any other node, and in a cluster that yurtadm did not create.
func checkControlPlaneMove(r *state.Record, node *corev1.Node, to string) error {
	specHost := r.HostOf(node.Name)
	switch {
	case specHost == nil && r != nil && state.NewNode(node).ControlPlane:
		return fmt.Errorf("control plane %s is not in the cluster's spec. Nothing was changed.\nadd it to the Clusterfile, and run yurtadm apply", node.Name)
	case specHost == nil || !specHost.ControlPlane || specHost.Pool == to:
		return nil
	}
	if err := cmp.Or(r.Pool(to), &clusterfile.Pool{Name: to}).CheckControlPlane(*specHost); err != nil {
		return fmt.Errorf("%w. Nothing was changed", err)
	}
	// A releaser may have chosen those versions, and this command shows no plan.
	if pins := r.PinnedVersions(to); pins.Image != nil || len(pins.Daemons) > 0 {
		return fmt.Errorf("pool %s has its own versions, which could run as root on control plane %s. Nothing was changed.\n"+
			"check them with yurtadm pool list, then set the host's pool in the Clusterfile and run yurtadm apply", to, node.Name)
	}
	return nil
}

// checkSiteChange rejects a site for a pool that has a control plane.
func checkSiteChange(r *state.Record, pool clusterfile.Pool) error {
	if r == nil || pool.Site == "" {
		return nil
	}
	for _, h := range state.ControlPlanesIn(r.Spec, pool.Name) {
		if err := pool.CheckControlPlane(h); err != nil {
			return fmt.Errorf("%w. Nothing was changed", err)
		}
	}
	return nil
}

func checkHasNoControlPlane(r *state.Record, pool string) error {
	if r == nil || r.Pool(pool) == nil {
		return nil
	}
	if members := state.ControlPlanesIn(r.Spec, pool); len(members) > 0 {
		return fmt.Errorf("pool %s still has control plane %s\nmove it first with yurtadm pool move, or remove its pool in the Clusterfile and run yurtadm apply", pool, r.HostEntry(members[0].Address).Node)
	}
	return nil
}
