package clusterfile

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEndpointPoolsAndGenerationRoundTrip(t *testing.T) {
	c := parse(t, minimal+`  controlPlaneEndpoint: api.example.com:16443
  pools: [{name: a, type: Cloud, site: hq}, {name: b, type: EDGE}]
metadata: {generation: 7}
`)
	require.Equal(t, "api.example.com:16443", c.ControlPlaneEndpoint)
	require.EqualValues(t, 7, c.Generation)
	require.Equal(t, "hq", c.Pools[0].Site)
	require.True(t, c.Pools[0].Cloud)
	require.False(t, c.Pools[1].Cloud)
	requireRoundTrip(t, c)
}

func TestKubeadmEndpointMovesToCluster(t *testing.T) {
	c := parse(t, minimal+"---\nkind: ClusterConfiguration\ncontrolPlaneEndpoint: lb.example.com\n")
	require.Equal(t, "lb.example.com", c.ControlPlaneEndpoint)
	require.Empty(t, c.Kubeadm.ControlPlaneEndpoint)
	requireRoundTrip(t, c)
}

func TestInvalidEndpointPoolOrGenerationIsReported(t *testing.T) {
	for text, want := range map[string]string{
		"  controlPlaneEndpoint: https://lb\n":                                                  `endpoint "https://lb" is not an address`,
		"  controlPlaneEndpoint: a\n---\nkind: ClusterConfiguration\ncontrolPlaneEndpoint: b\n": `endpoint is "b" here but "a"`,
		"  pools: [{name: a, type: clod}]\n":                                                    `did you mean "cloud"`,
		"  pools: [{name: a, site: Main St}]\n":                                                 `"Main St" is not a valid site name`,
		"metadata: {generation: -1}\n":                                                          "generation is negative",
	} {
		c, _, err := Parse("f", []byte(minimal+text), "/site")
		if err == nil {
			c.Default()
			err = c.Validate()
		}
		require.ErrorContains(t, err, want)
	}
}

// Parse resolves a relative path against its last argument, the Clusterfile's directory.
func TestSSHConfigRoundTrips(t *testing.T) {
	for typed, want := range map[string]string{"ssh/config": "/site/ssh/config", NoSSHConfig: NoSSHConfig} {
		c, _, err := Parse("Clusterfile", []byte(minimal+"  ssh: {config: "+typed+"}\n"), "/site")
		require.NoError(t, err)
		stored, err := Marshal(c)
		require.NoError(t, err)
		c, _, err = Parse("Clusterfile", stored, "/elsewhere")
		require.NoError(t, err)
		require.Equal(t, want, c.SSH.Config)
	}
}

func TestCACertHashIsWrittenOnlyWhenSet(t *testing.T) {
	hash := "sha256:" + strings.Repeat("0a", 32)
	c := parse(t, minimal+"metadata: {caCertHash: "+strings.ToUpper(hash)+"}\n")
	require.Equal(t, hash, c.CACertHash)
	requireRoundTrip(t, c)

	c.CACertHash = ""
	stored, err := Marshal(c)
	require.NoError(t, err)
	require.NotContains(t, string(stored), "caCertHash")
}

func TestMalformedCACertHashIsRejected(t *testing.T) {
	digits := strings.Repeat("0a", 32)
	for _, hash := range []string{digits, "sha512:" + digits, "sha256:" + digits[1:], "sha256:" + digits + "0", "sha256:0g" + digits[2:]} {
		_, _, err := Parse("f", []byte("metadata:\n  caCertHash: "+hash+"\n"+minimal), "/site")
		require.ErrorContains(t, err, `f:2: metadata.caCertHash "`+hash+`" is not "sha256:" and 64 hex digits`)

		c := parse(t, minimal)
		c.CACertHash = hash
		require.ErrorContains(t, c.Validate(), "metadata.caCertHash")
	}
}
