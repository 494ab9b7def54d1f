//go:build e2e

package kwok_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
)

const (
	siteLabel = "yurtadm.io/site"
	// allSites is the siteLabel of a Service or an EndpointSlice that exists in every site.
	allSites = "ALL"
)

func (s *scenario) awaitSite(service *corev1.Service, want string) {
	s.Helper()
	s.await("the site of "+service.Name, func() error {
		if err := read(s, service); err != nil || service.Labels[siteLabel] != want {
			return fmt.Errorf("it has the labels %v (%w)", service.Labels, err)
		}
		return nil
	})
}

func TestEveryServiceGetsASite(t *testing.T) {
	s := newScenario(t, "service-sites")
	s.awaitSite(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kubernetes"}}, allSites)
	newService := func(namespace string) *corev1.Service {
		service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "till-"}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
		s.create(service)
		return service
	}
	require.Equal(t, allSites, newService(s.name).Labels[siteLabel])
	slice := &discoveryv1.EndpointSlice{ObjectMeta: s.meta("own"), AddressType: discoveryv1.AddressTypeIPv4}
	slice.Labels = map[string]string{discoveryv1.LabelServiceName: "own"}
	s.create(slice)
	require.Equal(t, allSites, slice.Labels[siteLabel])

	pool := &openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: s.name}, Spec: openyurt.NodePoolSpec{Labels: map[string]string{siteLabel: "oslo"}}}
	s.create(pool)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "till-" + s.name, Labels: map[string]string{
		"apps.yurtadm.io/application": "till", "apps.yurtadm.io/pool": s.name, siteLabel: "oslo",
	}}}
	s.create(namespace)
	service := newService(namespace.Name)
	require.Equal(t, "oslo", service.Labels[siteLabel])
	edit(s, pool, func() { pool.Spec.Labels[siteLabel] = "bergen" })
	s.awaitSite(service, "bergen")

	slice.Namespace, slice.ResourceVersion, slice.Labels = namespace.Name, "", map[string]string{discoveryv1.LabelServiceName: service.Name, siteLabel: allSites}
	s.create(slice)
	s.await("a slice to follow its Service", func() error {
		if err := read(s, slice); err != nil || slice.Labels[siteLabel] != "bergen" {
			return fmt.Errorf("it has the labels %v (%w)", slice.Labels, err)
		}
		return nil
	})
}

func TestALoadBalancerGetsItsLANAddress(t *testing.T) {
	s := newScenario(t, "lan-address")
	service := &corev1.Service{ObjectMeta: s.meta("till"), Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 80}}}}
	service.Annotations = map[string]string{"yurtadm.io/lan-address": "192.168.7.99"}
	s.create(service)
	awaitConditions := func(n int) {
		s.await("the Service's status", func() error {
			if err := read(s, service); err != nil || len(service.Status.Conditions) != n {
				return fmt.Errorf("it is %+v (%w)", service.Status, err)
			}
			return nil
		})
	}
	awaitConditions(1)
	require.Equal(t, []corev1.LoadBalancerIngress{{IP: "192.168.7.99", IPMode: new(corev1.LoadBalancerIPModeProxy)}}, service.Status.LoadBalancer.Ingress)

	s.must(cluster.Patch(t.Context(), service, client.RawPatch("application/merge-patch+json", []byte(`{"spec": {"type": "ClusterIP"}}`))))
	awaitConditions(0)
}
