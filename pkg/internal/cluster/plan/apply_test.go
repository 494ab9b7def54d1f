package plan

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

const withPrune, withoutPrune = true, false

// forEachRecordFormat runs a test on three control planes and two nodes, with and without host IDs. A fleet is an
// in-memory model of machines and of the cluster on them. newFleet takes a random seed, the numbers of control planes
// and of nodes, and whether hosts have IDs.
func forEachRecordFormat(t *testing.T, test func(t *testing.T, f *fleet, file *clusterfile.Cluster)) {
	for _, ids := range []bool{true, false} {
		f := newFleet(1, 3, 2, ids)
		t.Run(fmt.Sprint("ids=", ids), func(t *testing.T) { test(t, f, f.export()) })
	}
}

func TestNewAddressOfSameHostOnlyUpdatesRecord(t *testing.T) {
	forEachRecordFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		controlPlane, node := f.machines[0], f.machines[4]
		file.Hosts[0].Address, file.Hosts[4].Address = controlPlane.dnsName(), node.dnsName()
		changes, err := f.apply(file, withPrune)
		require.NoError(t, err)
		require.Equal(t, []string{"update an address"}, actions(changes))
		require.Equal(t, []state.AddressUpdate{
			{Node: controlPlane.node, From: controlPlane.ip.String(), To: controlPlane.dnsName()}, {Node: node.node, From: node.ip.String(), To: node.dnsName()},
		}, changes.AddressUpdates)
		require.NotEmpty(t, changes.Desired.HostEntry(node.dnsName()).ID)
	})
}

func TestNodeThatMovedIsSkippedWhateverHasItsOldAddress(t *testing.T) {
	for _, reused := range []bool{false, true} {
		f := newFleet(1, 3, 2, true)
		file, moved := f.export(), f.machines[4]
		old := moved.ip
		if moved.ip = f.freeIP(); reused {
			f.addMachine().ip = old
		}
		observed := f.observe(file.Hosts)
		node := observed.Nodes[moved.node]
		node.IPIfReady = moved.ip
		observed.Nodes[moved.node] = node
		changes, err := Apply(Request{Clusterfile: &state.Record{Spec: file}, RawClusterfile: file, Prune: true}, observed)
		require.NoError(t, err)
		require.Empty(t, changes.NewNodes)
		require.Empty(t, changes.RemovedNodes)
		require.Len(t, changes.Skipped, 1)
		require.Contains(t, changes.Skipped[0].Text, "has moved to "+moved.ip.String())
	}
}

func TestUnreachableNewAddressRemovesNothing(t *testing.T) {
	forEachRecordFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		file.Hosts[4].Address = "typo.example"
		_, err := f.apply(file, withPrune)
		require.ErrorContains(t, err, "1 of 5 hosts failed preflight")
	})
}

func TestHostListedUnderTwoAddressesIsRejected(t *testing.T) {
	forEachRecordFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		file.Hosts = append(file.Hosts, clusterfile.Host{Address: f.machines[4].dnsName()})
		_, err := f.apply(file, withPrune)
		require.ErrorContains(t, err, "list it only once")
	})
}

func TestAddressReusedByAnotherNodeIsRejected(t *testing.T) {
	forEachRecordFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		oldOwner, newOwner := f.machines[4], f.machines[3]
		address := oldOwner.ip.String()
		oldOwner.down, newOwner.ip = true, oldOwner.ip
		_, err := ResetHosts([]string{address}, f.observe(nil))
		require.ErrorContains(t, err, "is now node "+newOwner.node)

		file.Hosts = file.Hosts[:4]
		_, err = f.apply(file, withPrune)
		require.ErrorContains(t, err, "is now node "+newOwner.node)

		// The file is accepted once it lists the new owner at that address.
		file.Hosts[3].Address = address
		changes, err := f.apply(file, withPrune)
		require.NoError(t, err)
		require.Equal(t, oldOwner.node, changes.Displaced[0].HostEntry.Node)
		require.Nil(t, changes.Displaced[0].Wipe)
	})
}

func TestInterruptedResetResumesWithRemainingHosts(t *testing.T) {
	forEachRecordFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		named := []string{file.Hosts[3].Address, file.Hosts[4].Address}
		first, err := ResetHosts(named, f.observe(nil))
		require.NoError(t, err)
		before := f.record.Clone()
		f.remove(t, first.Removals[0], nil)
		f.record.RemoveNode(first.Removals[0].HostEntry.Node)
		const noClusterfileID = ""
		f.record.AdvanceGeneration(before, noClusterfileID)

		second, err := ResetHosts(named, f.observe(file.Hosts))
		require.NoError(t, err)
		require.Equal(t, first.Removals[1:], second.Removals)
		require.Empty(t, second.FormerNodes) // Hosts that have left the cluster, but still have its files.

		unknown := f.addMachine().ip.String()
		_, err = ResetHosts([]string{unknown}, f.observe([]clusterfile.Host{{Address: unknown}}))
		require.ErrorContains(t, err, "is not a host of cluster")
	})
}

func TestControlPlaneWithNewIPKeepsEtcdMember(t *testing.T) {
	forEachRecordFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		controlPlane := f.machines[1]
		old := controlPlane.ip
		controlPlane.ip = f.freeIP()
		file.Hosts[1].Address = controlPlane.ip.String()
		changes, err := f.apply(file, withPrune)
		require.NoError(t, err)
		require.Equal(t, []string{"move a member", "update an address"}, actions(changes))
		require.Equal(t, []AddressChange{{controlPlane.ip.String(), f.etcdMembers[1], old, controlPlane.ip}}, changes.ControlPlanes.AddressChanges)

		// If a run is interrupted after it updated etcd, the change is repeated, because the record has the old IP address.
		f.etcdMembers[1].PeerURLs = []string{etcd.PeerURL(controlPlane.ip)}
		f.record.UpdateAddresses(changes.AddressUpdates)
		changes, err = f.apply(file, withPrune)
		require.NoError(t, err)
		require.Equal(t, []string{"move a member"}, actions(changes))
	})
}

func TestNodeIsUncordonedOnlyIfListedAgain(t *testing.T) {
	forEachRecordFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		node := f.machines[4]
		f.nodes[node.node] = state.Node{MachineID: node.machineID, Joined: true, CordonedForRemoval: true}
		changes, err := f.apply(file, withoutPrune)
		require.NoError(t, err)
		require.Equal(t, node.node, changes.Uncordon[0].Node)

		file.Hosts = file.Hosts[:4]
		changes, err = f.apply(file, withoutPrune)
		require.NoError(t, err)
		require.Empty(t, actions(changes))
		require.Equal(t, node.node, changes.Unpruned[0].Node)
	})
}

func TestDeadEtcdMemberIsRemovedBeforeReplacementJoins(t *testing.T) {
	forEachRecordFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		f.machines[2].down = true
		file.Hosts = append(file.Hosts, clusterfile.Host{Address: f.addMachine().ip.String(), ControlPlane: true})
		_, err := f.apply(file, withPrune)
		require.ErrorContains(t, err, "etcd would lose quorum if a new member failed")

		file.Hosts = slices.Delete(file.Hosts, 2, 3)
		changes, err := f.apply(file, withPrune)
		require.NoError(t, err)
		require.Equal(t, []string{"add a control plane", "remove a dead member"}, actions(changes))
	})
}

func TestInterruptedJoinKeepsOnlyItsOwnLearner(t *testing.T) {
	forEachRecordFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		f.etcdMembers[2].Learner = true
		f.etcdMembers = append(f.etcdMembers, etcd.Member{ID: 99, Learner: true, PeerURLs: []string{etcd.PeerURL(f.freeIP())}})
		changes, err := f.apply(file, withoutPrune)
		require.NoError(t, err)
		require.Equal(t, []string{"add a control plane", "remove a learner"}, actions(changes))
		require.Equal(t, f.etcdMembers[3:], changes.ControlPlanes.Learners)
	})
}

func TestWrongClusterErrorNamesBothClusters(t *testing.T) {
	f := newFleet(1, 3, 2, true)
	_, err := ResetCluster(state.ClusterID{Name: "old", CACertHash: theirCA}, lists.Map(f.record.Spec.Hosts, f.observeHost))
	require.Regexp(t, `belongs to cluster shops .*, not to old .*Nothing was changed`, err)
}

func TestRestoreRejectsOtherClustersAndWorkerNodes(t *testing.T) {
	f := newFleet(1, 1, 1, true)
	hosts := lists.Map(f.record.Spec.Hosts, f.observeHost)
	require.NoError(t, CheckRestoreHosts(state.ClusterID{CACertHash: ourCA}, hosts[:1]))
	require.ErrorContains(t, CheckRestoreHosts(state.ClusterID{CACertHash: theirCA}, hosts[:1]), "belongs to cluster shops")
	require.ErrorContains(t, CheckRestoreHosts(state.ClusterID{CACertHash: ourCA}, hosts), "is now node "+f.machines[1].node)
}

func TestRestoreRequiresAnEndpointThatNodesUse(t *testing.T) {
	f := newFleet(1, 3, 1, true)
	restoreOn := func(m *machine) error {
		specHost := clusterfile.Host{Address: m.ip.String(), ControlPlane: true}
		desired, err := Restore(f.record, []clusterfile.Host{specHost})
		require.NoError(t, err)
		AddHostEntries(desired, []*state.Host{f.observeHost(specHost)})
		require.Len(t, desired.HostEntries, 2)
		return CheckNodesCanReconnect(f.record, desired)
	}
	require.NoError(t, restoreOn(f.machines[1]))
	require.ErrorContains(t, restoreOn(f.addMachine()), "--strand-nodes")
}
