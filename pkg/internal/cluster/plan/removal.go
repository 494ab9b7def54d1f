package plan

import (
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Removal removes one node from the cluster.
type Removal struct {
	HostEntry    state.HostEntry
	ControlPlane bool
	// EtcdMember is zero if the node has no etcd member.
	EtcdMember etcd.Member
	// Reinstalled is true if the host stays in the spec and joins again without its data.
	Reinstalled bool
	// Wipe identifies the machine to reset at the entry's address. If it is nil, SkipWipeReason is set.
	Wipe           *state.Fingerprint
	SkipWipeReason string
}

// newRemoval plans the removal of a recorded host. The plan resets only that host, and never a host in protected.
// problem is set if the recorded address now belongs to a machine that the user has not listed.
func newRemoval(observed *state.Observed, entry state.HostEntry, protected []*state.Host) (r Removal, problem string) {
	r = Removal{HostEntry: entry, ControlPlane: observed.Record.HostOf(entry.Node).ControlPlane}
	h := observed.Hosts[entry.Address]
	other := describeOtherMachine(observed, h, &entry)
	switch {
	case h.Observed.Err != nil:
		r.SkipWipeReason = "is unreachable"
	case slices.ContainsFunc(protected, func(specHost *state.Host) bool { return specHost.Observed.IsSameMachine(h.Observed) }):
		r.SkipWipeReason = "was not found: " + h.Address + " is another host in the file"
	case other != "" && !r.ControlPlane:
		return r, other + "\nto remove " + entry.Node + " without changing this machine, run yurtadm node remove " + entry.Node
	case !matchesHostEntry(observed, h, entry):
		r.SkipWipeReason = "was not found: " + h.Address + " was reinstalled, or is another machine"
	default:
		r.Wipe = new(h.Observed.Fingerprint())
	}
	return r, ""
}

// Name returns the line that a plan shows for the removal.
func (r Removal) Name() stepid.Name {
	if r.Reinstalled {
		return stepid.RemoveEtcdMember.Named("remove etcd member " + r.HostEntry.Node + ", which has lost its data")
	}
	id, text := stepid.RemoveNode, "drain and remove node "+r.HostEntry.Node
	if r.ControlPlane {
		id, text = stepid.RemoveControlPlane, "remove control plane "+r.HostEntry.Node
	}
	if r.Wipe == nil {
		return id.Named(text + ", whose host " + r.SkipWipeReason)
	}
	return id.Named(text + ", and reset its host")
}
