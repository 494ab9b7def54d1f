package network

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLocalAddressesReplaceOnlyOlderOnesOfKnownNodes(t *testing.T) {
	dir, fromAPI, ip := t.TempDir(), nodes(1, 2, 3), netip.MustParseAddr
	require.NoError(t, WriteHostAddress(dir, ip("10.0.0.1")))
	require.NoError(t, WritePeerAddresses(dir, map[string]PeerAddress{
		"n2": {Address: ip("10.0.0.2"), Replaces: fromAPI["n2"].Address}, "n3": {ip("10.0.0.3"), ip("192.0.2.99")}, "removed": {Address: ip("10.0.0.4")},
	}))
	local, err := readLocalAddresses(dir)
	require.NoError(t, err)
	stillOnHost, goneFromHost := func(netip.Addr) bool { return true }, func(netip.Addr) bool { return false }
	require.Equal(t, Nodes{"n1": {Address: ip("10.0.0.1"), PodCIDR: fromAPI["n1"].PodCIDR}, "n2": {Address: ip("10.0.0.2"), PodCIDR: fromAPI["n2"].PodCIDR}, "n3": fromAPI["n3"]},
		local.override(fromAPI, "n1", stillOnHost))
	require.Equal(t, fromAPI["n1"], local.override(fromAPI, "n1", goneFromHost)["n1"])
	require.Equal(t, nodes(1, 2, 3), fromAPI)
}
