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
	var out strings.Builder
	require.NoError(t, printRollouts(&out, []pools.RolloutStatus{
		{Pool: "north", Daemon: "cni", Current: true, Subset: shared}, {Pool: "south", Daemon: "cni", Current: true, Subset: shared},
	}, true))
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
