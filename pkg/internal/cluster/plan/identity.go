package plan

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
)

// answersFor reports whether the host at a member's address stands for that member: it is that
// member, or an unfinished install or reset has left it with the member's name or with none.
func answersFor(observed *state.Observed, h *state.Host, member state.Member) bool {
	return h.Has.BelongsTo(observed.CACertHash) && cmp.Or(h.Has.Node(), member.Node) == member.Node
}

// otherOccupant says which other machine answers at a member's address. It returns "" for the member
// itself, for a blank host and for none.
func otherOccupant(observed *state.Observed, h *state.Host, member *state.Member) string {
	switch {
	case member == nil || answersFor(observed, h, *member):
		return ""
	case h.Has.Foreign(observed.CACertHash):
		return fmt.Sprintf("was the node %s, and now belongs to the cluster %s", member.Node, h.Has.Cluster())
	case h.Has.Managed:
		return fmt.Sprintf("was the node %s, and is now the node %s", member.Node, h.Has.Node())
	}
	return ""
}

// memberID returns the id for the member that a host is to be. One that has been set up without an
// id gets the member's, so that a run which died before it wrote that id is finished with the same.
func memberID(h *state.Host, known *state.Member) string {
	if known != nil && h.Has.Managed {
		return cmp.Or(h.Has.Identity.ID, known.ID, h.Want.ID)
	}
	return h.Want.ID
}

// AddMembers lists hosts that have passed preflight in a record, each with its member.
func AddMembers(record *state.Record, hosts []*state.Host) {
	for _, h := range hosts {
		listed := cmp.Or(state.FindHost(record.Spec, h.Address), &h.Host)
		record.PutHost(*listed, state.Member{Address: h.Address, Node: h.Name(), IP: h.Has.IP, ID: memberID(h, record.Member(h.Address))})
	}
}

// ForgetDeletedNodes drops the members whose Node is gone and whose name or address another host now wants.
func ForgetDeletedNodes(record *state.Record, hosts []*state.Host, nodes sets.Set[string]) {
	for _, old := range slices.Clone(record.Members) {
		listed := state.FindHost(record.Spec, old.Address)
		if nodes.Has(old.Node) || listed.ControlPlane {
			continue
		}
		isOld := func(h *state.Host) bool {
			return old.Address == h.Address && old.Node == h.Name() && listed.Pool == h.Pool
		}
		replaces := func(h *state.Host) bool {
			return old.Address == h.Address || old.Node == h.Name() || old.IP == h.Has.IP
		}
		if slices.ContainsFunc(hosts, replaces) && !slices.ContainsFunc(hosts, isOld) {
			record.ForgetNode(old.Node)
		}
	}
}
