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
	s := shops{newSite(t, hosts...)}
	s.noteState(t, hosts...)
	shape := layout{image: checkout(t, "dist", "edge-v1.36.tar"), planes: "cp1 cp2 cp3", nodes: []string{"edge1 pool: one"}, more: "  deletionProtection: true\n"}
	file := s.file(t, shape)
	s.stranger(t).yurtadm(t, "apply", "-f", file)
	s.reconnect(t, file)
	s.joinByToken(t, file, "token1")
	s.startTraffic(t, file, "token1")

	s.stranger(t).yurtadm(t, "reset", "--yes", "-f", file, "--hosts", s.addresses("cp3"))
	s.requireAsBefore(t, "cp3")
	s.reconnect(t, file)
	s.requireEtcd(t, "cp1", "cp2")
	s.requireTraffic(t)
	require.Empty(t, s.pods(t, client.MatchingFields{"spec.nodeName": "cp3"}))

	s.stranger(t).yurtadm(t, "join", "-f", file, "--pool", "one", "--hosts", s.addresses("cp3"))
	s.awaitNode(t, "cp3", corev1.ConditionTrue)

	s.on(t, trafficHost, "systemctl stop write call")
	resetAll := func(protection string, flags ...string) []string {
		shape.more = protection
		return append([]string{"reset", "--all", "-f", s.file(t, shape)}, flags...)
	}
	const off = "  deletionProtection: false\n"
	s.stranger(t).refused(t, resetAll("", "--yes"), "has deletion protection")
	s.stranger(t).refused(t, resetAll(off), "token1 joined by token", "add --yes")
	for _, plane := range []string{"cp1", "cp2"} {
		s.on(t, plane, "rm /etc/kubernetes/manifests/kube-apiserver.yaml; kill -9 $(pidof kube-apiserver)")
	}
	s.stranger(t).refused(t, resetAll("", "--yes"), "has deletion protection")
	require.Contains(t, s.stranger(t).yurtadm(t, resetAll(off, "--yes")...), "Cluster shops is deleted")
	s.on(t, "token1", "/root/yurtadm reset --yes")
	s.kubeconfig = ""
	s.requireAsBefore(t, hosts...)
}

func (s shops) joinByToken(t *testing.T, file, host string) {
	require.NoError(t, s.lab.Host(host).Put(checkout(t, "bin", "yurtadm"), "/root/yurtadm"))
	s.on(t, host, "/root/"+s.stranger(t).read(t, "token", "create", "-f", file, "--pool", "far", "--print-join-command"))
}

func (s shops) noteState(t *testing.T, hosts ...string) {
	for _, host := range hosts {
		s.write(t, host+".state", s.hostState(t, host))
	}
}

func (s shops) requireAsBefore(t *testing.T, hosts ...string) {
	for _, host := range hosts {
		before, err := os.ReadFile(s.home + "/" + host + ".state")
		require.NoError(t, err)
		require.Equal(t, string(before), s.hostState(t, host), host)
	}
}
