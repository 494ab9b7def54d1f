package provision

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

func TestNewControlPlaneNodeHasCapacityForStaticPods(t *testing.T) {
	h := &session.Host{}
	h.Observed.Facts = &host.Facts{CPUs: 2, Memory: 4 << 30}
	require.Zero(t, initialNodeStatus(h))
	h.ControlPlane = true
	allocatable := initialNodeStatus(h).Allocatable
	require.Equal(t, []string{"2", "4Gi", "110"}, []string{allocatable.Cpu().String(), allocatable.Memory().String(), allocatable.Pods().String()})
}
