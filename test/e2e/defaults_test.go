//go:build e2e

package e2e

import "testing"

// defaultSettingsSuite checks that a cluster with default settings loses no data and allows no unauthorized access.
type defaultSettingsSuite struct{ clusterfileSetup }

func testDefaults(t *testing.T) {
	d := defaultSettingsSuite{clusterfileSetup{newTestSetup(t, "cp1", "edge1", "edge2", "edge3")}}
	d.runIndependently(t, d.create,
		subtest{"a version that crashes stops at one node", d.crashStopsAtOneNode},
		subtest{"only root reaches yurthub", d.onlyRootReachesYurthub},
		subtest{"no node can impersonate the API server", d.noNodeImpersonatesAPIServer},
		subtest{"a corrupt image store is reported and repaired", d.storeIsRepaired},
		subtest{"a node rolls back a release that disconnects it", d.disconnectedNodeRollsBack},
		subtest{"a command runs once, wherever it is listed", d.commandsRunOnce},
		subtest{"an index is pulled by its own digest", d.indexIsPulledByDigest},
		subtest{"nothing is deleted without confirmation", d.deletionNeedsConfirmation},
		subtest{"upgrades keep their backups on the control plane", d.upgradesKeepTheirBackups},
		subtest{"a ConfigMap is versioned with its daemon", d.configMapIsVersioned},
		subtest{"a daemon that left the image is pruned", d.retiredDaemonIsPruned},
	)
}

func (d defaultSettingsSuite) baseClusterfile(t *testing.T) clusterfileContent {
	return clusterfileContent{image: repoPath(t, "dist", "demo-v1.tar"), controlPlanes: "cp1", nodes: []string{"edge1 pool: one", "edge2 pool: one", "edge3 pool: two"}}
}

func (d defaultSettingsSuite) create(t *testing.T) {
	d.yurtadm(t, "init", "-f", d.writeClusterfile(t, d.baseClusterfile(t)))
	d.connect(t)
	d.yurtadm(t, "image", "add", writeShellImage(t, "example.com/web:7", serveVersionScript))
	d.awaitHealthy(t)
}
