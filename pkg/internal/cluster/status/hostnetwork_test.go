package status

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestUnwritableNetworkConfigurationIsAWarningThatNamesTheFile(t *testing.T) {
	o := newHealthyCluster(t)
	require.Empty(t, o.checkHostNetworks())
	conditions := &o.nodes[0].Status.Conditions
	*conditions = append(*conditions, corev1.NodeCondition{Type: nodeconfig.HostNetworkCondition, Status: corev1.ConditionTrue, Message: "/etc/dhcpcd.conf: read-only file system"})
	findings := o.checkHostNetworks()
	require.Len(t, findings, 1)
	require.Equal(t, Warning, findings[0].Severity)
	require.Contains(t, findings[0].Cause, "/etc/dhcpcd.conf")
}
