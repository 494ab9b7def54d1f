package plan

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// seeds is the number of random clusters that each test checks.
const seeds = 3000

// newFleetWithEvents returns a random cluster after some random events, and a file that was exported before them.
// A fleet is an in-memory model of machines and of the cluster on them. An event is, for example, a host going down,
// being reinstalled or getting another address.
func newFleetWithEvents(seed uint64) (*fleet, *clusterfile.Cluster) {
	controlPlanes, nodes, hasHostIDs := []int{1, 2, 3, 3, 3, 5}[seed%6], int(seed/6%6), seed%7 != 0
	f := newFleet(seed, controlPlanes, nodes, hasHostIDs)
	file := f.export()
	for range f.random.IntN(4) {
		f.injectRandomEvent()
	}
	return f, file
}

// fleet.remove and fleet.execute check the individual actions.
func TestApplyWipesOnlyRemovedHostsKeepsQuorumAndConverges(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			f, file := newFleetWithEvents(seed)
			for range f.random.IntN(4) {
				f.edit(file)
			}
			prune, stored := f.random.IntN(3) > 0, f.record.Clone()
			m, err := f.apply(file, prune)
			require.Equal(t, stored, f.record, "planning changed the stored record")
			if err != nil {
				require.ErrorContains(t, err, "Nothing was changed")
				seen["refuse"]++
				return
			}
			for _, action := range actions(m) {
				seen[action]++
			}
			if !prune {
				require.Empty(t, slices.Concat(m.RemovedNodes, m.Displaced, m.ControlPlanes.Removed))
			}
			f.execute(t, m, file)

			next, err := f.apply(file, prune)
			require.NoError(t, err)
			require.Empty(t, actions(next))
		})
	}
	// A member is an etcd member. To move one is to change its address.
	for _, action := range []string{
		"refuse", "update an address", "remove a dead member", "move a member", "add a control plane", "remove a control plane",
		"remove a displaced node", "add a node", "remove a node",
	} {
		require.Positive(t, seen[action], "no plan had to %s", action)
	}
}

func TestResetWipesOnlyTheNamedNodesAndKeepsQuorum(t *testing.T) {
	wiped := 0
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			f, file := newFleetWithEvents(seed)
			named := lists.Filter(file.Hosts, func(clusterfile.Host) bool { return f.random.IntN(3) == 0 })
			reset, err := ResetHosts(lists.Map(named, func(h clusterfile.Host) string { return h.Address }), f.observe(named))
			if err != nil {
				require.ErrorContains(t, err, "Nothing was changed")
				return
			}
			for _, r := range reset.Removals {
				f.remove(t, r, nil)
				wiped++
			}
			for _, former := range reset.FormerNodes {
				m := f.at(former.Address)
				require.Equal(t, ourCA, m.ca)
				require.NotEqual(t, m.machineID, f.nodes[m.node].MachineID, "a node is wiped without being removed")
			}
		})
	}
	require.Positive(t, wiped)
}

func TestResetAllWipesEveryListedMachineOfTheClusterAndNoOther(t *testing.T) {
	for seed := range uint64(seeds) {
		f, file := newFleetWithEvents(seed)
		reset, err := ResetCluster(state.ClusterID{Name: "shops", CACertHash: ourCA}, lists.Map(file.Hosts, f.observeHost))
		if err != nil {
			require.ErrorContains(t, err, "belongs to cluster", "seed %d", seed)
			continue
		}
		ours := lists.Filter(file.Hosts, func(h clusterfile.Host) bool { return f.at(h.Address) != nil && f.at(h.Address).ca == ourCA })
		require.ElementsMatch(t, lists.Map(ours, func(h clusterfile.Host) string { return h.Address }),
			lists.Map(slices.Concat(reset.Nodes, reset.ControlPlanes), func(w Wipe) string { return w.Address }), "seed %d", seed)
	}
}
