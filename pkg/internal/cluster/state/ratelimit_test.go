package state

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

func TestARateLimitIsStoredAndAnOlderClusterfileDoesNotRemoveIt(t *testing.T) {
	file := &Record{Spec: &clusterfile.Cluster{Pools: []clusterfile.Pool{{Name: "shop"}}}}
	stored := &Record{Spec: toStoredSpec(&clusterfile.Cluster{Pools: []clusterfile.Pool{{Name: "shop", DownloadRateLimit: "2M"}}}).toClusterSpec()}
	require.Equal(t, []string{"change the downloadRateLimit of pool shop from none to 2M"}, lists.Map(file.Diff(stored), Difference.String))

	const noFileID, olderGeneration = "", 0 // A change without a Clusterfile's ID counts as a command's, such as join's.
	stored.AdvanceGeneration(file, noFileID)
	require.Empty(t, file.KeepLaterEdits(stored, stored.Generation))
	require.Equal(t, []SpecItem{"the downloadRateLimit of pool shop"}, file.KeepLaterEdits(stored, olderGeneration))
	require.EqualValues(t, "2M", file.Pool("shop").DownloadRateLimit)
}
