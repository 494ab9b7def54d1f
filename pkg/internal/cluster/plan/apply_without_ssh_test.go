package plan

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

func TestWithoutSSHNoHostIsAddedOrRemoved(t *testing.T) {
	const controlPlane, node = 2, 4 // indexes of hosts
	drop := func(i int) func(*clusterfile.Cluster, *state.Observed) {
		return func(file *clusterfile.Cluster, _ *state.Observed) { file.Hosts = slices.Delete(file.Hosts, i, i+1) }
	}
	add := func(h clusterfile.Host) func(*clusterfile.Cluster, *state.Observed) {
		return func(file *clusterfile.Cluster, _ *state.Observed) { file.Hosts = append(file.Hosts, h) }
	}
	deleteNode := func(_ *clusterfile.Cluster, o *state.Observed) { delete(o.Nodes, o.Record.HostEntries[node].Node) }
	for name, c := range map[string]struct {
		edit     func(*clusterfile.Cluster, *state.Observed)
		prune    bool
		needSSH  []stepid.ID
		unpruned int
	}{
		"the same hosts":                {edit: func(*clusterfile.Cluster, *state.Observed) {}, prune: true},
		"a node in another pool":        {edit: func(file *clusterfile.Cluster, _ *state.Observed) { file.Hosts[node].Pool = "other" }},
		"a new node":                    {edit: add(clusterfile.Host{Address: "new.example"}), needSSH: []stepid.ID{stepid.JoinNode}},
		"a new control plane":           {edit: add(clusterfile.Host{Address: "new.example", ControlPlane: true}), needSSH: []stepid.ID{stepid.JoinControlPlane}},
		"an omitted node":               {edit: drop(node), unpruned: 1},
		"a pruned node":                 {edit: drop(node), prune: true, needSSH: []stepid.ID{stepid.RemoveNode}},
		"a pruned control plane":        {edit: drop(controlPlane), prune: true, needSSH: []stepid.ID{stepid.RemoveControlPlane}},
		"a host whose Node was deleted": {edit: deleteNode, needSSH: []stepid.ID{stepid.JoinNode}},
		"a new address": {
			edit:    func(file *clusterfile.Cluster, _ *state.Observed) { file.Hosts[node].Address = "new.example" },
			needSSH: []stepid.ID{stepid.JoinNode}, unpruned: 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			file, observed := observeWithoutSSH()
			c.edit(file, observed)
			file.Default()
			m, err := ApplyWithoutSSH(Request{Clusterfile: &state.Record{Spec: file}, RawClusterfile: file, Prune: c.prune}, observed)
			require.NoError(t, err)
			require.ElementsMatch(t, c.needSSH, lists.Map(m.NeedSSH, func(c Change) stepid.ID { return c.ID }))
			require.Len(t, m.Unpruned, c.unpruned)
			require.Empty(t, actions(m))
			require.Len(t, m.Desired.Spec.Hosts, len(m.Desired.HostEntries))
		})
	}
}

func observeWithoutSSH() (*clusterfile.Cluster, *state.Observed) {
	const seed, controlPlanes, nodes, withHostIDs = 1, 3, 2, true
	f := newFleet(seed, controlPlanes, nodes, withHostIDs)
	observed := f.observe(nil)
	observed.Hosts, observed.Etcd = nil, etcd.Health{}
	return f.export(), observed
}

func TestWithoutSSHAFileWithOtherControlPlanesIsForAnotherCluster(t *testing.T) {
	file, observed := observeWithoutSSH()
	file.Hosts = []clusterfile.Host{{Address: "staging.example", ControlPlane: true}}
	_, err := ApplyWithoutSSH(Request{Clusterfile: &state.Record{Spec: file}, RawClusterfile: file}, observed)
	require.ErrorContains(t, err, "this file lists none of the kubeconfig's control planes")
}

func TestARefusalListsOnlyTheChangesThatNeedSSH(t *testing.T) {
	summary := NewSummary("shops")
	summary.Changes = []Change{{Action: "reconcile NodePool a"}, {Host: "10.0.0.2", Action: "remove node old", Needs: "--prune"}}
	require.False(t, summary.RequiresSSH())
	summary.Changes = append(summary.Changes, Change{Host: "10.0.0.1", Action: "upgrade programs", Needs: NeedsSSH})
	require.True(t, summary.RequiresSSH())
	require.Contains(t, summary.String(), "upgrade programs (needs SSH)")
	require.EqualError(t, summary.SSHRequiredError("Use SSH."), "These changes need SSH. Nothing was changed.\nUse SSH.\n\n  10.0.0.1  upgrade programs")
}
