package status

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func TestPinnedPoolWithoutSafetyFixIsReported(t *testing.T) {
	o := newHealthyCluster(t)
	// The init container of the daemon "programs" downloads a release, and lists its fixes in the termination message.
	warningsAfterDownload := func(exit int32, fixes []release.Fix) []string {
		terminated := &corev1.ContainerStateTerminated{ExitCode: exit}
		if fixes != nil {
			report, err := json.Marshal(release.FixReport{Format: release.Format, Fixes: fixes})
			require.NoError(t, err)
			terminated.Message = string(report)
		}
		o.pods[0].Status.InitContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: terminated}}}
		return describe(o.checkSafetyFixes(), Warning)
	}
	require.Empty(t, warningsAfterDownload(0, append(release.Fixes(), "of-a-later-release")))
	require.Empty(t, warningsAfterDownload(1, nil), "a rejected release is not the one that runs")
	require.Contains(t, warningsAfterDownload(0, nil)[0], "yurtadm upgrade --all")

	o.record.SetPinnedVersions(state.PinnedVersions{Name: "one", Image: &state.ImageRef{Name: "old"}})
	require.Equal(t, []string{"node edge1 (pool one): running programs without the safety fixes root-only-ports, because pool one is pinned; " +
		"run yurtadm upgrade --pool one with an image from this yurtadm version"}, warningsAfterDownload(0, release.Fixes()[1:]))
	require.Contains(t, o.findings(), o.checkSafetyFixes()[0])
}

func TestVXLANFixIsCheckedOnPodNetworkPod(t *testing.T) {
	text, err := os.ReadFile("../../../../cluster-images/edge-v1.36/daemons/pod-network.yaml")
	require.NoError(t, err)
	d := daemons.Daemon{UnitedDaemonSet: &apps.UnitedDaemonSet{}}
	require.NoError(t, yaml.Unmarshal(text, d.UnitedDaemonSet))
	o := newHealthyCluster(t)
	o.daemons, o.pods = append(o.daemons, d), append(o.pods, corev1.Pod{ObjectMeta: d.Spec.Template.ObjectMeta, Spec: d.Spec.Template.Spec})
	programs, network := &o.pods[0], &o.pods[1]
	network.Namespace, network.Spec.NodeName = d.Namespace, "edge1"
	network.Labels[apps.DaemonLabel], network.Labels[apps.RevisionLabel] = d.ID(), "r1"
	download := &corev1.ContainerStateTerminated{}
	programs.Status.InitContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: download}}}
	require.NotContains(t, o.checkSafetyFixes()[0].Cause, release.FixVXLANOnlyFromPeers, "old programs, and this release's pod network")

	network.Annotations = nil // The pod lists its fixes in an annotation.
	require.Len(t, o.checkSafetyFixes(), 1)
	report, err := json.Marshal(release.FixReport{Fixes: release.Fixes()})
	require.NoError(t, err)
	download.Message = string(report)
	require.Equal(t, "running programs without the safety fixes vxlan-peers", o.checkSafetyFixes()[0].Cause)

	network.Spec.Containers[0].Command = []string{"flanneld"}
	require.Empty(t, o.checkSafetyFixes())
}
