package plan

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Request is the input of Apply.
type Request struct {
	// Clusterfile has defaults applied, and image names resolved to digests.
	Clusterfile *state.Record
	// RawClusterfile is the Clusterfile as the user wrote it, without defaults.
	RawClusterfile *clusterfile.Cluster
	// ClusterfileID distinguishes this Clusterfile from those of other operators.
	ClusterfileID string
	// Prune removes the hosts and the empty pools that are missing from the Clusterfile.
	Prune bool
	// ForceConflicts reverts what other commands have changed. Removing a host or a pool still needs Prune.
	ForceConflicts bool
}

// HostChanges is the plan for adding, keeping and removing hosts. Hosts are named by address.
type HostChanges struct {
	// Current is the stored record with AddressUpdates applied, and Desired is the target record. AddHostEntries adds
	// the entries for new hosts to Desired after they have passed preflight.
	Current, Desired *state.Record
	AddressUpdates   []state.AddressUpdate
	ControlPlanes    ControlPlaneChanges
	// Displaced are the nodes whose address now belongs to another node. They are removed first.
	Displaced []Removal
	// Nodes are already set up and are kept. NewNodes are set up after the rollouts. RemovedNodes are removed last.
	Nodes, NewNodes []string
	RemovedNodes    []Removal
	// Uncordon are the nodes that were cordoned by an unfinished removal, and that the Clusterfile lists again.
	Uncordon []state.HostEntry
	// Scheduling are the control planes whose workloads or pool change.
	Scheduling []SchedulingChange

	// Skipped are the recorded hosts that are unreachable or were replaced by another machine.
	Skipped []failure.Problem
	// Unpruned are the hosts that are missing from the Clusterfile, and are kept because Prune is not set.
	Unpruned []state.HostEntry
	// Overridden are the values of the Clusterfile that are not applied, because another yurtadm command changed them later.
	Overridden []state.SpecItem
	// OwnVersions are the pools that stay pinned to versions from upgrade or rollout undo, and are not in Overridden.
	OwnVersions []string
	// NeedSSH are the joins and removals that ApplyWithoutSSH has left out.
	NeedSSH []Change
}

// Apply plans the changes from the observed cluster to the one that a Clusterfile describes. observed must contain a
// host for each address in the Clusterfile and in the record.
func Apply(request Request, observed *state.Observed) (*HostChanges, error) {
	p := &planner{Observed: observed, clusterfileHosts: hostsOf(request.Clusterfile.Spec, observed), result: &HostChanges{}}
	for _, phase := range []func(Request) error{p.updateAddresses, p.mergeClusterfile, p.classifyHosts, p.planRemovals, p.planControlPlanes, p.planScheduling} {
		if err := phase(request); err != nil {
			return nil, err
		}
	}
	return p.result, nil
}

// planner holds the state that the phases of Apply share.
type planner struct {
	Observed *state.Observed
	// clusterfileHosts are the hosts in the Clusterfile. None of them may be reset.
	clusterfileHosts []*state.Host
	// controlPlanes are the desired control planes. displaced are the nodes whose address now belongs to another node.
	controlPlanes []*state.Host
	displaced     []state.HostEntry
	// removedControlPlanes are the control planes to remove.
	removedControlPlanes []Removal
	result               *HostChanges
}

func hostsOf(spec *clusterfile.Cluster, observed *state.Observed) []*state.Host {
	return lists.Map(spec.Hosts, func(h clusterfile.Host) *state.Host { return observed.Hosts[h.Address] })
}

// updateAddresses finds the recorded hosts that the Clusterfile lists under new addresses.
func (p *planner) updateAddresses(request Request) error {
	stored, addressByNode := p.Observed.Record, map[string]string{}
	var problems []failure.Problem
	for i, h := range p.clusterfileHosts {
		recorded, duplicate := p.Observed.HostEntryOf(h), ""
		if earlier := lists.Find(p.clusterfileHosts[:i], func(other **state.Host) bool { return (*other).Observed.IsSameMachine(h.Observed) }); earlier != nil {
			duplicate = (*earlier).Address
		} else if recorded != nil {
			duplicate = addressByNode[recorded.Node]
		}
		switch {
		case duplicate != "":
			problems = append(problems, failure.Problem{Where: h.Address, Text: "is the same machine as " + duplicate + "\nif they are the same host, list it only once; if it is a clone, run yurtadm reset on it"})
		case recorded != nil:
			if addressByNode[recorded.Node] = h.Address; recorded.Address != h.Address {
				p.result.AddressUpdates = append(p.result.AddressUpdates, state.AddressUpdate{Node: recorded.Node, From: recorded.Address, To: h.Address})
			}
		}
	}
	current := stored.Clone()
	for _, update := range p.result.AddressUpdates {
		earlier := stored.HostEntry(update.To)
		if earlier == nil || addressByNode[earlier.Node] != "" {
			continue
		}
		if !request.Prune || stored.EditedAfter(state.HostItem(update.To), request.RawClusterfile.Generation) {
			problems = append(problems, failure.Problem{Where: update.To, Text: fmt.Sprintf("is now node %s, and no host in the file is node %s\n"+
				"list %[2]s at its new address, or remove it with --prune and a file from yurtadm config export", update.Node, earlier.Node)})
		}
		p.displaced = append(p.displaced, *earlier)
		current.RemoveNode(earlier.Node)
	}
	current.UpdateAddresses(p.result.AddressUpdates)
	p.result.Current = current
	return unexpectedHostsError(problems)
}

func unexpectedHostsError(problems []failure.Problem) error {
	if len(problems) == 0 {
		return nil
	}
	return &failure.List{Headline: "These hosts are not the expected machines. Nothing was changed.", Problems: problems}
}

// mergeClusterfile builds the desired record from the Clusterfile and from the stored values that it does not override.
func (p *planner) mergeClusterfile(request Request) error {
	current, file := p.result.Current, request.Clusterfile
	if err := checkImmutable(current, request.RawClusterfile, file.Spec); err != nil {
		return err
	}
	desired := current.Clone()
	desired.Spec, desired.Image, desired.ImageKey, desired.PinnedPools = state.CloneSpec(file.Spec), file.Image, file.ImageKey, slices.Clone(file.PinnedPools)
	spec := desired.Spec
	spec.PodSubnet, spec.ServiceSubnet, spec.DNSDomain = current.Spec.PodSubnet, current.Spec.ServiceSubnet, current.Spec.DNSDomain

	spec.DeletionProtection = cmp.Or(spec.DeletionProtection, current.Spec.DeletionProtection)
	// A pool keeps all its settings if the Clusterfile assigns hosts to it, but omits it from the list of pools.
	for i, pool := range spec.Pools {
		if existing := current.Pool(pool.Name); existing != nil && state.FindPool(request.RawClusterfile, pool.Name) == nil {
			spec.Pools[i] = *existing
			desired.SetPinnedVersions(current.PinnedVersions(pool.Name))
		} else if existing != nil {
			spec.Pools[i].RemoteShell = cmp.Or(pool.RemoteShell, existing.RemoteShell)
		}
	}

	if !request.ForceConflicts {
		p.keepLaterEdits(desired, request)
	}
	if err := checkClusterfileNotOutdated(p.Observed.Record, desired, request); err != nil {
		return err
	}
	for _, h := range current.Spec.Hosts {
		if state.FindHost(spec, h.Address) == nil && !request.Prune {
			spec.Hosts = append(spec.Hosts, h)
			p.result.Unpruned = append(p.result.Unpruned, *current.HostEntry(h.Address))
		}
	}
	desired.HostEntries = lists.Filter(current.HostEntries, func(m state.HostEntry) bool { return state.FindHost(spec, m.Address) != nil })
	p.result.Desired = desired
	p.keepUnlistedPools(request)
	p.resolvePoolConflicts(request)
	desired.CopyRolloutPolicy(file.Spec) // No command sets it, so a pool that is not listed has none to keep.
	spec.Default()
	return checkControlPlanePools(current, desired)
}

// keepUnlistedPools keeps each pool that is missing from the file, unless Prune is set and the pool will be empty.
func (p *planner) keepUnlistedPools(request Request) {
	current, desired := p.result.Current, p.result.Desired
	nonEmpty := sets.New[string]()
	for name, node := range p.Observed.Nodes {
		if p.Observed.Record.HostOf(name) == nil { // For a host of the spec, the desired spec determines the pool.
			nonEmpty.Insert(node.Pool)
		}
	}
	for _, h := range desired.Spec.Hosts {
		nonEmpty.Insert(h.Pool)
	}
	for _, pool := range current.Spec.Pools {
		if state.FindPool(request.Clusterfile.Spec, pool.Name) == nil && (!request.Prune || nonEmpty.Has(pool.Name) || desired.Pool(pool.Name) != nil) {
			*desired.EnsurePool(pool.Name) = pool
			desired.SetPinnedVersions(current.PinnedVersions(pool.Name))
		}
	}
}

// classifyHosts decides the action for each desired host.
func (p *planner) classifyHosts(request Request) error {
	result := p.result
	var problems []failure.Problem
	for _, specHost := range result.Desired.Spec.Hosts {
		h, recorded := p.Observed.Hosts[specHost.Address], result.Desired.HostEntry(specHost.Address)
		inFile := state.FindHost(request.Clusterfile.Spec, specHost.Address) != nil
		if recorded != nil && inFile && p.Observed.Nodes[recorded.Node].CordonedForRemoval {
			result.Uncordon = append(result.Uncordon, *recorded)
		}
		isRecordedHost := recorded != nil && matchesHostEntry(p.Observed, h, *recorded)
		switch other := describeOtherMachine(p.Observed, h, recorded); {
		// A machine that has taken over the old address must not be set up in place of the running node.
		case recorded != nil && !isRecordedHost && other == "" && !specHost.ControlPlane && recorded.HasMovedTo(p.Observed.Nodes[recorded.Node].IPIfReady):
			result.Skipped = append(result.Skipped, failure.Problem{Where: h.Address,
				Text: fmt.Sprintf("node %s has moved to %s; put that address in the Clusterfile", recorded.Node, p.Observed.Nodes[recorded.Node].IPIfReady)})
			continue
		case recorded != nil && h.IsUnreachable() && p.Observed.Nodes[recorded.Node].Joined, !inFile && h.Observed.Err != nil:
			result.Skipped = append(result.Skipped, failure.Problem{Where: h.Address, Text: failure.FirstLine(h.Observed.Err)})
			continue
		case !inFile && !isRecordedHost:
			result.Skipped = append(result.Skipped, failure.Problem{Where: h.Address, Text: "it is no longer node " + recorded.Node})
			continue
		case other != "" && h.Observed.BelongsTo(p.Observed.CACertHash):
			problems = append(problems, failure.Problem{Where: h.Address, Text: other + "\nlist " + recorded.Node + " at its new address, or remove it with yurtadm node remove"})
		case isRecordedHost:
			recorded.IP, recorded.ID = h.Observed.IP, chooseHostID(h, recorded)
		}
		switch {
		case specHost.ControlPlane:
			p.controlPlanes = append(p.controlPlanes, h)
		case isRecordedHost && h.Observed.Release != nil: // Its kubelet has been set up.
			result.Nodes = append(result.Nodes, h.Address)
		default:
			result.NewNodes = append(result.NewNodes, h.Address)
		}
	}
	return unexpectedHostsError(problems)
}

// planRemovals plans the removal of the hosts that are missing from the desired record.
func (p *planner) planRemovals(Request) error {
	result := p.result
	removed := lists.Filter(result.Current.HostEntries, func(m state.HostEntry) bool { return state.FindHost(result.Desired.Spec, m.Address) == nil })
	var problems []failure.Problem
	for _, entry := range slices.Concat(p.displaced, removed) {
		removal, problem := newRemoval(p.Observed, entry, p.clusterfileHosts)
		switch {
		case problem != "":
			problems = append(problems, failure.Problem{Where: entry.Address, Text: problem})
		case removal.ControlPlane:
			p.removedControlPlanes = append(p.removedControlPlanes, removal)
		case slices.Contains(p.displaced, entry):
			result.Displaced = append(result.Displaced, removal)
		default:
			result.RemovedNodes = append(result.RemovedNodes, removal)
		}
	}
	return unexpectedHostsError(problems)
}
