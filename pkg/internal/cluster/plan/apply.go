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

// Request is what apply asks for.
type Request struct {
	// File holds the Clusterfile with its defaults, and the images that its names stand for.
	File *state.Record
	// Written is the Clusterfile without its defaults.
	Written *clusterfile.Cluster
	// FileID tells the file from other people's.
	FileID string
	Prune  bool
}

// Membership is what apply does about who is in the cluster. Hosts are named by address.
type Membership struct {
	// Current is the stored record with the AddressUpdates made, and Desired is the record to reach.
	// Desired gets members for its new hosts from AddMembers, once they have passed preflight.
	Current, Desired *state.Record
	AddressUpdates   []state.AddressUpdate
	ControlPlanes    ControlPlanes
	// Displaced are the nodes whose address another member has now. They are removed first.
	Displaced []Removal
	// Nodes are set up already and stay. NewNodes are set up after the rollouts, and Leaving are removed last.
	Nodes, NewNodes []string
	Leaving         []Removal
	// Uncordon are the members that an unfinished removal has cordoned, and that the file lists again.
	Uncordon []state.Member

	// Skipped are the members whose hosts are not there to be worked on.
	Skipped []failure.Problem
	// Unpruned are the members that the file lacks, and that stay for want of Prune.
	Unpruned []state.Member
	// SetAside are the file's values that a later command has overruled.
	SetAside []state.Item
}

// Apply plans the way from an observed cluster to the one that a file describes. observed must have
// a host for each address of the file and of the record.
func Apply(request Request, observed *state.Observed) (*Membership, error) {
	p := &planner{Observed: observed, listed: hostsOf(request.File.Spec, observed), result: &Membership{}}
	for _, part := range []func(Request) error{p.updateAddresses, p.mergeFile, p.sortHosts, p.planRemovals, p.planControlPlanes} {
		if err := part(request); err != nil {
			return nil, err
		}
	}
	return p.result, nil
}

// planner holds what the parts of Apply pass on to one another.
type planner struct {
	Observed *state.Observed
	// listed are the hosts that the file lists, none of which may be wiped.
	listed []*state.Host
	// planes are the control planes to have, and displaced the members whose address is another's.
	planes    []*state.Host
	displaced []state.Member
	// leavingPlanes are the control planes to remove.
	leavingPlanes []Removal
	result        *Membership
}

func hostsOf(spec *clusterfile.Cluster, observed *state.Observed) []*state.Host {
	return lists.Map(spec.Hosts, func(h clusterfile.Host) *state.Host { return observed.Hosts[h.Address] })
}

// updateAddresses finds the members that the file lists under new addresses.
func (p *planner) updateAddresses(request Request) error {
	stored, found := p.Observed.Record, map[string]string{}
	var problems []failure.Problem
	for i, h := range p.listed {
		known, duplicate := p.Observed.MemberOf(h), ""
		if earlier := lists.Find(p.listed[:i], func(other **state.Host) bool { return (*other).Has.SameMachine(h.Has) }); earlier != nil {
			duplicate = (*earlier).Address
		} else if known != nil {
			duplicate = found[known.Node]
		}
		switch {
		case duplicate != "":
			problems = append(problems, failure.Problem{Where: h.Address, Text: "is the same machine as " + duplicate + "\nif they are one host, list it once; on a clone, run yurtadm reset"})
		case known != nil:
			if found[known.Node] = h.Address; known.Address != h.Address {
				p.result.AddressUpdates = append(p.result.AddressUpdates, state.AddressUpdate{Node: known.Node, From: known.Address, To: h.Address})
			}
		}
	}
	current := stored.Clone()
	for _, update := range p.result.AddressUpdates {
		earlier := stored.Member(update.To)
		if earlier == nil || found[earlier.Node] != "" {
			continue
		}
		if !request.Prune || stored.EditedAfter(state.HostItem(update.To), request.Written.Generation) {
			problems = append(problems, failure.Problem{Where: update.To, Text: fmt.Sprintf("is now the node %s, and no host of the file is %s\n"+
				"list %[2]s at its new address, or remove it with --prune and a file from yurtadm config export", update.Node, earlier.Node)})
		}
		p.displaced = append(p.displaced, *earlier)
		current.ForgetNode(earlier.Node)
	}
	current.UpdateAddresses(p.result.AddressUpdates)
	p.result.Current = current
	return refuseHosts(problems)
}

func refuseHosts(problems []failure.Problem) error {
	if len(problems) == 0 {
		return nil
	}
	return &failure.List{Headline: "These hosts are not the machines that were expected. Nothing was changed.", Problems: problems}
}

// mergeFile makes the desired record: what the file asks for, and what the cluster keeps in spite of it.
func (p *planner) mergeFile(request Request) error {
	current, file := p.result.Current, request.File
	if err := checkFixed(current, request.Written, file.Spec); err != nil {
		return err
	}
	desired := current.Clone()
	desired.Spec, desired.Image, desired.ImageKey, desired.Pools = state.CloneSpec(file.Spec), file.Image, file.ImageKey, slices.Clone(file.Pools)
	spec := desired.Spec
	spec.PodSubnet, spec.ServiceSubnet, spec.DNSDomain = current.Spec.PodSubnet, current.Spec.ServiceSubnet, current.Spec.DNSDomain

	spec.DeletionProtection = cmp.Or(spec.DeletionProtection, current.Spec.DeletionProtection)
	// A pool that only its hosts name keeps all its settings.
	for i, pool := range spec.Pools {
		if has := current.Pool(pool.Name); has != nil && state.FindPool(request.Written, pool.Name) == nil {
			spec.Pools[i] = *has
			desired.SetPins(current.Pins(pool.Name))
		}
	}

	inFile := desired.Items()
	p.result.SetAside = lists.Filter(desired.KeepLaterEdits(current, request.Written.Generation), func(kept state.Item) bool {
		return !kept.IsPool() || inFile[kept] != "" // No file has to list the pools that tokens are for.
	})
	if err := checkNotStale(p.Observed.Record, desired, request); err != nil {
		return err
	}
	for _, h := range current.Spec.Hosts {
		if state.FindHost(spec, h.Address) == nil && !request.Prune {
			spec.Hosts = append(spec.Hosts, h)
			p.result.Unpruned = append(p.result.Unpruned, *current.Member(h.Address))
		}
	}
	desired.Members = lists.Filter(current.Members, func(m state.Member) bool { return state.FindHost(spec, m.Address) != nil })
	p.result.Desired = desired
	p.keepPools(request)
	spec.Default()
	return nil
}

// keepPools keeps each pool that the file lacks as it is, unless it is to be pruned and will be empty.
func (p *planner) keepPools(request Request) {
	current, desired := p.result.Current, p.result.Desired
	occupied := sets.New[string]()
	for name, node := range p.Observed.Nodes {
		if p.Observed.Record.HostOf(name) == nil { // Where a host of the spec will be, the spec says.
			occupied.Insert(node.Pool)
		}
	}
	for _, h := range desired.Spec.Hosts {
		occupied.Insert(h.Pool)
	}
	for _, pool := range current.Spec.Pools {
		if state.FindPool(request.File.Spec, pool.Name) == nil && (!request.Prune || occupied.Has(pool.Name) || desired.Pool(pool.Name) != nil) {
			*desired.EnsurePool(pool.Name) = pool
			desired.SetPins(current.Pins(pool.Name))
		}
	}
}

// sortHosts settles what becomes of each desired host.
func (p *planner) sortHosts(request Request) error {
	result := p.result
	var problems []failure.Problem
	for _, listed := range result.Desired.Spec.Hosts {
		h, known := p.Observed.Hosts[listed.Address], result.Desired.Member(listed.Address)
		inFile := state.FindHost(request.File.Spec, listed.Address) != nil
		if known != nil && inFile && p.Observed.Nodes[known.Node].Drained {
			result.Uncordon = append(result.Uncordon, *known)
		}
		is := known != nil && answersFor(p.Observed, h, *known)
		switch other := otherOccupant(p.Observed, h, known); {
		case known != nil && h.Unreachable() && p.Observed.Nodes[known.Node].Joined, !inFile && h.Has.Err != nil:
			result.Skipped = append(result.Skipped, failure.Problem{Where: h.Address, Text: failure.FirstLine(h.Has.Err)})
			continue
		case !inFile && !is:
			result.Skipped = append(result.Skipped, failure.Problem{Where: h.Address, Text: "it is no longer the node " + known.Node})
			continue
		case other != "" && h.Has.BelongsTo(p.Observed.CACertHash):
			problems = append(problems, failure.Problem{Where: h.Address, Text: other + "\nlist " + known.Node + " at its new address, or remove it with yurtadm node remove"})
		case is:
			known.IP, known.ID = h.Has.IP, memberID(h, known)
		}
		switch {
		case listed.ControlPlane:
			p.planes = append(p.planes, h)
		case is && h.Has.Release != nil:
			result.Nodes = append(result.Nodes, h.Address)
		default:
			result.NewNodes = append(result.NewNodes, h.Address)
		}
	}
	return refuseHosts(problems)
}

// planRemovals takes out the members that the desired record lacks.
func (p *planner) planRemovals(Request) error {
	result := p.result
	leaving := lists.Filter(result.Current.Members, func(m state.Member) bool { return state.FindHost(result.Desired.Spec, m.Address) == nil })
	var problems []failure.Problem
	for _, member := range slices.Concat(p.displaced, leaving) {
		removal, problem := newRemoval(p.Observed, member, p.listed)
		switch {
		case problem != "":
			problems = append(problems, failure.Problem{Where: member.Address, Text: problem})
		case removal.ControlPlane:
			p.leavingPlanes = append(p.leavingPlanes, removal)
		case slices.Contains(p.displaced, member):
			result.Displaced = append(result.Displaced, removal)
		default:
			result.Leaving = append(result.Leaving, removal)
		}
	}
	return refuseHosts(problems)
}
