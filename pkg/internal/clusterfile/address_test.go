package clusterfile

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAddressListsAreExpanded(t *testing.T) {
	got, err := ParseAddresses([]string{"10.0.0.255-10.0.1.1, Edge-7 pi_1", " [FD00::0:1]", "fd00::9-fd00::a,::ffff:10.0.0.5"})
	require.NoError(t, err)
	require.Equal(t, []string{"10.0.0.255", "10.0.1.0", "10.0.1.1", "Edge-7", "pi_1", "fd00::1", "fd00::9", "fd00::a", "10.0.0.5"}, got)
}

func TestInvalidAddressErrorSuggestsFix(t *testing.T) {
	for item, want := range map[string]string{
		"": "is empty", "a,,b": "is empty", "a,": "is empty",
		"10.0.0.256": "from 0 to 255", "10.0.0": "four numbers", "010.0.0.1": "leading zeros",
		"10.0.0.1-9": "both addresses in full", "10.0.0.9-10.0.0.1": "reverse order", "10.0.0.1-fd00::1": "both be IPv4",
		"10.0.0.0/24": "write a range", "10.0.0.1:22": "includes a port", "[fd00::1]:22": "includes a port", "root@a": "includes a user name",
		"-oProxyCommand": "neither", "$(id)": "neither", "fe80::1%$(id)": "neither",
	} {
		_, err := ParseAddresses([]string{item})
		require.ErrorContains(t, err, want, item)
	}
}
