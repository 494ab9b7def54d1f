package clusterfile

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/metrics"
)

func TestMetricsIntervalSurvivesAnExport(t *testing.T) {
	const noCA = ""
	for text, want := range map[string]metrics.Interval{"off": metrics.Off, `"off"`: metrics.Off, "15s": "15s", "1m30s": "90s", "1h": "60m", "null": ""} {
		c, err := parseWithCAFile(t, "  pools: [{name: shop, metricsInterval: "+text+"}]", noCA)
		require.NoError(t, err)
		file, err := Marshal(c)
		require.NoError(t, err)
		exported, _, err := Parse("Exported", file, "/nowhere")
		require.NoError(t, err)
		require.Equal(t, want, exported.Pools[0].MetricsInterval)
	}
}

func TestInvalidMetricsIntervalNamesTheLine(t *testing.T) {
	const noCA = ""
	for _, text := range []string{"0", "60", "14s", "61m", "-1m", "false", "never"} {
		_, err := parseWithCAFile(t, "  pools:\n  - name: shop\n    metricsInterval: "+text, noCA)
		require.ErrorContains(t, err, "Clusterfile:6: ", text)
		require.ErrorContains(t, err, "from 15s to 1h")
	}
}
