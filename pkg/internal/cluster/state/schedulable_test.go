package state

import (
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

func TestOnlyARecordWithASchedulableControlPlaneHasItsFormat(t *testing.T) {
	for want, schedulable := range map[string]bool{recordVersion: false, recordVersionWithSchedulable: true} {
		r := &Record{Spec: &clusterfile.Cluster{Hosts: []clusterfile.Host{{Address: "a", ControlPlane: true, Schedulable: schedulable}}}, HostEntries: []HostEntry{{Address: "a"}}}
		r.Image.Root.Digest = v1.Hash{Algorithm: "sha256", Hex: strings.Repeat("0", 64)}
		r.Spec.Default()
		data, err := r.Encode()
		require.NoError(t, err)
		require.Contains(t, string(data[stateSecretKey]), want)
		require.NotContains(t, string(data[specSecretKey]), "schedulable")
		decoded, err := DecodeRecord(data)
		require.NoError(t, err)
		require.Equal(t, r.Spec.Hosts, decoded.Spec.Hosts)
	}
}

func TestRemovingAPoolKeepsItsControlPlanes(t *testing.T) {
	r := &Record{
		Spec:        &clusterfile.Cluster{Hosts: []clusterfile.Host{{Address: "a", ControlPlane: true, Schedulable: true, Pool: "shop"}, {Address: "b", Pool: "shop"}}},
		HostEntries: []HostEntry{{Address: "a"}, {Address: "b"}},
	}
	r.RemovePool("shop")
	require.Equal(t, []clusterfile.Host{{Address: "a", ControlPlane: true, Schedulable: true}}, r.Spec.Hosts)
	require.Equal(t, []HostEntry{{Address: "a"}}, r.HostEntries)
}
