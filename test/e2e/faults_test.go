//go:build e2e

package e2e

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

// faultsSuite injects one kind of fault at every step of each command.
type faultsSuite struct {
	clusterfileSetup
	fault fault
}

func testFaults(kind fault) func(*testing.T) {
	return func(t *testing.T) {
		f := faultsSuite{clusterfileSetup{newTestSetup(t, "cp1", "cp2", "cp3", "cp4", "edge1", "edge2")}, kind}
		runInOrder(t,
			subtest{"init", f.init},
			subtest{"join", f.join},
			subtest{"upgrade --pool", f.upgradePool},
			subtest{"replace a control plane", f.replace},
			subtest{"upgrade Kubernetes", f.upgradeAll},
		)
	}
}

// runAndVerify runs a command with fault injection. Afterwards the cluster must be healthy and up to date.
// A step that runs on no specific host gets its fault on a random one of faultyHosts.
func (f faultsSuite) runAndVerify(t *testing.T, faultyHosts string, args ...string) {
	require.Positive(t, f.runWithFaults(t, faultAtEveryStep(f.fault), faultyHosts, args...))
	f.awaitHealthy(t)
	f.connect(t)
	require.Empty(t, f.plan(t, f.writeFile(t, "Exported", f.yurtadmOutput(t, "config", "export"))).Changes)
}

// The image demo-vN.tar has the daemon hello, which serves its version N over HTTP.
func (f faultsSuite) init(t *testing.T) {
	file := f.writeClusterfile(t, clusterfileContent{image: repoPath(t, "dist", "demo-v1.tar"), controlPlanes: "cp1 cp2 cp3", nodes: []string{"edge1 pool: one"}})
	f.runAndVerify(t, "cp1 cp2 cp3", "init", "-f", file)
	f.requireEtcd(t, "cp1", "cp2", "cp3")
	require.Equal(t, "1", f.servedVersion(t, "hello", "edge1"))
}

func (f faultsSuite) join(t *testing.T) {
	f.runAndVerify(t, "cp1 cp2 cp3", "join", "--pool", "two", "--hosts", f.addresses("edge2"))
	require.Equal(t, "1", f.servedVersion(t, "hello", "edge2"))
}

func (f faultsSuite) upgradePool(t *testing.T) {
	f.runAndVerify(t, "cp1 cp2 cp3 edge2", "upgrade", "--pool", "two", "--image", repoPath(t, "dist", "demo-v2.tar"), "--soak", "0")
	require.Equal(t, "2", f.servedVersion(t, "hello", "edge2"))
	f.requireCNIPluginVersion(t, "edge2", "1.9")
	require.Equal(t, "1", f.servedVersion(t, "hello", "edge1"))
}

func (f faultsSuite) replace(t *testing.T) {
	cp1 := f.lab.Host("cp1")
	require.NoError(t, errors.Join(cp1.Disconnect(), cp1.PowerOff()))
	file := f.writeClusterfile(t, clusterfileContent{image: repoPath(t, "dist", "demo-v1.tar"), controlPlanes: "cp2 cp3 cp4", nodes: []string{"edge1 pool: one", "edge2 pool: two"}})
	f.runAndVerify(t, "cp2 cp3", "apply", "--prune", "--yes", "-f", file)
	f.requireEtcd(t, "cp2", "cp3", "cp4")
}

func (f faultsSuite) upgradeAll(t *testing.T) {
	f.runAndVerify(t, "cp2 cp3 cp4 edge1", "upgrade", "--all", "--image", repoPath(t, "dist", "edge-v1.37.tar"), "--soak", "0")
	require.Equal(t, "v1.37.3 v1.37.3 v1.37.3 v1.37.3 v1.36.8", f.kubectl(t, "get", "nodes", "-o", "jsonpath={..kubeletVersion}"))
	f.requireEtcd(t, "cp2", "cp3", "cp4")
}
