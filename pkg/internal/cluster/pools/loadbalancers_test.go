package pools

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestThePlanNamesOnlyTheServicesThatBeginToBeServed(t *testing.T) {
	service := func(name string, class *string) corev1.Service {
		return corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, LoadBalancerClass: class, Ports: []corev1.ServicePort{{Port: 80, Protocol: corev1.ProtocolTCP}},
		}}
	}
	require.Equal(t, []string{"LoadBalancer Service shop/till: 80/TCP at the nodes' addresses, in each site that has one of its endpoints"},
		describeLoadBalancers([]corev1.Service{service("till", nil), service("other", new("example.com/lb"))}))
}
