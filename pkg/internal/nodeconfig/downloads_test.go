package nodeconfig

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARateLimitHasOneCanonicalForm(t *testing.T) {
	for text, want := range map[string]RateLimit{"": "", "off": "", "10M": "10M", "1.5M": "1500k", "4.1M": "4100k", "2000K": "2M", "1000M": "1G", "100 k": "100k"} {
		got, err := ParseRateLimit(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
	require.EqualValues(t, 1_250_000, RateLimit("10M").BytesPerSecond())
	require.Zero(t, RateLimit("10MB").BytesPerSecond())
}

func TestAnInvalidRateLimitSaysWhatToWrite(t *testing.T) {
	for text, want := range map[string]string{"10 MB/s": "write 80M", "500kB": "write 4M", "10Mbit/s": "write 10M", "2 Mbps": "write 2M", "500000": "lacks the suffix"} {
		_, err := ParseRateLimit(text)
		require.ErrorContains(t, err, want, text)
	}
	for _, text := range []string{"0", "10", "1000000", "10m", "10Mi", "99k", "101G", "-1M", "1e3k", "fast"} {
		_, err := ParseRateLimit(text)
		require.ErrorContains(t, err, "bits per second from 100k to 100G", text)
	}
}
