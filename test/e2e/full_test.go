//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestFull runs the cases of make test-full, each in its own lab. docs/tests.md describes each case.
func TestFull(t *testing.T) {
	t.Run("rollouts", testRollouts)
	t.Run("pool-waves", testPoolWaves)
	t.Run("rollout-policy", testRolloutPolicy)
	t.Run("pool-applications", testPoolApplications)
	t.Run("pool-run", testPoolRun)
	t.Run("three-boxes", testThreeBoxes)
	t.Run("team", testTeam)
	t.Run("remote", testRemote)
	t.Run("edge", testEdge)
	t.Run("site", testSite)
	t.Run("downloads", testDownloads)
	t.Run("metrics", testMetrics)
	t.Run("lifecycle", testLifecycle)
	t.Run("reset", testReset)
	t.Run("upgrade-restore", testUpgradeAndRestore)
	t.Run("from-release", testFromRelease)
	t.Run("identity", testIdentity)
	t.Run("reporting", testReporting)
	t.Run("defaults", testDefaults)
	t.Run("maintenance", testMaintenance)
	t.Run("field", testField)
	t.Run("own-image", testOwnImage)
	t.Run("awkward-hosts", testAwkwardHosts)
	t.Run("guarded-hosts", testGuardedHosts)
	for _, kind := range []fault{killFault, linkFault, powerFault} {
		t.Run("faults-"+string(kind), testFaults(kind))
	}
	t.Run("installed", testInstalled)
	t.Run("conformance", testConformance)
	t.Run("edge-v1.36", func(t *testing.T) { testStandardImage(t, "edge-v1.36.tar", "v1.36.8") })
	t.Run("edge-v1.37", func(t *testing.T) { testStandardImage(t, "edge-v1.37.tar", "v1.37.3") })
}

// writeSimpleClusterfile writes a Clusterfile with the control plane cp1. Each of pools is "POOL HOST...".
func (s *testSetup) writeSimpleClusterfile(t *testing.T, image string, pools ...string) string {
	text := fmt.Appendf(nil, `apiVersion: yurtadm.io/v1alpha1
kind: Cluster
metadata: {name: shops}
spec:
  image: %s
  ssh: {pk: %s, knownHosts: %s}
  hosts:
  - {ips: [%s], roles: [master]}
`, image, s.lab.Key(), s.lab.KnownHosts(), s.addresses("cp1"))
	for _, pool := range pools {
		words := strings.Fields(pool)
		text = fmt.Appendf(text, "  - {ips: [%s], roles: [node], pool: %s}\n", s.addresses(words[1:]...), words[0])
	}
	return s.writeFile(t, "Clusterfile", string(text))
}

func testStandardImage(t *testing.T, image, kubernetesVersion string) {
	s := newTestSetup(t, "cp1", "edge1", "edge3")
	s.yurtadm(t, "init", "--schedulable", "-f", s.writeSimpleClusterfile(t, repoPath(t, "dist", image), "one edge1 edge3"))
	s.connect(t)
	s.requireSchedulable(t, "cp1", true)
	versions := strings.Fields(s.kubectl(t, "get", "nodes", "-o", "jsonpath={..kubeletVersion}"))
	require.Equal(t, slices.Repeat([]string{kubernetesVersion}, 3), versions)
	require.Contains(t, s.kubectl(t, "get", "--raw", "/version"), kubernetesVersion)
	s.podsReachEachOther(t)
	require.NotContains(t, s.runOn(t, "cp1", "kubeadm certs check-expiration"), "MISSING")
}
