//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// testRolloutPolicy runs a fleet from its Clusterfile alone.
func testRolloutPolicy(t *testing.T) {
	s := clusterfileSetup{newTestSetup(t, "cp1", "edge1", "edge2")}
	// demo-vN.tar has the example daemon "hello", which answers HTTP requests with its version, N.
	v2 := repoPath(t, "dist", "demo-v2.tar")
	file := clusterfileContent{
		image: repoPath(t, "dist", "demo-v1.tar"), controlPlanes: "cp1", nodes: []string{"edge1 pool: one", "edge2 pool: two"},
		extraYAML: "  rollout: {soak: 0s, poolWaves: [1]}\n  pools:\n  - {name: one, rollout: {onFailure: Rollback}}\n  - {name: two}\n",
	}
	runInOrder(t,
		subtest{"init sets the policy", func(t *testing.T) {
			path := s.writeClusterfile(t, file)
			s.yurtadm(t, "init", "-f", path)
			s.connect(t)
			// "uds" is the short name of UnitedDaemonSet.
			require.Contains(t, s.kubectl(t, "-n", "kube-system", "get", "uds", "cni", "-o", "jsonpath={.spec.subsets}"), `"onFailure":"Rollback"`)
			require.Zero(t, s.plan(t, path).exitStatus)
		}},
		subtest{"the file wins over commands", func(t *testing.T) {
			path := s.writeClusterfile(t, file)
			s.yurtadm(t, "upgrade", "--pool", "one", "--image", v2)
			s.yurtadm(t, "upgrade", "--pool", "two", "--daemon", "hello", "--image", v2)
			require.Contains(t, s.yurtadm(t, "apply", "-f", path), "--force-conflicts")
			require.Equal(t, []string{"2", "2"}, s.servedVersions(t, "hello", "edge1", "edge2"))
			s.yurtadm(t, "apply", "-f", path, "--force-conflicts")
			require.Equal(t, []string{"1", "1"}, s.servedVersions(t, "hello", "edge1", "edge2"))
			require.NotContains(t, s.yurtadm(t, "apply", "-f", path, "--dry-run", "--exit-code"), "--force-conflicts")
		}},
		subtest{"a new image spreads after apply has ended", func(t *testing.T) {
			s.yurtadm(t, "rollout", "pause", "--pool", "one", "--daemon", "hello")
			file.image = v2
			path := s.writeClusterfile(t, file)
			require.Contains(t, s.yurtadm(t, "apply", "-f", path, "--no-wait"), "unfinished rollout")
			require.Contains(t, s.yurtadm(t, "apply", "-f", path, "--no-wait"), "is in progress, and continues")
			require.Equal(t, []string{"1", "1"}, s.servedVersions(t, "hello", "edge1", "edge2"))
			s.yurtadm(t, "rollout", "resume", "--pool", "one", "--daemon", "hello")
			s.yurtadm(t, "rollout", "status", "--wait")
			require.Equal(t, []string{"2", "2"}, s.servedVersions(t, "hello", "edge1", "edge2"))
			require.Zero(t, s.plan(t, path).exitStatus)
		}},
	)
}
