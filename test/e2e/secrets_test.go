//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func (s *testSetup) secureByDefault(t *testing.T) {
	// 7445 is the API load balancer, 7447 the image store, and 8472 VXLAN.
	for host, ports := range map[string]string{"cp1": "22 2379 2380 6443 7445 7447 8472 10250", "edge1": "22 7445 8472 10250"} {
		require.Equal(t, ports, s.runOn(t, host, `ss -Hltnu | grep -v '127\.0\.0\|\[::1\]' | awk '{ sub(/.*:/, "", $5); print $5 }' | sort -nu | xargs`))
		require.Equal(t, "600", s.runOn(t, host, `grep -rlIs 'PRIVATE KEY\|client-key-data\|kind: EncryptionConfiguration' /etc /var/lib/kubelet/pki /var/lib/yurthub | xargs stat -c %a | sort -u`))
	}
}

func (s *testSetup) bundleContainsNoSecret(t *testing.T) {
	token := s.createToken(t, "--pool", "one")
	// The kubelet deletes log directories that belong to no pod, so write this log in the directory of a real pod.
	pod := s.awaitPods(t, 1, withAppName("kube-proxy"), onNode("edge1"))[0]
	s.runOn(t, "edge1", fmt.Sprintf("cd /var/log/pods/kube-system_%s_%s; mkdir talker; echo the talker joins with %s >talker/0.log", pod.Name, pod.UID, token.Token))
	s.kubectl(t, "run", "keeper", "--image=example.com/web:7", "--env=PIN=planted-in-a-pod", "--overrides", `{"spec":{"nodeName":"nowhere"}}`)
	archive := filepath.Join(t.TempDir(), "bundle.tar.gz")
	s.yurtadm(t, "support-bundle", "-o", archive)
	s.yurtadm(t, "token", "delete", token.ID)
	s.kubectl(t, "delete", "pod", "keeper", "--force", "--ignore-not-found")

	text := s.run(t, "", "tar", "-xzOf", archive)
	for _, kept := range []string{"the talker joins with ", "keeper", "Started kubelet", `"Hostname": "edge3"`, "--etcd-servers"} {
		require.True(t, strings.Contains(text, kept), "the bundle is missing %q", kept)
	}
	key := s.runOn(t, "cp1", "sed -n 3p /etc/kubernetes/pki/ca.key")
	for _, secret := range []string{token.Token, "planted-in-a", "PRIVATE KEY", key} {
		require.False(t, strings.Contains(text, secret), "the bundle contains %q", secret)
	}
}
