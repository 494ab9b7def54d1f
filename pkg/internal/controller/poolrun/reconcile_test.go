package poolrun

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/script"
)

// shop is a cluster whose one pool has the nodes a and b.
type shop struct {
	*reconciler
	t   *testing.T
	now time.Time
}

func newShop(t *testing.T) *shop {
	scheme := runtime.NewScheme()
	require.NoError(t, errors.Join(corev1.AddToScheme(scheme), coordinationv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme), openyurt.AddToScheme(scheme)))
	programs := &v1alpha1.UnitedDaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: nodeconfig.ProgramsDaemon}}
	programs.Spec.Template = &corev1.PodTemplateSpec{Spec: corev1.PodSpec{InitContainers: []corev1.Container{{Image: "yurt-node"}}}}
	b := fake.NewClientBuilder().WithScheme(scheme).WithStatusSubresource(&v1alpha1.PoolRun{}).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(pod client.Object) []string { return []string{pod.(*corev1.Pod).Spec.NodeName} }).
		WithObjects(programs, &openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "shop", Annotations: map[string]string{nodeconfig.RemoteShellAnnotation: "true"}}})
	for _, name := range []string{"a", "b"} {
		b.WithObjects(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{openyurt.NodePoolLabel: "shop"}},
			Status:     corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{BootID: "old"}, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
		})
	}
	s, api := &shop{t: t, now: time.Now()}, b.Build()
	s.reconciler = &reconciler{
		client: api, apiReader: api, leaderSince: func() time.Time { return time.Time{} },
		liveness: func(string) (readyChangedAt, leaseFreshUntil time.Time) {
			return time.Time{}, s.now.Add(time.Second)
		},
	}
	return s
}

const notStopped = false

func (s *shop) addRun(name string, stopped bool) *v1alpha1.PoolRun {
	run := &v1alpha1.PoolRun{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)},
		Spec:       v1alpha1.PoolRunSpec{Pools: []string{"shop"}, Stopped: stopped, Script: v1alpha1.RunScript{Reboot: true, TimeoutSeconds: 60}},
	}
	require.NoError(s.t, s.client.Create(s.t.Context(), run))
	return run
}

// reconcileForAMinute returns the runs' pods.
func (s *shop) reconcileForAMinute() []corev1.Pod {
	for range 6 {
		s.now = s.now.Add(10 * time.Second)
		_, err := s.reconcile(s.t.Context(), s.now)
		require.NoError(s.t, err)
	}
	var list corev1.PodList
	require.NoError(s.t, s.client.List(s.t.Context(), &list, client.InNamespace(v1alpha1.PoolRunNamespace)))
	return list.Items
}

func (s *shop) requirePod(node, command string) *corev1.Pod {
	s.t.Helper()
	all := s.reconcileForAMinute()
	require.Len(s.t, all, 1)
	require.Equal(s.t, []string{node, command}, []string{all[0].Spec.NodeName, all[0].Spec.Containers[0].Command[1]})
	require.Contains(s.t, s.node(node).Labels, v1alpha1.ActivePoolRunLabel)
	return &all[0]
}

func (s *shop) node(name string) *corev1.Node {
	node := &corev1.Node{}
	require.NoError(s.t, s.client.Get(s.t.Context(), client.ObjectKey{Name: name}, node))
	return node
}

func (s *shop) exit(pod *corev1.Pod, status int32) {
	message, err := script.Report{ExitStatus: &status, BootID: "old", Output: []byte("output")}.Marshal()
	require.NoError(s.t, err)
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: string(message)}}}}
	require.NoError(s.t, s.client.Status().Update(s.t.Context(), pod))
}

func TestARunRebootsOneNodeAtATimeAndKeepsItsResults(t *testing.T) {
	s := newShop(t)
	run := s.addRun("patch", notStopped)
	require.NoError(t, s.client.Delete(t.Context(), s.requirePod("a", "run-script")))
	s.exit(s.requirePod("a", "run-script"), 0)
	s.requirePod("a", "reboot-once")
	rebooted := s.node("a")
	rebooted.Status.NodeInfo.BootID = "new"
	require.NoError(t, s.client.Status().Update(t.Context(), rebooted))
	s.reconcileForAMinute()
	s.exit(s.requirePod("b", "run-script"), 3)
	require.Empty(t, s.reconcileForAMinute())

	for node, status := range map[string]int32{"a": 0, "b": 3} {
		var result v1alpha1.NodeRun
		require.NoError(t, s.client.Get(t.Context(), client.ObjectKey{Name: run.NodeRunName(node)}, &result))
		require.Equal(t, &status, result.Status.ExitStatus)
		require.Equal(t, "output", string(result.Status.Output))
		require.NotContains(t, s.node(node).Labels, v1alpha1.ActivePoolRunLabel)
	}
	require.NoError(t, s.client.Get(t.Context(), client.ObjectKeyFromObject(run), run))
	require.Equal(t, v1alpha1.PhaseFailed, run.Status.Phase)
	run.Spec.Retries++
	require.NoError(t, s.client.Update(t.Context(), run))
	require.Contains(t, s.requirePod("b", "run-script").Spec.Containers[0].Command, "--retries=1")

	require.NoError(t, s.client.Delete(t.Context(), run))
	require.Empty(t, s.reconcileForAMinute())
	require.NotContains(t, s.node("b").Labels, v1alpha1.ActivePoolRunLabel)
}

func TestANewRunWaitsForTheWorkloadsThatAFailedRunLeftUnready(t *testing.T) {
	s := newShop(t)
	addUnready := func(name string) *corev1.Pod {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: corev1.PodSpec{NodeName: "a", RestartPolicy: corev1.RestartPolicyAlways}}
		require.NoError(t, s.client.Create(t.Context(), pod))
		return pod
	}
	addUnready("broken-before")
	s.addRun("first", notStopped)
	pod := s.requirePod("a", "run-script")
	till := addUnready("till")
	s.exit(pod, 3)
	require.Empty(t, s.reconcileForAMinute())

	second := s.addRun("second", notStopped)
	second.Spec.Script.Reboot = false
	require.NoError(t, s.client.Update(t.Context(), second))
	s.exit(s.requirePod("a", "run-script"), 0)
	s.reconcileForAMinute()
	require.Empty(t, s.reconcileForAMinute(), "b must not start")
	require.NoError(t, s.client.Get(t.Context(), client.ObjectKeyFromObject(second), second))
	require.Contains(t, second.Status.Message, "a pod of shop/till is not ready")

	require.NoError(t, s.client.Delete(t.Context(), till))
	s.requirePod("b", "run-script")
}

func TestNoNodeStartsWhileTheCacheLacksAnActiveNode(t *testing.T) {
	s, stale := newShop(t), newShop(t)
	s.addRun("patch", notStopped)
	s.requirePod("a", "run-script")
	s.client = stale.client
	_, err := s.observe(t.Context(), s.now)
	require.ErrorIs(t, err, errStaleCache)
}

func TestOnlyTheNewestEndedRunsAreKept(t *testing.T) {
	s := newShop(t)
	for i := range keptRuns + 3 {
		s.addRun(fmt.Sprintf("run-%02d", i), i > 0)
	}
	s.reconcileForAMinute()
	var runs v1alpha1.PoolRunList
	require.NoError(t, s.client.List(t.Context(), &runs))
	require.Len(t, runs.Items, keptRuns+1)
	require.Equal(t, []string{"run-00", "run-03"}, []string{runs.Items[0].Name, runs.Items[1].Name})
}

func TestPollingEndsWhenOnlyEndedRunsAreLeft(t *testing.T) {
	s := newShop(t)
	nextPoll := func() time.Duration {
		result, err := s.reconcile(t.Context(), s.now)
		require.NoError(t, err)
		return result.RequeueAfter
	}
	run := s.addRun("patch", notStopped)
	s.exit(s.requirePod("a", "run-script"), 3)
	s.reconcileForAMinute()
	require.Equal(t, idlePoll, nextPoll())
	require.NoError(t, s.client.Get(t.Context(), client.ObjectKeyFromObject(run), run))
	run.Spec.Stopped = true
	require.NoError(t, s.client.Update(t.Context(), run))
	require.Zero(t, nextPoll())

	ahead := newShop(t)
	ahead.addRun("patch", notStopped)
	ahead.requirePod("a", "run-script")
	s.apiReader = ahead.client
	poll, err := s.nextPoll(t.Context(), &observation{})
	require.NoError(t, err)
	require.Equal(t, idlePoll, poll, "the cache has yet to show a label")
}

func TestTheClusterIsLockedOnlyWhileItsLeaseIsRenewed(t *testing.T) {
	s := newShop(t)
	s.addRun("patch", notStopped)
	isLockedAfter := func(d time.Duration) bool {
		s.now = s.now.Add(d)
		o, err := s.observe(t.Context(), s.now)
		require.NoError(t, err)
		return o.ClusterLocked
	}
	require.False(t, isLockedAfter(0))
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: nodeconfig.LockLease}}
	require.NoError(t, s.client.Create(t.Context(), lease))
	require.True(t, isLockedAfter(0))
	require.True(t, isLockedAfter(idlePoll))
	require.False(t, isLockedAfter(idlePoll))
	lease.Spec.RenewTime = new(metav1.NowMicro())
	require.NoError(t, s.client.Update(t.Context(), lease))
	require.True(t, isLockedAfter(idlePoll))
}
