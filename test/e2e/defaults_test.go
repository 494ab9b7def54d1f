//go:build e2e

package e2e

import "testing"

// defaultSettingsSuite checks that a cluster with default settings loses no data and allows no unauthorized access.
type defaultSettingsSuite struct{ clusterfileSetup }

func testDefaults(t *testing.T) {
	d := defaultSettingsSuite{clusterfileSetup{newTestSetup(t, "cp1", "edge1", "edge2", "edge3")}}
	d.runIndependently(t, d.create,
		chapter{"a version that crashes stops at one node", d.crashStopsAtOneNode},
		chapter{"only root reaches yurthub", d.onlyRootReachesYurthub},
		chapter{"no node can impersonate the API server", d.noNodeImpersonatesAPIServer},
		chapter{"a corrupt image store is reported and repaired", d.storeIsRepaired},
		chapter{"a node rolls back a release that disconnects it", d.disconnectedNodeRollsBack},
		chapter{"a command runs once, wherever it is listed", d.commandsRunOnce},
		chapter{"an index is pulled by its own digest", d.indexIsPulledByDigest},
		chapter{"nothing is deleted without confirmation", d.deletionNeedsConfirmation},
		chapter{"upgrades keep their backups on the control plane", d.upgradesKeepTheirBackups},
		chapter{"a ConfigMap is versioned with its daemon", d.configMapIsVersioned},
		chapter{"a daemon that left the image is pruned", d.retiredDaemonIsPruned},
	)
}

func (d defaultSettingsSuite) baseClusterfile(t *testing.T) clusterfileContent {
	return clusterfileContent{image: repoPath(t, "dist", "demo-v1.tar"), controlPlanes: "cp1", nodes: []string{"edge1 pool: one", "edge2 pool: one", "edge3 pool: two"}}
}

func (d defaultSettingsSuite) create(t *testing.T) {
	d.yurtadm(t, "init", "-f", d.writeClusterfile(t, d.baseClusterfile(t)))
	d.connect(t)
	d.yurtadm(t, "image", "add", writeShellImage(t, "example.com/web:7", serveVersion))
	d.awaitHealthy(t)
}
