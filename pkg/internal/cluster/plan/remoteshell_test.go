package plan

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

func TestAClusterfileWithoutRemoteShellKeepsThatSetting(t *testing.T) {
	const seed, controlPlanes, nodes, withHostIDs = 1, 1, 1, true
	f := newFleet(seed, controlPlanes, nodes, withHostIDs)
	apply := func(allowed *bool) *bool {
		file := f.export()
		file.Pools = append(lists.Filter(file.Pools, func(p clusterfile.Pool) bool { return p.Name != "bank" }), clusterfile.Pool{Name: "bank", RemoteShell: allowed})
		_, err := f.applyAs("alice", file)
		require.NoError(t, err)
		return f.record.Pool("bank").RemoteShell
	}
	require.Nil(t, apply(nil))
	require.Equal(t, new(false), apply(new(false)))
	require.Equal(t, new(false), apply(nil))
	require.Equal(t, new(true), apply(new(true)))
}
