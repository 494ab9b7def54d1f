package plan

import (
	"testing"

	"github.com/stretchr/testify/require"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

// planFile plans a file, with the version overrides that apply takes from the record.
func (f *fleet) planFile(t *testing.T, file *clusterfile.Cluster, request Request) *HostChanges {
	request.RawClusterfile, request.Clusterfile = file, &state.Record{Spec: state.CloneSpec(file)}
	request.Clusterfile.Spec.Default()
	for _, pool := range file.Pools {
		if pins := f.record.PinnedVersions(pool.Name); pins.Image == nil {
			request.Clusterfile.SetPinnedVersions(pins)
		}
	}
	changes, err := Apply(request, f.observe(file.Hosts))
	require.NoError(t, err)
	return changes
}

// runCommand edits the record as a command such as join or upgrade does, without a Clusterfile as the source.
func (f *fleet) runCommand(edit func(*state.Record)) {
	edited := f.record.Clone()
	edit(edited)
	edited.AdvanceGeneration(f.record, "")
	f.record = edited
}

func TestForceConflictsRevertsCommandsButRemovesHostsOnlyWithPrune(t *testing.T) {
	const seed, controlPlanes, nodes, withHostIDs = 1, 1, 2, true
	f := newFleet(seed, controlPlanes, nodes, withHostIDs)
	f.record.Spec.Pools = []clusterfile.Pool{{Name: "a"}, {Name: "b"}}
	f.record.Spec.Hosts[1].Pool = "a"
	complete, joined := f.record.Clone(), f.record.Spec.Hosts[2].Address
	f.record.RemoveHosts(func(h clusterfile.Host) bool { return h.Address == joined })
	file, pinned := f.export(), &state.ImageRef{Name: "v2"}
	pinned.Root.Digest.Hex = "02"
	f.runCommand(func(r *state.Record) {
		r.PutHost(complete.Spec.Hosts[2], *complete.HostEntry(joined))
		r.Spec.Hosts[1].Pool, r.Pool("a").Site, r.Pool("a").Values = "b", "east", clusterfile.PoolValues{"till": []byte(`{"a":1}`)}
		r.EnsurePool("by-token").Site = "west"
		r.PinnedPools = []state.PinnedVersions{{Name: "a", Image: pinned}, {Name: "b", Daemons: []string{"ns/cni"}}, {Name: "by-token", Image: pinned}}
	})

	kept, summary := f.planFile(t, file, Request{Prune: false}), NewSummary("shops")
	require.Empty(t, f.record.Diff(kept.Desired))
	require.Equal(t, f.record.PinnedPools, kept.Desired.PinnedPools)
	summary.AddConflicts(kept)
	require.Contains(t, summary.Notes[len(summary.Notes)-1], "1 pool (b)")
	for _, note := range summary.Notes {
		require.Contains(t, note, "--force-conflicts")
	}

	forced := f.planFile(t, file, Request{ForceConflicts: true})
	require.Empty(t, forced.Overridden)
	require.Empty(t, forced.Desired.PinnedPools)
	require.Equal(t, []clusterfile.Pool{{Name: "a"}, {Name: "b"}, {Name: "by-token", Site: "west"}}, forced.Desired.Spec.Pools)
	require.Equal(t, "a", forced.Desired.Spec.Hosts[1].Pool)
	require.Empty(t, forced.RemovedNodes)
	require.Equal(t, joined, forced.Unpruned[0].Address)

	require.Empty(t, f.planFile(t, file, Request{Prune: true}).RemovedNodes)
	require.Equal(t, joined, f.planFile(t, file, Request{ForceConflicts: true, Prune: true}).RemovedNodes[0].HostEntry.Address)
}

func TestAPoolThatIsNoLongerListedLosesItsRolloutPolicy(t *testing.T) {
	const seed, controlPlanes, nodes, withHostIDs = 1, 1, 1, true
	f := newFleet(seed, controlPlanes, nodes, withHostIDs)
	f.record.EnsurePool("a").Rollout.OnFailure = apps.FailureRollback
	file := f.export()
	require.Equal(t, apps.FailureRollback, f.planFile(t, file, Request{}).Desired.Pool("a").Rollout.OnFailure)
	file.Pools = nil
	require.Zero(t, f.planFile(t, file, Request{}).Desired.Pool("a").Rollout)
}
