package network

import (
	"net/netip"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestYurtadmReadsPodCIDRFromStateFile(t *testing.T) {
	require.Equal(t, nodeconfig.NetworkStateFile, statePath(nodeconfig.PodNetworkStateDir))
	dir, want := t.TempDir(), netip.MustParsePrefix("10.208.3.0/24")
	require.NoError(t, WriteState(dir, State{PodCIDR: want, MTU: 1450}))
	data, err := os.ReadFile(statePath(dir))
	require.NoError(t, err)
	got, err := nodeconfig.ParsePodCIDR(data)
	require.NoError(t, err)
	require.Equal(t, want, got)

	for _, bad := range []string{"", "{}", `{"podCIDR": "10.208.3.0"}`} {
		_, err := nodeconfig.ParsePodCIDR([]byte(bad))
		require.ErrorContains(t, err, nodeconfig.NetworkStateFile)
	}
}
