package plan

import (
	"testing"

	"github.com/stretchr/testify/require"
	kubelet "k8s.io/kubelet/config/v1beta1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// applyAs plans an operator's file with --prune, and stores the result. A fleet is an in-memory model of machines and
// of the cluster on them. newFleet takes a random seed, the numbers of control planes and of nodes, and whether hosts
// have IDs.
func (f *fleet) applyAs(operator string, file *clusterfile.Cluster) ([]string, error) {
	defaulted := state.CloneSpec(file)
	defaulted.Default()
	observed := f.observe(file.Hosts)
	m, err := Apply(Request{Clusterfile: &state.Record{Spec: defaulted}, RawClusterfile: file, ClusterfileID: operator, Prune: true}, observed)
	if err != nil {
		return nil, err
	}
	AddHostEntries(m.Desired, hostsOf(m.Desired.Spec, observed))
	changes := lists.Map(f.record.Diff(m.Desired), state.Difference.String)
	m.Desired.AdvanceGeneration(f.record, operator)
	f.record = m.Desired
	return changes, nil
}

func TestOlderClusterfileCannotRevertAnotherOperatorsApply(t *testing.T) {
	f := newFleet(1, 1, 1, true)
	aliceFile, bobFile := f.export(), f.export()
	added := f.addMachine().ip.String()
	aliceFile.Hosts = append(aliceFile.Hosts, clusterfile.Host{Address: added})
	aliceFile.Env, aliceFile.Kubelet = map[string]string{"PASSWORD": "hunter2"}, &kubelet.KubeletConfiguration{MaxPods: 60}
	aliceFile.Backup.Keep = 9
	for range 2 {
		_, err := f.applyAs("alice", aliceFile)
		require.NoError(t, err)
	}

	_, err := f.applyAs("bob", bobFile)
	require.ErrorContains(t, err, "another file has been applied since")
	require.Regexp(t, `host `+added+` +the cluster has it, and this file does not`, err.Error())
	require.Regexp(t, `spec.backup.keep +the cluster has 9, and this file has 5`, err.Error())
	require.Regexp(t, `(?s)KubeletConfiguration.maxPods +the cluster has 60, and this file has none.*spec.env.PASSWORD +differs`, err.Error())
	require.NotContains(t, err.Error(), "hunter2")

	// Alice's file also works from another machine, and she can revert her own change.
	_, err = f.applyAs("ci", aliceFile)
	require.NoError(t, err)
	aliceFile.Backup.Keep = 0
	changes, err := f.applyAs("alice", aliceFile)
	require.NoError(t, err)
	require.Equal(t, []string{"change spec.backup.keep from 9 to 5"}, changes)

	bobFile = f.export()
	bobFile.Env = nil
	changes, err = f.applyAs("bob", bobFile)
	require.NoError(t, err)
	require.Equal(t, []string{"remove spec.env.PASSWORD"}, changes)
	_, err = f.applyAs("alice", aliceFile)
	require.ErrorContains(t, err, "spec.env.PASSWORD")
}

func TestClusterfileNewerThanBackupIsCheckedAfterRestore(t *testing.T) {
	f := newFleet(1, 1, 1, true)
	saved, aliceFile := f.record, f.export()
	for keep := range 3 {
		aliceFile.Backup.Keep = 7 + keep
		_, err := f.applyAs("alice", aliceFile)
		require.NoError(t, err)
	}
	bobFile, highest := f.export(), f.record.Generation
	restore := func(lastGeneration int64) {
		f.record = saved.Clone()
		f.record.Generation = lastGeneration
		f.record.AdvanceGeneration(saved, "") // "": a command made the change, not a Clusterfile
	}

	restore(highest)
	aliceFile = f.export()
	aliceFile.Backup.Keep = 2
	_, err := f.applyAs("alice", aliceFile)
	require.NoError(t, err)
	_, err = f.applyAs("bob", bobFile)
	require.ErrorContains(t, err, "another file has been applied since")

	// New hosts have no record of the later generations.
	restore(0)
	_, err = f.applyAs("bob", bobFile)
	require.ErrorContains(t, err, "set metadata.generation to 2")
	bobFile.Generation = 2
	changes, err := f.applyAs("bob", bobFile)
	require.NoError(t, err)
	require.Equal(t, []string{"change spec.backup.keep from 5 to 9"}, changes)
}

func TestPoolThatOnlyAHostNamesKeepsItsSettings(t *testing.T) {
	f := newFleet(1, 1, 1, true)
	f.record.Spec.Hosts[1].Pool = "x"
	f.record.Spec.Pools = []clusterfile.Pool{{Name: "x", Site: "x", Labels: map[string]string{"ring": "1"}, Image: "site.tar"}}
	f.record.SetPinnedVersions(state.PinnedVersions{Name: "x", Image: &state.ImageRef{Name: "site"}, Daemons: []string{"cni"}})
	before, file := f.record, f.export()
	file.Pools = nil
	changes, err := f.applyAs("alice", file)
	require.NoError(t, err)
	require.Empty(t, changes)
	require.Equal(t, before.PinnedPools, f.record.PinnedPools)

	file.Pools = []clusterfile.Pool{{Name: "x"}}
	changes, err = f.applyAs("alice", file)
	require.NoError(t, err)
	require.Subset(t, changes, []string{"change the labels of pool x from ring=1 to none", "change the site of pool x from x to none"})
}

func TestOnlyExplicitFalseDisablesDeletionProtection(t *testing.T) {
	f := newFleet(1, 1, 0, true)
	// The last argument is the Clusterfile's deletionProtection.
	require.NoError(t, CheckDeletable("shops", f.record, nil))
	require.Error(t, CheckDeletable("shops", nil, new(true)))

	f.record.Spec.DeletionProtection = new(true)
	file := f.export()
	file.DeletionProtection = nil
	_, err := f.applyAs("alice", file)
	require.NoError(t, err)
	require.ErrorContains(t, CheckDeletable("shops", f.record, nil), "has deletion protection")
	require.NoError(t, CheckDeletable("shops", f.record, new(false)))

	file.DeletionProtection = new(false)
	changes, err := f.applyAs("alice", file)
	require.NoError(t, err)
	require.Equal(t, []string{"change spec.deletionProtection from true to false"}, changes)
}
