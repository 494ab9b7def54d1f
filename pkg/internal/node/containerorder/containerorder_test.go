package containerorder

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/cri"
)

// After the clock was set back, the kubelet takes a container's earlier attempt for its newest.
func TestOnlyStoppedContainersThatSeemNewerThanALaterAttemptAreRemoved(t *testing.T) {
	container := func(pod, name string, attempt uint64, year int) cri.Container {
		return cri.Container{PodUID: pod, Name: name, Attempt: attempt, Created: time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC)}
	}
	running := container("running", "web", 0, 2030)
	running.Running = true
	wantRemoved := []cri.Container{container("stuck", "web", 0, 2027), container("stuck", "web", 1, 2030)}
	require.Equal(t, wantRemoved, outOfOrder(append([]cri.Container{
		container("stuck", "web", 2, 2020), container("stuck", "web", 3, 2021),
		container("stuck", "finished-init", 0, 2030),
		container("in-order", "web", 0, 2026), container("in-order", "web", 1, 2027),
		running, container("running", "web", 1, 2020),
	}, wantRemoved...)))
}
