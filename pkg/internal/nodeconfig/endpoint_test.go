package nodeconfig

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestStorePortIsOffsetFromTheAPIPort(t *testing.T) {
	for text, want := range map[string]string{"192.0.2.1": "192.0.2.1:7447", "API.example:16443": "api.example:17447", "[2001:db8::1]": "[2001:db8::1]:7447"} {
		endpoint, err := ParseEndpoint(text)
		require.NoError(t, err)
		require.Equal(t, want, endpoint.ImageStoreEndpoint().String())
	}
	for _, text := range []string{"", ":6443", "a:0", "a:65000", "https://a:6443", "a b"} {
		_, err := ParseEndpoint(text)
		require.Error(t, err, text)
	}
}
