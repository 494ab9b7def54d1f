package state

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/feature"
)

func TestFeatureSettingsAreStoredInAFormatThatEarlierVersionsReject(t *testing.T) {
	const firstFormatWithFeatures = "v1alpha7"
	for _, spec := range []*clusterfile.Cluster{{Disable: []feature.Name{feature.Failover}}, {LocalStoragePath: "/mnt/data"}} {
		data, err := (&Record{Spec: spec}).Encode()
		require.NoError(t, err)
		require.Contains(t, string(data[stateSecretKey]), firstFormatWithFeatures)
		read := toStoredSpec(spec).toClusterSpec()
		require.Equal(t, spec.Disable, read.Disable)
		require.Equal(t, spec.LocalStoragePath, read.LocalStoragePath)
	}
}
