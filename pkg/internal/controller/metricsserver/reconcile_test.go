package metricsserver

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/yurtadm/yurtadm/pkg/internal/feature"
	"github.com/yurtadm/yurtadm/pkg/internal/metrics"
)

type cluster struct {
	*reconciler
	t    *testing.T
	time time.Time
}

func newCluster(t *testing.T, objects ...client.Object) *cluster {
	scheme, err := newScheme()
	require.NoError(t, err)
	api := fake.NewClientBuilder().WithScheme(scheme).WithObjects(objects...).
		WithObjects(&corev1.PodTemplate{ObjectMeta: metricsServerMeta()}, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}}).
		WithObjects(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: clusterRoleName}}).
		WithStatusSubresource(&apiregistrationv1.APIService{}).
		WithIndex(&appsv1.Deployment{}, "metadata.name", func(o client.Object) []string { return []string{o.GetName()} }).Build()
	c := &cluster{t: t, time: time.Now()}
	c.reconciler = &reconciler{api: api, now: func() time.Time { return c.time }}
	return c
}

func (c *cluster) sync() observed {
	require.NoError(c.t, c.reconcile(c.t.Context()))
	o, err := c.observe(c.t.Context())
	require.NoError(c.t, err)
	return o
}

func (c *cluster) syncWithPods(available int32) observed {
	deployment := c.sync().deployment
	deployment.Status.AvailableReplicas = available
	require.NoError(c.t, c.api.Status().Update(c.t.Context(), deployment))
	return c.sync()
}

func TestAPIIsRegisteredOnlyWhileAPodIsAvailable(t *testing.T) {
	c := newCluster(t)
	require.Nil(t, c.syncWithPods(0).apiService)
	registered := c.syncWithPods(1)
	require.False(t, registered.apiService.Spec.InsecureSkipTLSVerify)
	roots, err := cert.NewPoolFromBytes(registered.apiService.Spec.CABundle)
	require.NoError(t, err)
	secret, err := c.ensureSecret(t.Context(), registered.template)
	require.NoError(t, err)
	serving, err := cert.ParseCertsPEM(secret.Data[corev1.TLSCertKey])
	require.NoError(t, err)
	_, err = serving[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: "metrics-server.yurtadm-metrics.svc"})
	require.NoError(t, err)
	require.Equal(t, registered, c.sync(), "a second pass writes nothing")

	c.time = c.time.Add(validity - day)
	renewed := c.sync()
	require.NotEqual(t, registered.apiService.Spec.CABundle, renewed.apiService.Spec.CABundle)
	require.NotEqual(t, registered.deployment.Spec.Template, renewed.deployment.Spec.Template)

	require.Nil(t, c.syncWithPods(0).apiService)
}

func TestUnreachableAPIIsUnregisteredAndTriedAgainLater(t *testing.T) {
	c := newCluster(t)
	apiService := c.syncWithPods(1).apiService
	apiService.Status.Conditions = []apiregistrationv1.APIServiceCondition{
		{Type: apiregistrationv1.Available, Status: apiregistrationv1.ConditionFalse, LastTransitionTime: metav1.NewTime(c.time)},
	}
	require.NoError(t, c.api.Status().Update(t.Context(), apiService))
	require.NotNil(t, c.sync().apiService)
	c.time = c.time.Add(2 * unreachableLimit)
	require.Nil(t, c.sync().apiService)
	require.Nil(t, c.sync().apiService)
	c.time = c.time.Add(retryDelay)
	require.NotNil(t, c.sync().apiService)
}

func TestUsersOwnMetricsServerIsLeftAlone(t *testing.T) {
	for _, users := range []client.Object{
		&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: metrics.Name}},
		&apiregistrationv1.APIService{
			ObjectMeta: metav1.ObjectMeta{Name: apiServiceName},
			Spec:       apiregistrationv1.APIServiceSpec{Service: &apiregistrationv1.ServiceReference{Namespace: "monitoring", Name: "adapter"}},
		},
	} {
		c := newCluster(t, users)
		version := users.GetResourceVersion()
		require.Nil(t, c.sync().deployment)
		require.NoError(t, c.api.Get(t.Context(), client.ObjectKeyFromObject(users), users))
		require.Equal(t, version, users.GetResourceVersion())
	}
}

func TestDeploymentInATenantsNamespaceDoesNotTurnMetricsOff(t *testing.T) {
	c := newCluster(t, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "tenant", Name: metrics.Name}})
	require.NotNil(t, c.sync().deployment)
	require.NotNil(t, c.syncWithPods(1).apiService)
}

func TestDisablingRemovesTheAPIAndThePods(t *testing.T) {
	c := newCluster(t)
	require.NotNil(t, c.syncWithPods(1).apiService)
	require.NoError(t, c.api.Update(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: metav1.NamespaceSystem, Labels: map[string]string{feature.MetricsServer.Label(): feature.Disabled},
	}}))
	o := c.sync()
	require.Nil(t, o.apiService)
	require.Nil(t, o.deployment)
}

func TestThereIsOneReplicaForEachReadyControlPlaneUpToTwo(t *testing.T) {
	c := newCluster(t)
	for _, step := range []struct {
		name  string
		ready corev1.ConditionStatus
		want  int32
	}{{"a", corev1.ConditionFalse, 1}, {"b", corev1.ConditionTrue, 1}, {"c", corev1.ConditionTrue, 2}, {"d", corev1.ConditionTrue, 2}} {
		require.NoError(t, c.api.Create(t.Context(), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: step.name},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: step.ready}}},
		}))
		require.Equal(t, step.want, *c.sync().deployment.Spec.Replicas, step.name)
	}
}
