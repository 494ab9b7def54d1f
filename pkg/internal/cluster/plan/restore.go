package plan

import (
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Restore returns a backup's record with other control planes, which have yet to get their members.
func Restore(saved *state.Record, planes []clusterfile.Host) (*state.Record, error) {
	desired := saved.Clone()
	desired.Upgrading, desired.Applying = nil, nil
	desired.ForgetHosts(func(h clusterfile.Host) bool { return h.ControlPlane })
	desired.Spec.Hosts = slices.Concat(planes, desired.Spec.Hosts)
	return desired, desired.Spec.Validate()
}

// CheckRestoreHosts refuses hosts whose data a restore must not replace: another cluster's, and this
// one's nodes.
func CheckRestoreHosts(cluster state.ClusterID, hosts []*state.Host) error {
	for _, h := range hosts {
		switch {
		case h.Has.Managed && h.Has.Foreign(cluster.CACertHash):
			return &state.WrongClusterError{Host: h.Address, Asked: cluster, Found: h.Has.Cluster()}
		case h.Has.Config != nil && !h.Has.Config.ServeStore:
			return failure.Refuse(fmt.Sprintf("%s is now the node %s", h.Address, h.Has.Node()), "name another host, or run yurtadm reset on this one first")
		}
	}
	return nil
}

// CheckNodesReturn refuses control planes that no node of the backup would find.
func CheckNodesReturn(saved, desired *state.Record) error {
	known := saved.APIEndpoints()
	if slices.ContainsFunc(desired.APIEndpoints(), func(endpoint nodeconfig.Endpoint) bool { return slices.Contains(known, endpoint) }) {
		return nil
	}
	return failure.Refuse("the nodes know the control planes as "+state.JoinEndpoints(known)+", and would find none of these",
		"give one of the new hosts an old address, or add --strand-nodes and join the nodes again")
}

// DroppedControlPlanes returns the backup's control planes that none of the hosts still is.
func DroppedControlPlanes(saved *state.Record, hosts []*state.Host) []state.Member {
	return lists.Filter(saved.Members, func(was state.Member) bool {
		return saved.HostOf(was.Node).ControlPlane && !slices.ContainsFunc(hosts, func(h *state.Host) bool { return h.Has.Managed && h.Name() == was.Node })
	})
}
