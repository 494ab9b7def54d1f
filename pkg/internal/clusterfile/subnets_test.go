package clusterfile

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHostsMustFitTheSubnets(t *testing.T) {
	for nodes, want := range map[string]string{
		"10.0.0.21":           "",
		"10.0.0.21-10.0.0.22": "there are 3 hosts, but the pod subnet 10.208.0.0/23 has capacity for 2",
		"10.208.1.7":          "Clusterfile:8: the host 10.208.1.7 is in the pod subnet 10.208.0.0/23",
		"10.96.0.7":           "Clusterfile:8: the host 10.96.0.7 is in the service subnet 10.96.0.0/16",
	} {
		c := parse(t, `apiVersion: yurtadm.io/v1alpha1
kind: Cluster
metadata: {name: shops}
spec:
  networking: {podSubnet: 10.208.0.0/23, serviceSubnet: 10.96.0.0/16}
  hosts:
  - {ips: [cp1], roles: [master]}
  - {ips: ["`+nodes+`"], pool: one}`)
		if err := c.CheckHostsFitSubnets(); want == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, want)
		}
	}
}

func TestPoolThatIsOneTypoFromAnEmptyPoolGetsAWarning(t *testing.T) {
	_, warnings, err := Parse("Clusterfile", []byte(`apiVersion: yurtadm.io/v1alpha1
kind: Cluster
metadata: {name: shops}
spec:
  pools: [{name: hangzhou}, {name: shop-1}]
  hosts:
  - {ips: [cp1], roles: [master]}
  - {ips: [a, b], pool: hangzhuo}
  - {ips: [c], pool: shop-1}
  - {ips: [d], pool: shop-2}`), "/site")
	require.NoError(t, err)
	require.Equal(t, []Warning{{
		Location: "Clusterfile:8", Message: `the pool "hangzhuo" is not listed under pools, and will be created: did you mean "hangzhou", which has no hosts?`,
	}}, warnings)
}
