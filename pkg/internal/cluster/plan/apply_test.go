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

// eachFormat runs a test on three control planes and two nodes, with ids and without.
func eachFormat(t *testing.T, test func(t *testing.T, f *fleet, file *clusterfile.Cluster)) {
	for _, ids := range []bool{true, false} {
		f := newFleet(1, 3, 2, ids)
		t.Run(fmt.Sprint("ids=", ids), func(t *testing.T) { test(t, f, f.export()) })
	}
}

func TestAnAliasIsAnUpdateOfTheAddress(t *testing.T) {
	eachFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		plane, node := f.machines[0], f.machines[4]
		file.Hosts[0].Address, file.Hosts[4].Address = plane.alias(), node.alias()
		m, err := f.apply(file, true)
		require.NoError(t, err)
		require.Equal(t, []string{"update an address"}, actions(m))
		require.Equal(t, []state.AddressUpdate{
			{Node: plane.node, From: plane.ip.String(), To: plane.alias()}, {Node: node.node, From: node.ip.String(), To: node.alias()},
		}, m.AddressUpdates)
		require.NotEmpty(t, m.Desired.Member(node.alias()).ID)
	})
}

func TestANewAddressThatDoesNotAnswerRemovesNothing(t *testing.T) {
	eachFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		file.Hosts[4].Address = "typo.example"
		_, err := f.apply(file, true)
		require.ErrorContains(t, err, "1 of 5 hosts is not ready")
	})
}

func TestAHostUnderTwoAddressesIsRefused(t *testing.T) {
	eachFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		file.Hosts = append(file.Hosts, clusterfile.Host{Address: f.machines[4].alias()})
		_, err := f.apply(file, true)
		require.ErrorContains(t, err, "list it once")
	})
}

func TestAnInheritedAddressIsRefused(t *testing.T) {
	eachFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		gone, heir := f.machines[4], f.machines[3]
		address := gone.ip.String()
		gone.down, heir.ip = true, gone.ip
		_, err := ResetHosts([]string{address}, f.observe(nil))
		require.ErrorContains(t, err, "is now the node "+heir.node)

		file.Hosts = file.Hosts[:4]
		_, err = f.apply(file, true)
		require.ErrorContains(t, err, "is now the node "+heir.node)

		// A file that lists the heir there has accounted for it.
		file.Hosts[3].Address = address
		m, err := f.apply(file, true)
		require.NoError(t, err)
		require.Equal(t, gone.node, m.Displaced[0].Member.Node)
		require.Nil(t, m.Displaced[0].Wipe)
	})
}

func TestAnInterruptedResetGoesOnWithTheHostsThatAreLeft(t *testing.T) {
	eachFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		named := []string{file.Hosts[3].Address, file.Hosts[4].Address}
		first, err := ResetHosts(named, f.observe(nil))
		require.NoError(t, err)
		before := f.record.Clone()
		f.remove(t, first.Removals[0], nil)
		f.record.ForgetNode(first.Removals[0].Member.Node)
		f.record.Advance(before, "")

		second, err := ResetHosts(named, f.observe(file.Hosts))
		require.NoError(t, err)
		require.Equal(t, first.Removals[1:], second.Removals)
		require.Empty(t, second.Leftovers)

		stranger := f.addMachine().ip.String()
		_, err = ResetHosts([]string{stranger}, f.observe([]clusterfile.Host{{Address: stranger}}))
		require.ErrorContains(t, err, "is no host of the cluster")
	})
}

func TestAControlPlaneWithANewIPAddressKeepsItsMember(t *testing.T) {
	eachFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		plane := f.machines[1]
		old := plane.ip
		plane.ip = f.freeIP()
		file.Hosts[1].Address = plane.ip.String()
		m, err := f.apply(file, true)
		require.NoError(t, err)
		require.Equal(t, []string{"move a member", "update an address"}, actions(m))
		require.Equal(t, []Move{{plane.ip.String(), f.members[1], old, plane.ip}}, m.ControlPlanes.Moving)

		// A run that died after it had told etcd is repeated, as the record has the old IP address.
		f.members[1].PeerURLs = []string{etcd.PeerURL(plane.ip)}
		f.record.UpdateAddresses(m.AddressUpdates)
		m, err = f.apply(file, true)
		require.NoError(t, err)
		require.Equal(t, []string{"move a member"}, actions(m))
	})
}

func TestOnlyANodeThatIsListedAgainIsUncordoned(t *testing.T) {
	eachFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		node := f.machines[4]
		f.nodes[node.node] = state.Node{MachineID: node.serial, Joined: true, Drained: true}
		m, err := f.apply(file, false)
		require.NoError(t, err)
		require.Equal(t, node.node, m.Uncordon[0].Node)

		file.Hosts = file.Hosts[:4]
		m, err = f.apply(file, false)
		require.NoError(t, err)
		require.Empty(t, actions(m))
		require.Equal(t, node.node, m.Unpruned[0].Node)
	})
}

func TestADeadMemberGoesBeforeItsSuccessorComes(t *testing.T) {
	eachFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		f.machines[2].down = true
		file.Hosts = append(file.Hosts, clusterfile.Host{Address: f.addMachine().ip.String(), ControlPlane: true})
		_, err := f.apply(file, true)
		require.ErrorContains(t, err, "etcd would lose its quorum if a new member failed")

		file.Hosts = slices.Delete(file.Hosts, 2, 3)
		m, err := f.apply(file, true)
		require.NoError(t, err)
		require.Equal(t, []string{"add a control plane", "remove a dead member"}, actions(m))
	})
}

func TestAnInterruptedJoinKeepsItsLearnerAndNoOther(t *testing.T) {
	eachFormat(t, func(t *testing.T, f *fleet, file *clusterfile.Cluster) {
		f.members[2].Learner = true
		f.members = append(f.members, etcd.Member{ID: 99, Learner: true, PeerURLs: []string{etcd.PeerURL(f.freeIP())}})
		m, err := f.apply(file, false)
		require.NoError(t, err)
		require.Equal(t, []string{"add a control plane", "remove a learner"}, actions(m))
		require.Equal(t, f.members[3:], m.ControlPlanes.Learners)
	})
}

func TestAStaleClusterIsRefusedByBothNames(t *testing.T) {
	f := newFleet(1, 3, 2, true)
	_, err := ResetCluster(state.ClusterID{Name: "old", CACertHash: theirCA}, lists.Map(f.record.Spec.Hosts, f.observeHost))
	require.Regexp(t, `belongs to the cluster shops .*, not to old .*Nothing was changed`, err)
}

func TestARestoreReplacesNoOtherClusterAndNoNode(t *testing.T) {
	f := newFleet(1, 1, 1, true)
	hosts := lists.Map(f.record.Spec.Hosts, f.observeHost)
	require.NoError(t, CheckRestoreHosts(state.ClusterID{CACertHash: ourCA}, hosts[:1]))
	require.ErrorContains(t, CheckRestoreHosts(state.ClusterID{CACertHash: theirCA}, hosts[:1]), "belongs to the cluster shops")
	require.ErrorContains(t, CheckRestoreHosts(state.ClusterID{CACertHash: ourCA}, hosts), "is now the node "+f.machines[1].node)
}

func TestARestoreMustLeaveNodesAWayBack(t *testing.T) {
	f := newFleet(1, 3, 1, true)
	restoreOn := func(m *machine) error {
		listed := clusterfile.Host{Address: m.ip.String(), ControlPlane: true}
		desired, err := Restore(f.record, []clusterfile.Host{listed})
		require.NoError(t, err)
		AddMembers(desired, []*state.Host{f.observeHost(listed)})
		require.Len(t, desired.Members, 2)
		return CheckNodesReturn(f.record, desired)
	}
	require.NoError(t, restoreOn(f.machines[1]))
	require.ErrorContains(t, restoreOn(f.addMachine()), "--strand-nodes")
}
