package status

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/metrics"
)

func TestMetricsServerIsReportedOnlyIfNoPodHasBeenReadyForAWhile(t *testing.T) {
	check := func(pods ...corev1.Pod) []Finding { return (&observed{now: now(), pods: pods}).checkMetrics() }
	pod := func(ready corev1.ConditionStatus, since time.Duration) corev1.Pod {
		return corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metrics.Namespace}, Status: corev1.PodStatus{
			Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready, LastTransitionTime: ago(since)}},
		}}
	}
	broken := pod(corev1.ConditionFalse, time.Hour)
	require.Empty(t, check())
	require.Empty(t, check(pod(corev1.ConditionFalse, time.Minute)))
	require.Empty(t, check(broken, pod(corev1.ConditionTrue, time.Hour)))
	findings := check(broken, broken)
	require.Len(t, findings, 1)
	require.Equal(t, MetricsUnavailable, findings[0].Code)
}
