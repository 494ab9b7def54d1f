//go:build e2e

package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func testReset(t *testing.T) {
	hosts := []string{"cp1", "cp2", "cp3", "edge1", "token1"}
	s := clusterfileSetup{newTestSetup(t, hosts...)}
	s.saveHostState(t, hosts...)
	spec := clusterfileContent{image: repoPath(t, "dist", "edge-v1.36.tar"), controlPlanes: "cp1 cp2 cp3", nodes: []string{"edge1 pool: one"}, extraYAML: "  deletionProtection: true\n"}
	file := s.writeClusterfile(t, spec)
	s.newOperator(t).yurtadm(t, "apply", "-f", file)
	s.reconnect(t, file)
	s.joinByToken(t, file, "token1")
	s.startTraffic(t, file, "token1")

	s.newOperator(t).yurtadm(t, "reset", "--yes", "-f", file, "--hosts", s.addresses("cp3"))
	s.requireOriginalState(t, "cp3")
	s.reconnect(t, file)
	s.requireEtcd(t, "cp1", "cp2")
	s.requireNoTrafficLost(t)
	require.Empty(t, s.pods(t, client.MatchingFields{"spec.nodeName": "cp3"}))

	s.newOperator(t).yurtadm(t, "join", "-f", file, "--pool", "one", "--hosts", s.addresses("cp3"))
	s.awaitNode(t, "cp3", corev1.ConditionTrue)

	// The units "write" and "call" send the requests of startTraffic.
	s.runOn(t, trafficHost, "systemctl stop write call")
	resetAll := func(protection string, flags ...string) []string {
		spec.extraYAML = protection
		return append([]string{"reset", "--all", "-f", s.writeClusterfile(t, spec)}, flags...)
	}
	const off = "  deletionProtection: false\n"
	s.newOperator(t).requireFailure(t, resetAll("", "--yes"), "has deletion protection")
	s.newOperator(t).requireFailure(t, resetAll(off), "token1 joined by token", "add --yes")
	for _, controlPlane := range []string{"cp1", "cp2"} {
		s.runOn(t, controlPlane, "rm /etc/kubernetes/manifests/kube-apiserver.yaml; kill -9 $(pidof kube-apiserver)")
	}
	s.newOperator(t).requireFailure(t, resetAll("", "--yes"), "has deletion protection")
	require.Contains(t, s.newOperator(t).yurtadm(t, resetAll(off, "--yes")...), "Cluster shops is deleted")
	s.runOn(t, "token1", "/root/yurtadm reset --yes")
	s.kubeconfig = "" // The cluster is gone, so a failure must not try to log its state.
	s.requireOriginalState(t, hosts...)
}

func (s clusterfileSetup) joinByToken(t *testing.T, file, host string) {
	require.NoError(t, s.lab.Host(host).Put(repoPath(t, "bin", "yurtadm"), "/root/yurtadm"))
	s.runOn(t, host, "/root/"+s.newOperator(t).yurtadmOutput(t, "token", "create", "-f", file, "--pool", "far", "--print-join-command"))
}

func (s clusterfileSetup) saveHostState(t *testing.T, hosts ...string) {
	for _, host := range hosts {
		s.writeFile(t, host+".state", s.hostState(t, host))
	}
}

func (s clusterfileSetup) requireOriginalState(t *testing.T, hosts ...string) {
	for _, host := range hosts {
		before, err := os.ReadFile(s.home + "/" + host + ".state")
		require.NoError(t, err)
		require.Equal(t, string(before), s.hostState(t, host), host)
	}
}
