package plan

import (
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Removal takes one node out of the cluster.
type Removal struct {
	Member       state.Member
	ControlPlane bool
	// Etcd is the member to remove, or zero.
	Etcd etcd.Member
	// Reinstalled says that its host stays in the spec, and joins again with no data.
	Reinstalled bool
	// Wipe is the machine to reset, which answers at the member's address. It is nil if none is, and
	// NoWipe then says why.
	Wipe   *state.Fingerprint
	NoWipe string
}

// newRemoval plans a member's removal. It wipes only that member, and never one of the spared hosts.
// problem is set if the member's address has passed to a machine that the user has not accounted for.
func newRemoval(observed *state.Observed, member state.Member, spared []*state.Host) (r Removal, problem string) {
	r = Removal{Member: member, ControlPlane: observed.Record.HostOf(member.Node).ControlPlane}
	h := observed.Hosts[member.Address]
	other := otherOccupant(observed, h, &member)
	switch {
	case h.Has.Err != nil:
		r.NoWipe = "cannot be reached"
	case slices.ContainsFunc(spared, func(listed *state.Host) bool { return listed.Has.SameMachine(h.Has) }):
		r.NoWipe = "was not found: " + h.Address + " is another host of the file"
	case other != "" && !r.ControlPlane:
		return r, other + "\nto remove " + member.Node + " and leave this machine alone, run yurtadm node remove " + member.Node
	case !answersFor(observed, h, member):
		r.NoWipe = "was not found: " + h.Address + " was reinstalled, or is another machine"
	default:
		r.Wipe = new(h.Has.Fingerprint())
	}
	return r, ""
}

// Name is the removal's line in a plan.
func (r Removal) Name() stepid.Name {
	if r.Reinstalled {
		return stepid.RemoveEtcdMember.Named("remove etcd member " + r.Member.Node + ", which has lost its data")
	}
	id, text := stepid.RemoveNode, "drain and remove node "+r.Member.Node
	if r.ControlPlane {
		id, text = stepid.RemoveControlPlane, "remove control plane "+r.Member.Node
	}
	if r.Wipe == nil {
		return id.Named(text + ", whose host " + r.NoWipe)
	}
	return id.Named(text + ", and reset its host")
}
