package rollout_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

// A removal is a rollout that stops a daemon. A pool that has finished it wants no pods, like a pool without nodes.
func TestAPoolStaysInItsWaveAfterARemoval(t *testing.T) {
	pool := func(name string, desired int32, phase v1alpha1.Phase) rollout.Pool {
		status := &v1alpha1.SubsetStatus{Phase: phase, TargetRevision: v1alpha1.NoRevision, PoolRollout: v1alpha1.PoolRolloutProgress{PreviousRevision: "v1", Finished: desired == 0}}
		status.Desired = desired
		return rollout.Pool{Name: name, Daemons: []rollout.PoolComponent{{Name: "agent", Status: status}}}
	}
	pools := []rollout.Pool{pool("no-nodes", 0, v1alpha1.PhaseDone), pool("first", 0, v1alpha1.PhaseDone), pool("second", 2, v1alpha1.PhaseWaitingForPoolWave)}
	removal := &v1alpha1.PoolRollout{
		Spec:   v1alpha1.PoolRolloutSpec{Removal: true, Waves: []v1alpha1.PoolWave{{UpTo: intstr.FromInt32(1)}}, Soak: metav1.Duration{Duration: time.Hour}},
		Status: v1alpha1.PoolRolloutStatus{Wave: 1, Waves: 2, StartedPools: []string{"first"}},
	}
	start := time.Unix(1e9, 0)
	watchedSince := start
	removal.Status, _ = rollout.PlanPools(removal, pools, watchedSince, start)
	require.Equal(t, v1alpha1.PhaseSoaking, removal.Status.Phase)
	require.Equal(t, []string{"first"}, removal.Status.StartedPools)
	require.Equal(t, []int32{1, 2}, []int32{removal.Status.Updated, removal.Status.Desired})

	removal.Status, _ = rollout.PlanPools(removal, pools, watchedSince, start.Add(time.Hour))
	require.True(t, removal.Status.InLastWave())
}
