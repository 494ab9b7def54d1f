package provision

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestNewControlPlaneNodeHasCapacityForStaticPods(t *testing.T) {
	h := &session.Host{}
	h.Observed.Facts = &host.Facts{CPUs: 2, Memory: 4 << 30}
	require.Zero(t, initialNodeStatus(h))
	h.ControlPlane = true
	allocatable := initialNodeStatus(h).Allocatable
	require.Equal(t, []string{"2", "4Gi", "110"}, []string{allocatable.Cpu().String(), allocatable.Memory().String(), allocatable.Pods().String()})
}

func TestOnlyANewHostInNoPoolGetsTheRemoteShell(t *testing.T) {
	setting := func(isInstalled bool, meta metav1.ObjectMeta) string {
		h, node := &session.Host{}, &corev1.Node{ObjectMeta: meta}
		h.Observed.Managed = isInstalled
		allowRemoteShellIfNew(h, node)
		return node.Annotations[nodeconfig.RemoteShellAnnotation]
	}
	require.Equal(t, "true", setting(false, metav1.ObjectMeta{}))
	require.Empty(t, setting(true, metav1.ObjectMeta{}))
	require.Empty(t, setting(false, metav1.ObjectMeta{Labels: map[string]string{openyurt.NodePoolLabel: "shop"}}))
	require.Equal(t, "false", setting(false, metav1.ObjectMeta{Annotations: map[string]string{nodeconfig.RemoteShellAnnotation: "false"}}))
}
