package status

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

func TestAFailedRunIsAProblemAndABlockedOneAWarning(t *testing.T) {
	o := &observed{}
	for _, phase := range []apps.Phase{apps.PhaseDone, apps.PhaseStopped, apps.PhaseFailed, apps.PhaseBlocked} {
		o.poolRuns = append(o.poolRuns, apps.PoolRun{ObjectMeta: metav1.ObjectMeta{Name: "run-a"}, Status: apps.PoolRunStatus{Phase: phase, Message: "the cause"}})
	}
	findings := o.checkPoolRuns()
	require.Len(t, findings, 2)
	require.Equal(t, []Severity{Problem, Warning}, []Severity{findings[0].Severity, findings[1].Severity})
	require.Contains(t, findings[0].Cause, "the cause")
}
