package provision

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

func TestANewControlPlanesNodeHasRoomForItsStaticPods(t *testing.T) {
	h := &session.Host{}
	h.Has.Facts = &host.Facts{CPUs: 2, Memory: 4 << 30}
	require.Zero(t, firstStatus(h))
	h.ControlPlane = true
	room := firstStatus(h).Allocatable
	require.Equal(t, []string{"2", "4Gi", "110"}, []string{room.Cpu().String(), room.Memory().String(), room.Pods().String()})
}
