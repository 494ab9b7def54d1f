package state

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

const (
	// changedByCommand is the file ID of a change that no Clusterfile requested.
	changedByCommand = ""
	// neverExported is the generation of a Clusterfile that does not come from config export.
	neverExported = 0
)

// The tests start from v1alpha1Record. Its pool "one" has the host 10.1.0.5, which is the node till-1, and is pinned
// to the image site-v2, whose digest repeats the digit 2.

// recordAfterCommands returns the stored record after a join, a node's move to another pool, and a pool upgrade.
func recordAfterCommands(t *testing.T) *Record {
	old := v1alpha1Record(t)
	now := v1alpha1Record(t)
	now.Spec.Hosts = append(now.Spec.Hosts, clusterfile.Host{Address: "10.1.0.6", Pool: "new"})
	now.EnsurePool("new").Site = "market"
	FindHost(now.Spec, "10.1.0.5").Pool = "new"
	now.SetPinnedVersions(PinnedVersions{Name: "one", Image: &ImageRef{Name: "site-v3", Root: rootDescriptor("3")}})
	now.AdvanceGeneration(old, changedByCommand)
	return now
}

func TestOldClusterfileDoesNotRevertCommands(t *testing.T) {
	stored := recordAfterCommands(t)
	file := v1alpha1Record(t)
	kept := file.KeepLaterEdits(stored, neverExported)
	require.Equal(t, []SpecItem{"host 10.1.0.5", "host 10.1.0.6", "pool new", "the image of pool one"}, kept)
	require.Equal(t, stored.SpecItemValues(), file.SpecItemValues())
}

func TestOldClusterfileCanSetNewValue(t *testing.T) {
	file := v1alpha1Record(t)
	file.SetPinnedVersions(PinnedVersions{Name: "one", Image: &ImageRef{Name: "site-v4", Root: rootDescriptor("4")}})
	require.NotContains(t, file.KeepLaterEdits(recordAfterCommands(t), neverExported), SpecItem("the image of pool one"))
	require.Equal(t, "site-v4", file.PinnedVersions("one").Image.Name)
}

func TestCurrentClusterfileCanRevertCommands(t *testing.T) {
	stored := recordAfterCommands(t)
	file := v1alpha1Record(t)
	require.Empty(t, file.KeepLaterEdits(stored, stored.Generation))
}

func TestManuallyUpdatedClusterfileCanRevertCommands(t *testing.T) {
	stored := recordAfterCommands(t)
	stored.DropMatchedEdits(stored.SpecItemValues())
	file := v1alpha1Record(t)
	require.Empty(t, file.KeepLaterEdits(stored, neverExported))
}

func TestOldClusterfileDoesNotAddRemovedNodeAgain(t *testing.T) {
	file := v1alpha1Record(t)
	stored := v1alpha1Record(t)
	stored.RemoveNode("till-1")
	stored.AdvanceGeneration(file, changedByCommand)
	require.Equal(t, []SpecItem{"host 10.1.0.5"}, file.KeepLaterEdits(stored, neverExported))
	require.Nil(t, FindHost(file.Spec, "10.1.0.5"))
}

// pinInTurn returns the record after commands have pinned pool "one" to each image in turn. An image is given as the
// digit that its digest repeats, and "" unpins the pool.
func pinInTurn(r *Record, digits ...string) *Record {
	for _, digit := range digits {
		next, pins := r.Clone(), PinnedVersions{Name: "one"}
		if digit != "" {
			pins.Image = &ImageRef{Root: rootDescriptor(digit)}
		}
		next.SetPinnedVersions(pins)
		next.AdvanceGeneration(r, changedByCommand)
		r = next
	}
	return r
}

func TestClusterfileCanPinPoolThatWasPinnedAndUnpinned(t *testing.T) {
	unpinned := pinInTurn(v1alpha1Record(t), "")
	unpinned.CommandEdits = nil
	stored, file := pinInTurn(unpinned, "4", ""), pinInTurn(unpinned, "4")
	for _, fileGeneration := range []int64{neverExported, unpinned.Generation} {
		require.Empty(t, file.Clone().KeepLaterEdits(stored, fileGeneration))
	}
	// A file that was exported while the pool was pinned is only out of date.
	require.Equal(t, []SpecItem{"the image of pool one"}, file.Clone().KeepLaterEdits(stored, file.Generation))
}

func TestEditsPerItemAreLimitedAndKeepAllOldValues(t *testing.T) {
	digits := strings.Split("3456789", "")
	stored := pinInTurn(v1alpha1Record(t), append(digits, "a")...)
	require.Len(t, stored.CommandEdits, maxEditsPerItem)
	for _, digit := range append(digits, "2") {
		require.NotEmpty(t, pinInTurn(v1alpha1Record(t), digit).KeepLaterEdits(stored, neverExported), digit)
	}
}

func TestPoolValuesAreStoredAndSurviveAnOldClusterfile(t *testing.T) {
	file, edited := v1alpha1Record(t), v1alpha1Record(t)
	values := clusterfile.PoolValues{"till": []byte(`{"password":"hunter2"}`)}
	edited.Pool("one").Values = values
	edited.AdvanceGeneration(file, changedByCommand)
	data, err := edited.Encode()
	require.NoError(t, err)
	require.Contains(t, string(data[stateSecretKey]), "yurtadm.io/v1alpha5", "an earlier yurtadm must not drop them")
	stored, err := DecodeRecord(data)
	require.NoError(t, err)

	require.Equal(t, "add the values field of pool one", file.Diff(stored)[0].String())
	require.Equal(t, []SpecItem{"the values field of pool one"}, file.KeepLaterEdits(stored, neverExported))
	require.Equal(t, values, file.Pool("one").Values)
}
