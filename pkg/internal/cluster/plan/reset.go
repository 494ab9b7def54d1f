package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Wipe resets a host that is no node of a running cluster.
type Wipe struct {
	Address string
	Machine state.Fingerprint
}

// HostReset is what reset does to some hosts of a cluster that goes on.
type HostReset struct {
	// Desired is the record without them.
	Desired *state.Record
	// Removals has the control planes first.
	Removals []Removal
	// Leftovers still carry the cluster's files, though they have left it.
	Leftovers []Wipe
}

// ResetHosts plans the removal and reset of the hosts at some addresses.
func ResetHosts(addresses []string, observed *state.Observed) (*HostReset, error) {
	record := observed.Record
	reset := &HostReset{Desired: record.Clone()}
	var planes, nodes []Removal
	var problems []failure.Problem
	for _, address := range sets.List(sets.New(addresses...)) {
		h, known := observed.Hosts[address], record.Member(address)
		refuse := func(text string) { problems = append(problems, failure.Problem{Where: address, Text: text}) }
		node, isNode := observed.Nodes[h.Has.Node()]
		switch other := otherOccupant(observed, h, known); {
		case h.Has.Err != nil:
			refuse(h.Has.Err.Error() + "\nfor a host that is gone, use yurtadm node remove, or yurtadm apply --prune")
		case other != "":
			refuse(other + "\nfor a host that is gone, use yurtadm node remove, or yurtadm apply --prune")
		case known != nil:
			removal, _ := newRemoval(observed, *known, nil)
			if reset.Desired.ForgetNode(known.Node); removal.ControlPlane {
				planes = append(planes, removal)
			} else {
				nodes = append(nodes, removal)
			}
		case !h.Has.Managed && record.EditedAfter(state.HostItem(address), 0): // An earlier run has reset it.
		case !h.Has.BelongsTo(observed.CACertHash):
			refuse("is no host of the cluster " + record.Spec.Name + "\nyurtadm config export lists those")
		case record.HostOf(h.Has.Node()) != nil && (observed.MemberOf(h) != nil || !observed.IsRevoked(h)):
			refuse("is the node " + h.Has.Node() + "\nname it as " + record.HostOf(h.Has.Node()).Address)
		case isNode && node.MachineID == h.Has.Facts.MachineID && !observed.IsRevoked(h): // It joined by token.
			nodes = append(nodes, Removal{Member: state.Member{Address: address, Node: h.Has.Node()}, Wipe: new(h.Has.Fingerprint())})
		default:
			reset.Leftovers = append(reset.Leftovers, Wipe{address, h.Has.Fingerprint()})
		}
	}
	if len(problems) > 0 {
		return nil, &failure.List{Headline: "These hosts cannot be reset. Nothing was changed.", Problems: problems}
	}
	if len(state.ControlPlanes(reset.Desired.Spec)) == 0 {
		return nil, failure.Refuse("that would leave no control plane", "to end the cluster, use --all")
	}
	f := newForecast(observed.Etcd)
	if err := observed.Etcd.CheckQuorum(); err != nil && len(planes) > 0 {
		return nil, RefuseEtcdChange("remove "+planes[0].Member.Node, err)
	}
	healthy := func(r Removal) bool { return f.healthy(f.member(r.Member).ID) }
	for _, removal := range slices.Concat(lists.Filter(planes, func(r Removal) bool { return !healthy(r) }), lists.Filter(planes, healthy)) {
		removal, err := f.remove(removal)
		if err != nil {
			return nil, err
		}
		reset.Removals = append(reset.Removals, removal)
	}
	reset.Removals = append(reset.Removals, nodes...)
	return reset, nil
}

// ClusterReset ends a cluster.
type ClusterReset struct {
	// Nodes go first: without a saved CA, only the control planes can tell which hosts are this cluster's.
	Nodes, ControlPlanes []Wipe
	// Foreign are the listed hosts that are another cluster's, and Unreached those that gave no answer.
	Foreign, Unreached []*state.Host
}

// ResetCluster plans the reset of those hosts that belong to a cluster. It needs no API.
func ResetCluster(cluster state.ClusterID, hosts []*state.Host) (*ClusterReset, error) {
	cluster, err := state.IdentifyCluster(cluster, lists.Filter(hosts, func(h *state.Host) bool { return h.ControlPlane }))
	if err != nil {
		return nil, err
	}
	reset := &ClusterReset{}
	var ours []*state.Host
	for _, h := range hosts {
		switch wipe := &reset.Nodes; {
		case h.Has.Err != nil:
			reset.Unreached = append(reset.Unreached, h)
		case !h.Has.Managed || slices.ContainsFunc(ours, func(other *state.Host) bool { return other.Has.SameMachine(h.Has) }):
		case h.Has.Foreign(cluster.CACertHash):
			reset.Foreign = append(reset.Foreign, h)
		default:
			if h.ControlPlane {
				wipe = &reset.ControlPlanes
			}
			ours, *wipe = append(ours, h), append(*wipe, Wipe{h.Address, h.Has.Fingerprint()})
		}
	}
	return reset, nil
}
