package daemon

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

func TestAPoolsFirstUpdatedNodeIsStoredImmediatelySoThatARollbackIncludesThePool(t *testing.T) {
	updated := func(nodes int32) *v1alpha1.SubsetStatus {
		return &v1alpha1.SubsetStatus{Phase: v1alpha1.PhaseProgressing, Counts: v1alpha1.Counts{Desired: 3, Updated: nodes}}
	}
	require.False(t, haveSamePoolWaveInput(updated(0), updated(1)))
	require.True(t, haveSamePoolWaveInput(updated(1), updated(2)))
}

func TestOnlyAPhaseThatAPoolRolloutDependsOnIsStoredImmediately(t *testing.T) {
	for phase, immediately := range map[v1alpha1.Phase]bool{
		v1alpha1.PhaseSoaking: false, v1alpha1.PhaseDone: true, v1alpha1.PhaseBlocked: true, v1alpha1.PhaseRollingBack: true, v1alpha1.PhaseFailed: true,
	} {
		d := &daemonCache{daemonObjects: &daemonObjects{daemon: &v1alpha1.UnitedDaemonSet{}}, poolProgressWritten: time.Now().Add(time.Hour)}
		status := v1alpha1.SubsetStatus{Name: v1alpha1.ListedPoolSubset("north"), Phase: v1alpha1.PhaseProgressing}
		d.poolStatuses = map[string]*poolStatus{status.Name: {DaemonPoolStatus: d.newPoolStatus(&status)}}

		status.Phase = phase
		require.Equal(t, immediately, len(d.selectPoolStatusesToWrite([]v1alpha1.SubsetStatus{status})) == 1, phase)
		d.poolProgressWritten = time.Time{}
		require.Len(t, d.selectPoolStatusesToWrite([]v1alpha1.SubsetStatus{status}), 1, "%s is stored with the next progress", phase)
	}
}
