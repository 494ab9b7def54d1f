package state

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func newControlPlane(address, name, caCertHash string) *Host {
	return &Host{Host: clusterfile.Host{Address: address}, Observed: ObservedHost{Managed: true, ClusterName: name, CACertHash: caCertHash}}
}

func TestClusterIsIdentifiedByCA(t *testing.T) {
	shops, sameName, markets := newControlPlane("a", "shops", "1"), newControlPlane("b", "shops", "2"), newControlPlane("c", "markets", "3")
	for _, test := range []struct {
		requested     ClusterID
		controlPlanes []*Host
		want          string
	}{
		{ClusterID{"shops", ""}, []*Host{{}, markets, shops}, "1"},
		{ClusterID{"shops", "1"}, []*Host{sameName, shops}, "1"},
		{ClusterID{"shops", "1"}, []*Host{{}}, "1"},
		{ClusterID{"shops", ""}, []*Host{{}}, ""},
	} {
		found, err := IdentifyCluster(test.requested, test.controlPlanes)
		require.NoError(t, err)
		require.Equal(t, test.want, found.CACertHash)
	}
	_, err := IdentifyCluster(ClusterID{"shops", "1"}, []*Host{sameName})
	require.ErrorContains(t, err, "b belongs to cluster shops (CA 2), not to shops (CA 1)")
	_, err = IdentifyCluster(ClusterID{Name: "shops"}, []*Host{markets})
	require.ErrorContains(t, err, "c belongs to cluster markets (CA 3), not to shops.")
	_, err = IdentifyCluster(ClusterID{Name: "shops"}, []*Host{shops, sameName})
	require.ErrorContains(t, err, "b belongs to cluster shops (CA 2)")

	tokenNode := newControlPlane("d", "", "4")
	tokenNode.Observed.Config = &nodeconfig.Config{}
	_, err = IdentifyCluster(ClusterID{Name: "shops"}, []*Host{tokenNode})
	require.ErrorContains(t, err, "d belongs to cluster unnamed (CA 4), not to shops.")
}

func TestFingerprintMatchesAfterResetButNotOtherMachines(t *testing.T) {
	planned := Fingerprint{ID: "id", MachineID: "machine", CACertHash: "ca"}
	require.True(t, planned.Matches(Fingerprint{MachineID: "machine"}))
	for _, other := range []Fingerprint{
		{ID: "other", MachineID: "machine", CACertHash: "ca"},
		{ID: "id", MachineID: "other", CACertHash: "ca"},
		{MachineID: "machine", CACertHash: "other"},
	} {
		require.False(t, planned.Matches(other), other)
	}
	require.False(t, Fingerprint{MachineID: "machine", CACertHash: "ca"}.Matches(planned), "the host has been set up again")
}

func TestParseIdentity(t *testing.T) {
	const text = "apiVersion: yurtadm.io/v1alpha1\ncaCertHash: sha256:1\ncluster: shops\nid: ABC\nkind: HostIdentity\nnode: till\n"
	identity, err := ParseIdentity([]byte(text))
	require.NoError(t, err)
	require.Equal(t, NewIdentity("ABC", "till", ClusterID{"shops", "sha256:1"}), identity)
	_, err = ParseIdentity([]byte(strings.Replace(text, "v1alpha1", "v9", 1)))
	require.ErrorContains(t, err, "use a newer yurtadm")
	_, err = ParseIdentity(nil)
	require.ErrorContains(t, err, "is corrupt")
}
