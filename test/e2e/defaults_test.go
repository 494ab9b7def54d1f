//go:build e2e

package e2e

import "testing"

// defaults is a cluster on which nobody has set anything, and which must neither lose nor leak.
type defaults struct{ shops }

func testDefaults(t *testing.T) {
	d := defaults{shops{newSite(t, "cp1", "edge1", "edge2", "edge3")}}
	d.runIndependently(t, d.create,
		chapter{"a version that crashes stops at one node", d.crashStopsAtOneNode},
		chapter{"only root reaches yurthub", d.onlyRootReachesYurthub},
		chapter{"no node passes for the API server", d.noNodePassesForTheAPIServer},
		chapter{"a damaged image store is named and refilled", d.storeIsRepaired},
		chapter{"a node that a release cuts off goes back", d.cutOffNodeGoesBack},
		chapter{"a command runs once, wherever it is listed", d.commandsRunOnce},
		chapter{"an index is pulled by its own digest", d.indexIsPulledByDigest},
		chapter{"nothing is lost unasked", d.nothingIsLostUnasked},
		chapter{"upgrades keep their backups on the control plane", d.upgradesKeepTheirBackups},
		chapter{"settings belong to a version", d.settingsBelongToAVersion},
	)
}

func (d defaults) layout(t *testing.T) layout {
	return layout{image: checkout(t, "dist", "demo-v1.tar"), planes: "cp1", nodes: []string{"edge1 pool: one", "edge2 pool: one", "edge3 pool: two"}}
}

func (d defaults) create(t *testing.T) {
	d.yurtadm(t, "init", "-f", d.file(t, d.layout(t)))
	d.connect(t)
	d.yurtadm(t, "image", "add", shellImage(t, "example.com/web:7", serveVersion))
	d.awaitWell(t)
}
