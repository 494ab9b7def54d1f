package yurtadm

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
)

func TestPoolsThatShareASubsetShareItsNote(t *testing.T) {
	shared := apps.SubsetStatus{Name: "default", Phase: apps.PhaseFailed, Message: "1 node failed", FailedNodes: []apps.NodeProblem{{Name: "edge1", Reason: "crash loop"}}}
	const showPool = true
	var out strings.Builder
	// Current means that the controller has observed the latest spec.
	require.NoError(t, printRollouts(&out, []pools.RolloutStatus{
		{Pool: "north", Daemon: "cni", Current: true, Subset: shared}, {Pool: "south", Daemon: "cni", Current: true, Subset: shared},
	}, showPool))
	require.Regexp(t, `^POOL .*\nnorth .*\nsouth .*\n\ncni in the subset default: 1 node failed\n  edge1: crash loop\n$`, out.String())
}

func TestRolloutCommandsThatChangePoolsNeedASelection(t *testing.T) {
	for _, verb := range []string{"pause", "resume", "approve", "undo"} {
		_, err := run(t, "rollout", verb)
		require.ErrorContains(t, err, "--pool is required")
		_, err = run(t, "rollout", verb, "--pool", "north,")
		require.ErrorContains(t, err, "does not select all pools")
	}
}

func TestPoolWaveFlagsAreValidated(t *testing.T) {
	for want, flags := range map[string][]string{
		"not larger than an earlier wave": {"--pool-waves", "10%,5%"},
		"--max-failed-pools: \"-1\"":      {"--pool-waves", "1", "--max-failed-pools", "-1"},
		"--soak -1s is negative":          {"--pool-waves", "1", "--soak", "-1s"},
	} {
		for _, command := range [][]string{{"upgrade", "--pool", "north", "--unpin"}, {"apply", "-f", "Clusterfile"}} {
			_, err := run(t, append(command, flags...)...)
			require.ErrorContains(t, err, want)
		}
	}
}

func TestAPoolRolloutIsShownWithoutAnEmptyTable(t *testing.T) {
	status := apps.PoolRolloutStatus{Phase: apps.PhaseSoaking, Message: "wave 1 of 3: soaking", Desired: 500, Updated: 1, Offline: 7}
	const showPool = true
	var out strings.Builder
	poolRollout := &pools.PoolRolloutStatus{Name: "pools-1", PoolRolloutStatus: status}
	require.NoError(t, printRollouts(&out, []pools.RolloutStatus{{Current: true, PoolRollout: poolRollout}}, showPool))
	require.Equal(t, "PoolRollout pools-1: Soaking, 1 of 500 pools updated, 7 offline, 0 failed\n  wave 1 of 3: soaking\n", out.String())
}
