package plan

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
)

// matchesMember reports whether the host at the address of a record's entry is the recorded one. This includes a
// host whose install or reset was interrupted, which has the entry's node name or none.
func matchesMember(observed *state.Observed, h *state.Host, member state.Member) bool {
	return h.Observed.BelongsTo(observed.CACertHash) && cmp.Or(h.Observed.Node(), member.Node) == member.Node
}

// describeOtherMachine describes the machine at an entry's address if it is not the recorded host. It returns ""
// for the recorded host, for a host that is not set up and for an unreachable host.
func describeOtherMachine(observed *state.Observed, h *state.Host, member *state.Member) string {
	switch {
	case member == nil || matchesMember(observed, h, *member):
		return ""
	case h.Observed.BelongsToOtherCluster(observed.CACertHash):
		return fmt.Sprintf("was node %s, but now belongs to cluster %s", member.Node, h.Observed.Cluster())
	case h.Observed.Managed:
		return fmt.Sprintf("was node %s, but is now node %s", member.Node, h.Observed.Node())
	}
	return ""
}

// memberID returns the ID for a host's entry in the record. A host that was set up without an ID gets the recorded one, so that a
// run that was interrupted before it wrote the ID resumes with the same ID.
func memberID(h *state.Host, recorded *state.Member) string {
	if recorded != nil && h.Observed.Managed {
		return cmp.Or(h.Observed.Identity.ID, recorded.ID, h.Desired.ID)
	}
	return h.Desired.ID
}

// AddMembers adds hosts that have passed preflight, and their entries, to a record.
func AddMembers(record *state.Record, hosts []*state.Host) {
	for _, h := range hosts {
		specHost := cmp.Or(state.FindHost(record.Spec, h.Address), &h.Host)
		record.PutHost(*specHost, state.Member{Address: h.Address, Node: h.Name(), IP: h.Observed.IP, ID: memberID(h, record.Member(h.Address))})
	}
}

// RemoveReplacedMembers removes from the record the hosts whose Node was deleted, and whose name or address is now used
// by another host.
func RemoveReplacedMembers(record *state.Record, hosts []*state.Host, nodes sets.Set[string]) {
	for _, old := range slices.Clone(record.Members) {
		specHost := state.FindHost(record.Spec, old.Address)
		if nodes.Has(old.Node) || specHost.ControlPlane {
			continue
		}
		isOld := func(h *state.Host) bool {
			return old.Address == h.Address && old.Node == h.Name() && specHost.Pool == h.Pool
		}
		replaces := func(h *state.Host) bool {
			return old.Address == h.Address || old.Node == h.Name() || old.IP == h.Observed.IP
		}
		if slices.ContainsFunc(hosts, replaces) && !slices.ContainsFunc(hosts, isOld) {
			record.RemoveNode(old.Node)
		}
	}
}
