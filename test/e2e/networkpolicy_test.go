//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// networkPolicyIsolatesAPod uses the pods client on edge1 and server on edge3, which answers with its version, 7.
func (s *testSetup) networkPolicyIsolatesAPod(t *testing.T) {
	server := s.awaitPods(t, 1, withAppName("server"))[0]
	awaitAnswer := func(address, want string) {
		t.Helper()
		eventually(t, s.timeout(20*time.Second), func() error {
			if got := s.kubectl(t, "exec", "client", "--", "sh", "-c", `busybox timeout 2 wget -qO- "http://$0/" 2>/dev/null; true`, address); got != want {
				return fmt.Errorf("%s answers %q, want %q", address, got, want)
			}
			return nil
		})
	}
	applyPolicy := func(ingress string) {
		s.kubectlApply(t, `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: server},
			spec: {podSelector: {matchLabels: {app.kubernetes.io/name: server}}, ingress: `+ingress+`}}`)
	}
	awaitNoRules := func() {
		t.Helper()
		eventually(t, s.timeout(20*time.Second), func() error {
			if files := s.runOn(t, "edge3", "find /var/lib/yurtadm/network -name policy.json"); files != "" {
				return fmt.Errorf("edge3 has %s", files)
			}
			return nil
		})
	}
	awaitNoRules()
	awaitAnswer("server.default", "7")

	applyPolicy("[]")
	awaitAnswer(server.Status.PodIP+":8080", "")
	awaitAnswer("server.default", "")
	require.Equal(t, "7", s.servedVersion(t, "server", "edge3"), "the pod's own node")

	applyPolicy("[{from: [{podSelector: {matchLabels: {app.kubernetes.io/name: client}}}], ports: [{port: 8080}]}]")
	awaitAnswer("server.default", "7")
	require.NotContains(t, s.yurtadmOutput(t, "status", "-o", "json"), "NetworkPolic")

	s.kubectl(t, "delete", "networkpolicy", "server")
	awaitNoRules()
}
