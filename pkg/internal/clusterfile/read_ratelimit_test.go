package clusterfile

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestADownloadRateLimitInBytesIsRejectedWithItsValueInBits(t *testing.T) {
	const noCA = ""
	c, err := parseWithCAFile(t, "  pools: [{name: shop, downloadRateLimit: 1.5M}]", noCA)
	require.NoError(t, err)
	require.EqualValues(t, "1500k", c.Pools[0].DownloadRateLimit)
	_, err = parseWithCAFile(t, "  pools: [{name: shop, downloadRateLimit: 10 MB/s}]", noCA)
	require.ErrorContains(t, err, `downloadRateLimit "10 MB/s" is in bytes, but the limit is in bits per second: for that rate, write 80M`)
}
