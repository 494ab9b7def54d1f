package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Wipe deletes the cluster's programs and data from a host that is not a node of a running cluster.
type Wipe struct {
	Address string
	// Machine has the host ID, machine ID and CA hash, which are verified before anything is deleted.
	Machine state.Fingerprint
}

// HostReset is the plan for resetting some hosts while the cluster keeps running.
type HostReset struct {
	// Desired is the record without those hosts.
	Desired *state.Record
	// Removals lists the control planes first.
	Removals []Removal
	// FormerNodes are hosts that have left the cluster but still have its files.
	FormerNodes []Wipe
}

// ResetHosts plans the removal and reset of the hosts at some addresses.
func ResetHosts(addresses []string, observed *state.Observed) (*HostReset, error) {
	record := observed.Record
	reset := &HostReset{Desired: record.Clone()}
	var controlPlanes, nodes []Removal
	var problems []failure.Problem
	for _, address := range sets.List(sets.New(addresses...)) {
		h, recorded := observed.Hosts[address], record.HostEntry(address)
		addProblem := func(text string) { problems = append(problems, failure.Problem{Where: address, Text: text}) }
		node, isNode := observed.Nodes[h.Observed.Node()]
		switch other := describeOtherMachine(observed, h, recorded); {
		case h.Observed.Err != nil:
			addProblem(h.Observed.Err.Error() + "\nfor a host that no longer exists, use yurtadm node remove, or yurtadm apply --prune")
		case other != "":
			addProblem(other + "\nfor a host that no longer exists, use yurtadm node remove, or yurtadm apply --prune")
		case recorded != nil:
			removal, _ := newRemoval(observed, *recorded, nil)
			if reset.Desired.RemoveNode(recorded.Node); removal.ControlPlane {
				controlPlanes = append(controlPlanes, removal)
			} else {
				nodes = append(nodes, removal)
			}
		case !h.Observed.Managed && record.EditedAfter(state.HostItem(address), 0):
			// A command changed this host in the spec, at any generation (after 0): an earlier run has reset it.
		case !h.Observed.BelongsTo(observed.CACertHash):
			addProblem("is not a host of cluster " + record.Spec.Name + "\nlist its hosts with yurtadm config export")
		case record.HostOf(h.Observed.Node()) != nil && (observed.HostEntryOf(h) != nil || !observed.IsRevoked(h)):
			addProblem("is node " + h.Observed.Node() + "\nuse its recorded address " + record.HostOf(h.Observed.Node()).Address)
		case isNode && node.MachineID == h.Observed.Facts.MachineID && !observed.IsRevoked(h): // It joined by token.
			nodes = append(nodes, Removal{HostEntry: state.HostEntry{Address: address, Node: h.Observed.Node()}, Wipe: new(h.Observed.Fingerprint())})
		default:
			reset.FormerNodes = append(reset.FormerNodes, Wipe{address, h.Observed.Fingerprint()})
		}
	}
	if len(problems) > 0 {
		return nil, &failure.List{Headline: "These hosts cannot be reset. Nothing was changed.", Problems: problems}
	}
	if len(state.ControlPlanes(reset.Desired.Spec)) == 0 {
		return nil, failure.Refuse("no control plane would remain", "to delete the cluster, use --all")
	}
	sim := newEtcdSimulation(observed.Etcd)
	if err := observed.Etcd.CheckQuorum(); err != nil && len(controlPlanes) > 0 {
		return nil, UnsafeEtcdChangeError("remove "+controlPlanes[0].HostEntry.Node, err)
	}
	healthy := func(r Removal) bool { return sim.healthy(sim.member(r.HostEntry).ID) }
	for _, removal := range slices.Concat(lists.Filter(controlPlanes, func(r Removal) bool { return !healthy(r) }), lists.Filter(controlPlanes, healthy)) {
		removal, err := sim.remove(removal)
		if err != nil {
			return nil, err
		}
		reset.Removals = append(reset.Removals, removal)
	}
	reset.Removals = append(reset.Removals, nodes...)
	return reset, nil
}

// ClusterReset is the plan for deleting a whole cluster.
type ClusterReset struct {
	// Nodes are reset first: without a saved CA hash, only the control planes show which hosts belong to this cluster.
	Nodes, ControlPlanes []Wipe
	// OtherCluster are the listed hosts that belong to another cluster. Unreachable are those that could not be inspected.
	OtherCluster, Unreachable []*state.Host
}

// ResetCluster plans the reset of the hosts that belong to a cluster. It does not need the API server.
func ResetCluster(cluster state.ClusterID, hosts []*state.Host) (*ClusterReset, error) {
	cluster, err := state.IdentifyCluster(cluster, lists.Filter(hosts, func(h *state.Host) bool { return h.ControlPlane }))
	if err != nil {
		return nil, err
	}
	reset := &ClusterReset{}
	var ours []*state.Host
	for _, h := range hosts {
		switch wipe := &reset.Nodes; {
		case h.Observed.Err != nil:
			reset.Unreachable = append(reset.Unreachable, h)
		case !h.Observed.Managed || slices.ContainsFunc(ours, func(other *state.Host) bool { return other.Observed.IsSameMachine(h.Observed) }):
			// There is nothing to reset, or the machine is already in the plan under another address.
		case h.Observed.BelongsToOtherCluster(cluster.CACertHash):
			reset.OtherCluster = append(reset.OtherCluster, h)
		default:
			if h.ControlPlane {
				wipe = &reset.ControlPlanes
			}
			ours, *wipe = append(ours, h), append(*wipe, Wipe{h.Address, h.Observed.Fingerprint()})
		}
	}
	return reset, nil
}
