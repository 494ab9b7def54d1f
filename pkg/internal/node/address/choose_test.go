package address

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestALeaseThatWasBesideAStaticAddressDoesNotReplaceIt(t *testing.T) {
	static := Assigned{Prefix: netip.MustParsePrefix("192.168.7.11/24"), Interface: "eth0", Up: true}
	lease := Assigned{Prefix: netip.MustParsePrefix("192.168.7.90/24"), Interface: "eth0", Up: true, Leased: true}
	// locationOf takes the node's address and all of the host's, from before the node's address was lost.
	require.Zero(t, locationOf(static, []Assigned{static, lease}).chooseReplacement(static.Prefix.Addr(), []Assigned{lease}))
	require.Equal(t, lease.Prefix.Addr(), locationOf(static, []Assigned{static}).chooseReplacement(static.Prefix.Addr(), []Assigned{lease}))
}
