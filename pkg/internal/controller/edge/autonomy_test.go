package edge

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func podTolerating(seconds *int64) *corev1.Pod {
	return &corev1.Pod{Spec: corev1.PodSpec{Tolerations: []corev1.Toleration{
		{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: seconds},
		{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: seconds},
		{Key: "example.com/hot", Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(7))},
	}}}
}

// Kubernetes does not update a running eviction timer when tolerationSeconds changes, but cancels it if that is unset.
func TestTolerationSecondsAreUnsetBeforeTheyChange(t *testing.T) {
	pod, now := podTolerating(new(int64(300))), time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for i, step := range []struct {
		after            time.Duration
		limit            int64 // in seconds, or 0 for none
		want             *int64
		changed, settled bool // settled is false if another update must follow
	}{
		{0, 3600, nil, true, false},
		{time.Second, 3600, nil, false, false},
		{evictionCancelDelay, 3600, new(int64(3600)), true, true},
		{time.Minute, 3600, new(int64(3600)), false, true},
		{0, 0, nil, true, true},
		{time.Minute, 0, nil, false, true},
		{0, 60, new(int64(60)), true, true},
	} {
		now = now.Add(step.after)
		changed, settled := updateTolerations(pod, step.limit, now)
		require.Equal(t, podTolerating(step.want).Spec, pod.Spec, i)
		require.Equal(t, []bool{step.changed, step.settled}, []bool{changed, settled}, i)
	}
}

func TestPodThatNeverHadTolerationSecondsGetsNone(t *testing.T) {
	pod := podTolerating(nil)
	updateTolerations(pod, 60, time.Now())
	require.Equal(t, podTolerating(nil), pod)
}

func TestOnlyAPositiveAutonomyDurationIsALimit(t *testing.T) {
	for text, want := range map[string]int64{"": 0, "0": 0, "-5m": 0, "soon": 0, "1ms": 1, "2h": 7200} {
		got, err := autonomySeconds(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{autonomyAnnotation: text}}})
		require.Equal(t, want, got, text)
		require.Equal(t, text == "soon", err != nil, text)
	}
}

func TestAPodsOwnTolerationIsToldFromARemovedTimeLimit(t *testing.T) {
	for _, seconds := range []*int64{nil, new(int64(300))} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Tolerations: []corev1.Toleration{
			{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300))},
			{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: seconds},
		}}}
		changed, _ := updateTolerations(pod, 0, time.Now())
		require.True(t, changed)
		require.Equal(t, seconds == nil, ToleratesUnreachable(pod))
	}
}

// An earlier version of the controller set only this annotation. The order of the tolerations then shows whether the
// pod's author wrote them, or Kubernetes added them as defaults.
func TestAnAuthorsTolerationIsRecognizedAfterTheEditOfAnEarlierController(t *testing.T) {
	pod := podTolerating(nil)
	pod.Annotations = map[string]string{tolerationUnsetAtAnnotation: "2026-01-01T00:00:00Z"}
	require.True(t, ToleratesUnreachable(pod))
	pod.Spec.Tolerations[0], pod.Spec.Tolerations[1] = pod.Spec.Tolerations[1], pod.Spec.Tolerations[0]
	require.False(t, ToleratesUnreachable(pod), "the order of Kubernetes' defaults")
}
