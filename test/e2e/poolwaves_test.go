//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/test/lab"
)

// testPoolWaves has more pools than a daemon can have subsets. Only shop-0, shop-1 and, later, shop-2 have a node.
func testPoolWaves(t *testing.T) {
	s := clusterfileSetup{newTestSetup(t, "cp1", "edge1", "edge2")}
	file := clusterfileContent{
		image: repoPath(t, "dist", "demo-v1.tar"), controlPlanes: "cp1", nodes: []string{"edge1 pool: shop-0", "edge2 pool: shop-1"},
		extraYAML: "  pools:\n  - {name: shop-2, site: market, labels: {kind: shop}}\n",
	}
	for i := range apps.MaxSubsets + 20 {
		if i != 2 {
			file.extraYAML += fmt.Sprintf("  - {name: shop-%d, labels: {kind: shop}}\n", i)
		}
	}
	const shops = "--pool-selector=kind=shop"
	runInOrder(t,
		subtest{"init", func(t *testing.T) {
			s.yurtadm(t, "init", "-f", s.writeClusterfile(t, file))
			s.connect(t)
		}},
		subtest{"kubelet settings reach the pools in waves", func(t *testing.T) {
			file.extraYAML += "---\nkind: KubeletConfiguration\nmaxPods: 77\n"
			out := s.yurtadm(t, "apply", "-f", s.writeClusterfile(t, file), "--yes", "--pool-waves", "1")
			require.Contains(t, out, "The rollout has updated 2 of 2 pools.")
			require.Contains(t, out, "Cluster shops is up to date.")
			s.kubectl(t, "wait", "node/edge1", "node/edge2", "--for=jsonpath={.status.capacity.pods}=77", "--timeout=1m")
			var programs apps.UnitedDaemonSet
			require.NoError(t, s.api.Get(t.Context(), client.ObjectKey{Namespace: "kube-system", Name: "programs"}, &programs))
			require.Len(t, programs.Spec.Subsets, 1)
		}},
		subtest{"status summarizes the pools", func(t *testing.T) {
			out := s.yurtadmOutput(t, "status")
			require.Less(t, strings.Count(out, "\n"), 50, out)
			require.Contains(t, out, fmt.Sprintf("\n%d pools: ", apps.MaxSubsets+20))
			out = s.yurtadmOutput(t, "status", "--pool", "shop-1")
			require.Contains(t, out, "edge2")
			require.Contains(t, out, fmt.Sprintf("Not shown: %d other pools", apps.MaxSubsets+19))
		}},
		subtest{"a node that joins before its wave gets the old version", func(t *testing.T) {
			require.NoError(t, s.lab.Host("edge2").Disconnect())
			s.yurtadm(t, "rollout", "pause", "--pool", "shop-0", "--daemon", "hello")
			s.yurtadm(t, "upgrade", shops, "--image", repoPath(t, "dist", "demo-v2.tar"), "--pool-waves", "1", "--soak", "0", "--no-wait")
			controlPlanes := []string{"cp1"}
			nat := s.addNATSite(t, lab.SiteOptions{Name: "market"}, controlPlanes, "edge3")
			t.Log(s.runOn(t, "edge3", nat.joinCommand(s.createToken(t, "--pool", "shop-2"))))
			require.Equal(t, []string{"1", "1"}, s.servedVersions(t, "hello", "edge1", "edge3"))
			require.Contains(t, s.yurtadm(t, "rollout", "status"), "wave 1 of 2: waiting for 1 pool to finish, such as shop-0")
		}},
		subtest{"an offline pool is skipped and catches up", func(t *testing.T) {
			s.awaitNode(t, "edge2", corev1.ConditionUnknown)
			s.yurtadm(t, "rollout", "resume", "--pool", "shop-0")
			require.Contains(t, s.yurtadm(t, "rollout", "status", "--wait"), "1 pool will be updated once back online, such as shop-1")
			require.Equal(t, []string{"2", "2"}, s.servedVersions(t, "hello", "edge1", "edge3"))
			require.NoError(t, s.lab.Host("edge2").Reconnect())
			s.kubectl(t, "wait", "poolrollouts", "--all", "--for=jsonpath={.status.phase}=Done", "--timeout=3m")
			require.Equal(t, "2", s.servedVersion(t, "hello", "edge2"))
		}},
		subtest{"undo restores every pool", func(t *testing.T) {
			s.yurtadm(t, "rollout", "undo", shops)
			require.Equal(t, []string{"1", "1", "1"}, s.servedVersions(t, "hello", "edge1", "edge2", "edge3"))
			require.NotContains(t, s.yurtadm(t, "pool", "list"), "demo-v2")
			s.awaitHealthy(t)
		}},
	)
}
