package status

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func TestAPinnedPoolThatLacksAFixIsNamed(t *testing.T) {
	o := healthy(t)
	stage := func(exit int32, fixes []release.Fix) []string {
		ended := &corev1.ContainerStateTerminated{ExitCode: exit}
		if fixes != nil {
			report, err := json.Marshal(release.Report{Format: release.Format, Fixes: fixes})
			require.NoError(t, err)
			ended.Message = string(report)
		}
		o.pods[0].Status.InitContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: ended}}}
		return describe(o.checkFixes(), Warning)
	}
	require.Empty(t, stage(0, append(release.Fixes(), "of-a-later-release")))
	require.Empty(t, stage(1, nil), "a refused release is not the one that runs")
	require.Contains(t, stage(0, nil)[0], "yurtadm upgrade --all")

	o.record.SetPins(state.Pins{Name: "one", Image: &state.ImageRef{Name: "old"}})
	require.Equal(t, []string{"node edge1 (pool one): running programs that lack the safety fixes root-only-ports, as pool one is pinned; " +
		"run yurtadm upgrade --pool one with an image of this release"}, stage(0, release.Fixes()[1:]))
	require.Contains(t, o.findings(), o.checkFixes()[0])
}
