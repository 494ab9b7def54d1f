//go:build e2e

package e2e

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

// faulty is one cluster whose every change is interrupted at every step, by one kind of fault.
type faulty struct {
	shops
	fault fault
}

func testFaults(kind fault) func(*testing.T) {
	return func(t *testing.T) {
		f := faulty{shops{newSite(t, "cp1", "cp2", "cp3", "cp4", "edge1", "edge2")}, kind}
		tell(t,
			chapter{"init", f.init},
			chapter{"join", f.join},
			chapter{"upgrade --pool", f.upgradePool},
			chapter{"replace a control plane", f.replace},
			chapter{"upgrade Kubernetes", f.upgradeAll},
		)
	}
}

// survive runs a chain, which must end in a cluster that is well and has nothing left to do.
func (f faulty) survive(t *testing.T, hosts string, args ...string) {
	require.Positive(t, f.interrupt(t, always(f.fault), hosts, args...))
	f.awaitWell(t)
	f.connect(t)
	require.Empty(t, f.plan(t, f.write(t, "Exported", f.read(t, "config", "export"))).Changes)
}

func (f faulty) init(t *testing.T) {
	file := f.file(t, layout{image: checkout(t, "dist", "demo-v1.tar"), planes: "cp1 cp2 cp3", nodes: []string{"edge1 pool: one"}})
	f.survive(t, "cp1 cp2 cp3", "init", "-f", file)
	f.requireEtcd(t, "cp1", "cp2", "cp3")
	require.Equal(t, "1", f.answer(t, "hello", "edge1"))
}

func (f faulty) join(t *testing.T) {
	f.survive(t, "cp1 cp2 cp3", "join", "--pool", "two", "--hosts", f.addresses("edge2"))
	require.Equal(t, "1", f.answer(t, "hello", "edge2"))
}

func (f faulty) upgradePool(t *testing.T) {
	f.survive(t, "cp1 cp2 cp3 edge2", "upgrade", "--pool", "two", "--image", checkout(t, "dist", "demo-v2.tar"), "--soak", "0")
	require.Equal(t, "2", f.answer(t, "hello", "edge2"))
	f.requireCNI(t, "edge2", "1.9")
	require.Equal(t, "1", f.answer(t, "hello", "edge1"))
}

func (f faulty) replace(t *testing.T) {
	cp1 := f.lab.Host("cp1")
	require.NoError(t, errors.Join(cp1.Disconnect(), cp1.PowerOff()))
	file := f.file(t, layout{image: checkout(t, "dist", "demo-v1.tar"), planes: "cp2 cp3 cp4", nodes: []string{"edge1 pool: one", "edge2 pool: two"}})
	f.survive(t, "cp2 cp3", "apply", "--prune", "--yes", "-f", file)
	f.requireEtcd(t, "cp2", "cp3", "cp4")
}

func (f faulty) upgradeAll(t *testing.T) {
	f.survive(t, "cp2 cp3 cp4 edge1", "upgrade", "--all", "--image", checkout(t, "dist", "edge-v1.37.tar"), "--soak", "0")
	require.Equal(t, "v1.37.3 v1.37.3 v1.37.3 v1.37.3 v1.36.8", f.kubectl(t, "get", "nodes", "-o", "jsonpath={..kubeletVersion}"))
	f.requireEtcd(t, "cp2", "cp3", "cp4")
}
