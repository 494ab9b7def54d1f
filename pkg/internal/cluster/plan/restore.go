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

// Restore returns a backup's record with its control planes replaced. AddHostEntries adds their entries later.
func Restore(saved *state.Record, controlPlanes []clusterfile.Host) (*state.Record, error) {
	desired := saved.Clone()
	// An upgrade or apply that was unfinished when the backup was taken is not resumed.
	desired.UpgradeTarget, desired.ApplyStartTime = nil, nil
	desired.RemoveHosts(func(h clusterfile.Host) bool { return h.ControlPlane })
	desired.Spec.Hosts = slices.Concat(withSavedScheduling(saved, controlPlanes), desired.Spec.Hosts)
	return desired, desired.Spec.Validate()
}

// CheckRestoreHosts rejects hosts whose data a restore must not replace: the hosts of another cluster, and the
// worker nodes of this one.
func CheckRestoreHosts(cluster state.ClusterID, hosts []*state.Host) error {
	for _, h := range hosts {
		switch {
		case h.Observed.Managed && h.Observed.BelongsToOtherCluster(cluster.CACertHash):
			return &state.WrongClusterError{Host: h.Address, Expected: cluster, Found: h.Observed.Cluster()}
		case h.Observed.Config != nil && !h.Observed.Config.ServesImageStore: // Only control planes serve the image store.
			return failure.Refuse(fmt.Sprintf("%s is now node %s", h.Address, h.Observed.Node()), "use another host, or run yurtadm reset on this one first")
		}
	}
	return nil
}

// CheckNodesCanReconnect returns an error if no new control plane has an address that the backup's nodes use.
func CheckNodesCanReconnect(saved, desired *state.Record) error {
	oldEndpoints := saved.APIEndpoints()
	if slices.ContainsFunc(desired.APIEndpoints(), func(endpoint nodeconfig.Endpoint) bool { return slices.Contains(oldEndpoints, endpoint) }) {
		return nil
	}
	return failure.Refuse("the nodes connect to the control planes at "+state.FormatEndpoints(oldEndpoints)+", and none of the new hosts has one of these addresses",
		"give one of the new hosts an old address, or add --strand-nodes and join the nodes again")
}

// DroppedControlPlanes returns the backup's control planes that are no longer installed on any of the hosts.
func DroppedControlPlanes(saved *state.Record, hosts []*state.Host) []state.HostEntry {
	return lists.Filter(saved.HostEntries, func(old state.HostEntry) bool {
		return saved.HostOf(old.Node).ControlPlane && !slices.ContainsFunc(hosts, func(h *state.Host) bool { return h.Observed.Managed && h.Name() == old.Node })
	})
}
