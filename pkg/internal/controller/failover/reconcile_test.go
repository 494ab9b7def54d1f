package failover

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/feature"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const ofReplicaSet = `ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, controller: true}]`

func parsePod(t *testing.T, metadata, spec string) *corev1.Pod {
	var pod corev1.Pod
	require.NoError(t, yaml.UnmarshalStrict([]byte("{metadata: {"+metadata+"}, spec: {"+spec+"}}"), &pod))
	return &pod
}

func TestOnlyPodsThatCanRunElsewhereMove(t *testing.T) {
	const (
		hostPath    = `volumes: [{name: v, hostPath: {path: /v}}], `
		unreachable = `tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute`
		// The annotation marks a pod whose tolerationSeconds the daemon controller removed, for autonomy.
		autonomous = ofReplicaSet + `, annotations: {yurtadm.io/kept-since: x}`
	)
	for _, test := range []struct{ metadata, spec, want string }{
		{ofReplicaSet, unreachable + `, tolerationSeconds: 300}]`, ""},
		{autonomous, `tolerations: [{key: node.kubernetes.io/not-ready}, {key: node.kubernetes.io/unreachable, effect: NoExecute}]`, ""},
		{ofReplicaSet, hostPath + `containers: [{volumeMounts: [{name: v, readOnly: true}]}]`, ""},
		{`ownerReferences: [{apiVersion: batch/v1, kind: Job, controller: true}]`, `volumes: [{name: v, emptyDir: {}}]`, ""},
		{ofReplicaSet, hostPath + `initContainers: [{volumeMounts: [{name: v}]}]`, "local volume"},
		{"", "", "no controller"},
		{`ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, controller: true}]`, "", "StatefulSet"},
		{ofReplicaSet, `nodeSelector: {kubernetes.io/hostname: b}`, "pinned to the node"},
		{ofReplicaSet + `, managedFields: [{fieldsV1: {"f:spec": {"f:nodeName": {}}}}]`, "", "pinned to the node"},
		{ofReplicaSet, unreachable + `}]`, "toleration"},
		{autonomous, `tolerations: [{operator: Exists}]`, "toleration"},
	} {
		require.Equal(t, test.want, reasonToWait(parsePod(t, test.metadata, test.spec), nil), "%+v", test)
	}
}

// shop has the offline node b with four pods, and the online node a, which reports that b does not answer.
type shop struct {
	*reconciler
	t     *testing.T
	clock time.Time
}

func newShop(t *testing.T, siteOfA string, kubeSystemLabels map[string]string) *shop {
	node := func(name, site string, ready corev1.ConditionStatus) *corev1.Node {
		return &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{nodeconfig.SiteLabel: site}},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}},
		}
	}
	api := fake.NewClientBuilder().WithIndex(&corev1.Node{}, siteIndex, sitesOf).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(pod client.Object) []string { return []string{pod.(*corev1.Pod).Spec.NodeName} }).
		WithObjects(
			node("a", siteOfA, corev1.ConditionTrue), node("b", "shop", corev1.ConditionUnknown),
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem, Labels: kubeSystemLabels}},
			&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "data"}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "disk"}},
			&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "disk"}, Spec: corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{}}},
			parsePod(t, `namespace: shop, name: agent, ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, controller: true}]`, `nodeName: b`),
			parsePod(t, `namespace: shop, name: db, `+ofReplicaSet, `nodeName: b, volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]`),
			parsePod(t, `namespace: shop, name: static, annotations: {kubernetes.io/config.mirror: x}`, `nodeName: b`),
			parsePod(t, `namespace: shop, name: till, `+ofReplicaSet, `nodeName: b`),
		).Build()
	s := &shop{t: t, clock: time.Unix(1000, 0)}
	s.reconciler = &reconciler{client: api, apiReader: api, events: events.NewFakeRecorder(16), now: func() time.Time { return s.clock }, detectors: map[string]detector{}}
	s.renewReport(0)
	return s
}

func (s *shop) node(name string) *corev1.Node {
	var node corev1.Node
	require.NoError(s.t, s.client.Get(s.t.Context(), client.ObjectKey{Name: name}, &node))
	return &node
}

func (s *shop) update(node *corev1.Node) {
	require.NoError(s.t, s.client.Status().Update(s.t.Context(), node))
	_, err := s.Reconcile(s.t.Context(), "shop")
	require.NoError(s.t, err)
}

func (s *shop) renewReport(after time.Duration) {
	s.clock = s.clock.Add(after)
	a := s.node("a")
	// The message lists the lost peers. No node has the name "gone".
	a.Status.Conditions = append(a.Status.Conditions[:1], corev1.NodeCondition{
		Type: nodeconfig.PeersLostCondition, Status: corev1.ConditionTrue, Reason: nodeconfig.PeersLostReason, Message: "b, gone", LastHeartbeatTime: metav1.NewTime(s.clock),
	})
	s.update(a)
}

func (s *shop) pods() []string {
	var pods corev1.PodList
	require.NoError(s.t, s.client.List(s.t.Context(), &pods))
	return lists.Map(pods.Items, func(pod corev1.Pod) string { return pod.Name })
}

func TestDeadNodeLosesItsPodsAndHasAConditionUntilItReturns(t *testing.T) {
	s := newShop(t, "shop", nil)
	s.renewReport(minReportDurationAfterOutage - time.Second)
	require.Len(t, s.pods(), 4)
	s.renewReport(time.Second)
	s.renewReport(time.Second)
	require.Equal(t, []string{"agent", "db", "static"}, s.pods())
	b := s.node("b")
	require.Equal(t, "it does not answer a on the site's LAN; pods that wait for it: shop/db (local volume)", conditionOf(b, nodeconfig.DeadCondition).Message)
	require.Len(t, s.events.(*events.FakeRecorder).Events, 2)

	conditionOf(b, corev1.NodeReady).Status = corev1.ConditionTrue
	s.update(b)
	require.Nil(t, conditionOf(s.node("b"), nodeconfig.DeadCondition))
}

func TestNothingMovesForAnotherSitesReportOrWhenFailoverIsOff(t *testing.T) {
	for _, s := range []*shop{newShop(t, "depot", nil), newShop(t, "shop", map[string]string{feature.Failover.Label(): feature.Disabled})} {
		s.renewReport(minReportDurationAfterOutage)
		require.Len(t, s.pods(), 4)
		require.Nil(t, conditionOf(s.node("b"), nodeconfig.DeadCondition))
	}
}
