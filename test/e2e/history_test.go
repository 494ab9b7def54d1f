//go:build e2e

package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	audit "k8s.io/apiserver/pkg/apis/audit/v1"
)

// changesAreRecorded needs the cluster of initAndJoin, with all three control planes up.
func (s *testSetup) changesAreRecorded(t *testing.T) {
	history := s.yurtadmOutput(t, "history", "--pool", "one")
	require.Regexp(t, `kubernetes-admin \(\S*@\S+\) +\S+ \([0-9a-f]{12}\) +succeeded +yurtadm init `, history)
	require.Regexp(t, `succeeded +yurtadm join .*--pool one`, history)
	require.NotContains(t, history, "--pool two")
	require.Regexp(t, `kube-proxy .* succeeded +yurtadm init `, s.yurtadmOutput(t, "rollout", "history", "--pool", "one"))

	s.kubectl(t, "create", "secret", "generic", "audited", "--from-literal=pin=planted-in-a-secret")
	s.kubectl(t, "get", "secret", "audited", "--as=auditor", "--as-group=kubeadm:cluster-admins")
	s.kubectl(t, "delete", "secret", "audited")
	const log = "/var/log/yurtadm-audit/audit.log"
	var requests []string
	for _, host := range []string{"cp1", "cp2", "cp3"} {
		require.Equal(t, "600 root", s.runOn(t, host, "stat -c '%a %U' "+log))
		for line := range strings.Lines(s.runOn(t, host, "cat "+log)) {
			var event audit.Event
			require.NoError(t, json.Unmarshal([]byte(line), &event))
			require.False(t, slices.Contains(event.User.Groups, "system:nodes"), line)
			require.False(t, slices.Contains(event.User.Groups, "system:serviceaccounts:kube-system"), line)
			if object := event.ObjectRef; object != nil && object.Resource == "secrets" {
				require.Equal(t, audit.LevelMetadata, event.Level, line)
				request := event.User.Username + " " + event.Verb + " " + object.Name
				if event.ImpersonatedUser != nil {
					request += " as " + event.ImpersonatedUser.Username
				}
				requests = append(requests, request)
			}
		}
	}
	require.Subset(t, requests, []string{"kubernetes-admin create audited", "kubernetes-admin get audited as auditor", "kubernetes-admin delete audited"})
}
