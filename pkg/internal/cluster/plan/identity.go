package plan

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
)

// matchesHostEntry reports whether the host at the address of a record's entry is the recorded one. This includes a
// host whose install or reset was interrupted, which has the entry's node name or none.
func matchesHostEntry(observed *state.Observed, h *state.Host, entry state.HostEntry) bool {
	return h.Observed.BelongsTo(observed.CACertHash) && cmp.Or(h.Observed.Node(), entry.Node) == entry.Node
}

// describeOtherMachine describes the machine at an entry's address if it is not the recorded host. It returns ""
// for the recorded host, for a host that is not set up and for an unreachable host.
func describeOtherMachine(observed *state.Observed, h *state.Host, entry *state.HostEntry) string {
	switch {
	case entry == nil || matchesHostEntry(observed, h, *entry):
		return ""
	case h.Observed.BelongsToOtherCluster(observed.CACertHash):
		return fmt.Sprintf("was node %s, but now belongs to cluster %s", entry.Node, h.Observed.Cluster())
	case h.Observed.Managed:
		return fmt.Sprintf("was node %s, but is now node %s", entry.Node, h.Observed.Node())
	}
	return ""
}

// chooseHostID returns the ID for a host's entry in the record. A host that was set up without an ID gets the recorded
// ID, so that a run that was interrupted before it wrote the ID resumes with the same ID.
func chooseHostID(h *state.Host, recorded *state.HostEntry) string {
	if recorded != nil && h.Observed.Managed {
		return cmp.Or(h.Observed.Identity.ID, recorded.ID, h.Desired.ID)
	}
	return h.Desired.ID
}

// AddHostEntries adds hosts that have passed preflight, and their entries, to a record.
func AddHostEntries(record *state.Record, hosts []*state.Host) {
	for _, h := range hosts {
		specHost := cmp.Or(state.FindHost(record.Spec, h.Address), &h.Host)
		record.PutHost(*specHost, state.HostEntry{Address: h.Address, Node: h.Name(), IP: h.Observed.IP, ID: chooseHostID(h, record.HostEntry(h.Address))})
	}
}

// RemoveReplacedHosts removes from the record the hosts whose Node was deleted, and whose name or address is now used
// by another host.
func RemoveReplacedHosts(record *state.Record, hosts []*state.Host, nodes sets.Set[string]) {
	for _, old := range slices.Clone(record.HostEntries) {
		specHost := state.FindHost(record.Spec, old.Address)
		if nodes.Has(old.Node) || specHost.ControlPlane {
			continue
		}
		isSameHost := func(h *state.Host) bool {
			return old.Address == h.Address && old.Node == h.Name() && specHost.Pool == h.Pool
		}
		replaces := func(h *state.Host) bool {
			return old.Address == h.Address || old.Node == h.Name() || old.IP == h.Observed.IP
		}
		if slices.ContainsFunc(hosts, replaces) && !slices.ContainsFunc(hosts, isSameHost) {
			record.RemoveNode(old.Node)
		}
	}
}
