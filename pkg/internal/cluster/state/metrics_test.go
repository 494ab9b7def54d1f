package state

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

func TestMetricsIntervalIsStoredAndPlanned(t *testing.T) {
	before := &Record{Spec: &clusterfile.Cluster{Pools: []clusterfile.Pool{{Name: "shop"}}}}
	after := &Record{Spec: toStoredSpec(&clusterfile.Cluster{Pools: []clusterfile.Pool{{Name: "shop", MetricsInterval: "10m"}}}).toClusterSpec()}
	require.Equal(t, []string{"change the metricsInterval of pool shop from none to 10m"}, lists.Map(before.Diff(after), Difference.String))
}
