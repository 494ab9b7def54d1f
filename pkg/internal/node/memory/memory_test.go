package memory

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/systemd"
)

func TestOnlyYurtadmsOwnUnitsGetADropInAndOnlyOnce(t *testing.T) {
	root := t.TempDir()
	configure := func(edge, yurtadmInstalledContainerd bool) bool {
		changed, err := Configure(root, edge, yurtadmInstalledContainerd)
		require.NoError(t, err)
		return changed
	}
	require.True(t, configure(false, false))
	require.FileExists(t, root+DropInFile(systemd.Kubelet))
	require.NoFileExists(t, root+DropInFile(systemd.Containerd))
	require.NoFileExists(t, root+DropInFile(systemd.Yurthub))

	require.True(t, configure(true, true))
	require.FileExists(t, root+DropInFile(systemd.Containerd))
	require.FileExists(t, root+DropInFile(systemd.Yurthub))
	require.False(t, configure(true, true))
}
