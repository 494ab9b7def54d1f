package state

import (
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

func TestOnlyARecordWithARolloutPolicyHasTheNewFormat(t *testing.T) {
	for want, edits := range map[string][]func(*clusterfile.Cluster){
		recordVersion: {func(*clusterfile.Cluster) {}},
		recordVersionWithRolloutPolicy: {
			func(c *clusterfile.Cluster) {
				c.Rollout.Waves = []intstr.IntOrString{intstr.FromInt32(1), intstr.FromString("50%")}
			},
			func(c *clusterfile.Cluster) { c.PoolWaves.RollBack = new(false) },
			func(c *clusterfile.Cluster) { c.Pools[0].Rollout.OnFailure = apps.FailurePause },
		},
	} {
		for _, edit := range edits {
			r := &Record{
				Spec:        &clusterfile.Cluster{Hosts: []clusterfile.Host{{Address: "a", ControlPlane: true}}, Pools: []clusterfile.Pool{{Name: "shop"}}},
				HostEntries: []HostEntry{{Address: "a"}},
			}
			r.Image.Root.Digest = v1.Hash{Algorithm: "sha256", Hex: strings.Repeat("0", 64)}
			r.Spec.Default()
			edit(r.Spec)
			data, err := r.Encode()
			require.NoError(t, err)
			require.Contains(t, string(data[stateSecretKey]), want)
			require.NotContains(t, string(data[specSecretKey]), "rollout")
			decoded, err := DecodeRecord(data)
			require.NoError(t, err)
			require.Equal(t, r.Spec.Rollout, decoded.Spec.Rollout)
			require.Equal(t, r.Spec.PoolWaves, decoded.Spec.PoolWaves)
			require.Equal(t, r.Spec.Pools, decoded.Spec.Pools)
		}
	}
}
