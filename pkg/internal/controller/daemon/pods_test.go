package daemon

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

func TestContainerStateShowsWhetherImagesArePulled(t *testing.T) {
	waiting := func(reason string) corev1.ContainerState {
		return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}
	}
	for _, c := range []struct {
		state corev1.ContainerState
		want  rollout.Pod
	}{
		{waiting("ContainerCreating"), rollout.Pod{}},
		{waiting("SomethingNew"), rollout.Pod{Problem: "SomethingNew"}},
		{waiting("ImagePullBackOff"), rollout.Pod{PullFailed: true, Problem: "ImagePullBackOff"}},
		{waiting("CreateContainerError"), rollout.Pod{Pulled: true, Problem: "CreateContainerError"}},
		{waiting("CrashLoopBackOff"), rollout.Pod{Pulled: true, CrashLooping: true, Problem: "CrashLoopBackOff"}},
		{corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}, rollout.Pod{Pulled: true, Problem: "container agent is running but not ready"}},
		{
			corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 2}},
			rollout.Pod{Pulled: true, CrashLooping: true, Problem: "container agent exited with status 2"},
		},
		{
			// The host lost power.
			corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 255, Reason: "Unknown"}},
			rollout.Pod{Pulled: true, Problem: "container agent exited with status 255"},
		},
	} {
		in := &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "agent", State: c.state, RestartCount: 1}}}}
		c.want.DaemonSet, c.want.Restarts = rollout.AdoptedDaemonSet, 1
		require.Equal(t, c.want, stripPod(in).observed)
	}
	require.False(t, stripPod(&corev1.Pod{}).observed.Pulled, "no kubelet has seen this pod")
}

func TestAnInitContainerThatKeepsFailingIsACrashLoopWithItsOwnReason(t *testing.T) {
	exit := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Message: "the node rolled\nback the kubelet\n"}}
	backOff := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff", Message: "back-off 40s"}}
	for _, state := range []corev1.ContainerState{exit, backOff} {
		observed := stripPod(&corev1.Pod{Status: corev1.PodStatus{
			InitContainerStatuses: []corev1.ContainerStatus{{Name: "stage", State: state, LastTerminationState: exit, RestartCount: 3}},
			ContainerStatuses:     []corev1.ContainerStatus{{Name: "idle", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "PodInitializing"}}}},
		}}).observed
		require.Equal(t, rollout.Pod{
			DaemonSet: rollout.AdoptedDaemonSet, Restarts: 3, CrashLooping: true, Problem: "container stage exited with status 1: the node rolled back the kubelet",
		}, observed)
	}
}

func TestTimesFromASkewedNodeClockAreClampedToThePodLifetime(t *testing.T) {
	created := time.Now().Add(-time.Minute)
	for _, years := range []int{-1, 1} {
		in := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(created)}}
		in.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(created.AddDate(years, 0, 0))}}
		since := stripPod(in).observed.ReadyChangedAt
		require.WithinRange(t, since, created, time.Now())
	}
}

func TestAMoveLabelIsReadWithAndWithoutRestartsInStage(t *testing.T) {
	move := rollout.Move{Stage: rollout.Soaking, To: "r123456789", Since: 1798592451, Restarts: 3}
	// A node label is v1.Stage.To.Since.Restarts.SkipsBudget, where the stage Soaking is written "watched".
	require.Equal(t, move, decodeMove("v1.watched.r123456789.1798592451.3.false"))
	move.RestartsInStage = 2
	const adopted = false
	require.Equal(t, move, decodeDaemonStates(encodeState("id", adopted, rollout.State{Move: move}))["id"].Move)
}

func TestPodStoreDoesNotModifyReturnedSlices(t *testing.T) {
	named := func(name string) *pod {
		p := &pod{node: "edge", observed: rollout.Pod{Name: name}}
		p.Name = name
		return p
	}
	store := newPodStore()
	store.replace(nil, named("old"))
	store.replace(nil, named("new"))
	held := store.podsOn("edge")
	store.replace(named("old"), nil)
	store.replace(named("new"), nil)
	require.Equal(t, []rollout.Pod{{Name: "old"}, {Name: "new"}}, held)
	require.True(t, store.isEmpty())
}
