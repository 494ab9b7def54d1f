package address

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestALeaseThatWasBesideAStaticAddressDoesNotReplaceIt(t *testing.T) {
	static := AssignedAddress{Prefix: netip.MustParsePrefix("192.168.7.11/24"), Interface: "eth0", Up: true}
	lease := AssignedAddress{Prefix: netip.MustParsePrefix("192.168.7.90/24"), Interface: "eth0", Up: true, Leased: true}
	// locationOf takes the node's address and all of the host's, from before the node's address was lost.
	require.Zero(t, locationOf(static, []AssignedAddress{static, lease}).chooseReplacement(static.Prefix.Addr(), []AssignedAddress{lease}))
	require.Equal(t, lease.Prefix.Addr(), locationOf(static, []AssignedAddress{static}).chooseReplacement(static.Prefix.Addr(), []AssignedAddress{lease}))
}
