package loadbalancer

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

type cluster struct {
	t          *testing.T
	services   []corev1.Service
	isDisabled bool
}

// add returns a Service that is valid until the next call. It is younger than those before it.
func (c *cluster) add(name, site, address string, port int32) *corev1.Service {
	s := corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, Labels: map[string]string{nodeconfig.SiteLabel: site}, CreationTimestamp: metav1.NewTime(time.Unix(int64(len(c.services)), 0))},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: port, Protocol: corev1.ProtocolTCP}}},
	}
	if address != "" {
		s.Annotations = map[string]string{nodeconfig.LANAddressAnnotation: address}
	}
	c.services = append(c.services, s)
	return &c.services[len(c.services)-1]
}

// require applies the plan, which must need no second pass, and compares each Service's reason and addresses.
func (c *cluster) require(want ...string) {
	c.t.Helper()
	var nodes []corev1.Node
	for _, node := range [][2]string{{"oslo", "192.168.7.12"}, {"oslo", "192.168.7.11"}, {"bergen", "192.168.7.11"}} {
		nodes = append(nodes, corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{nodeconfig.SiteLabel: node[0]}},
			Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: node[1]}}},
		})
	}
	for _, change := range Plan(c.services, nodes, c.isDisabled) {
		*change.Before = *change.After
	}
	require.Empty(c.t, Plan(c.services, nodes, c.isDisabled))
	var got []string
	for _, s := range c.services {
		text := "-"
		if condition := Condition(&s); condition != nil {
			text = condition.Reason
		}
		for _, ingress := range s.Status.LoadBalancer.Ingress {
			text += fmt.Sprint(" ", ingress.IP)
		}
		got = append(got, text)
	}
	require.Equal(c.t, want, got)
}

func serveByOther(s *corev1.Service) {
	s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "10.0.0.200", IPMode: new(corev1.LoadBalancerIPModeProxy)}}
	s.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "other", Subresource: "status", FieldsV1: metav1.NewFieldsV1(`{"f:status":{"f:loadBalancer":{"f:ingress":{}}}}`)}}
}

func TestEverySiteMayUseTheSameAddressAndPortOnce(t *testing.T) {
	c := &cluster{t: t}
	c.add("a", "oslo", "192.168.7.99", 80)
	c.add("b", "bergen", " 192.168.7.99\n", 80)
	c.add("c", "oslo", "192.168.7.99", 443)
	c.add("d", "oslo", "192.168.7.99", 80)
	c.add("e", nodeconfig.AllSites, "192.168.7.99", 80)
	c.add("f", "bergen", "", 80)
	c.add("g", nodeconfig.AllSites, "", 8080)
	c.add("h", "oslo", "", 8080)
	const lan = "LANAddress 192.168.7.99"
	c.require(lan, lan, lan, PortInUse, PortInUse, "NodeAddresses 192.168.7.11", "NodeAddresses 192.168.7.11 192.168.7.12", PortInUse)
	require.Contains(t, Condition(&c.services[3]).Message, "shop/a has TCP port 80")
}

func TestAnOlderServiceCannotTakeAPortByAnEdit(t *testing.T) {
	c := &cluster{t: t}
	c.add("old", "oslo", "192.168.7.98", 80)
	c.add("new", "oslo", "192.168.7.99", 80)
	c.require("LANAddress 192.168.7.98", "LANAddress 192.168.7.99")
	c.services[0].Annotations[nodeconfig.LANAddressAnnotation] = "192.168.7.99"
	c.require(PortInUse, "LANAddress 192.168.7.99")
}

func TestBadAddressesAndTheHostsOwnPortsAreRefused(t *testing.T) {
	c := &cluster{t: t}
	for _, address := range []string{"192.168.7.99/24", "till", "127.0.0.1", "224.0.0.1", "fd00::1"} {
		c.add(address, "oslo", address, 80)
	}
	c.add("ssh", "oslo", "", 22)
	c.add("kubelet", "oslo", "", 10250)
	c.add("git", "oslo", "192.168.7.99", 22)
	c.require(InvalidAddress, InvalidAddress, InvalidAddress, InvalidAddress, InvalidAddress, PortInUse, PortInUse, "LANAddress 192.168.7.99")
}

func TestServicesOfAnotherLoadBalancerAreLeftToIt(t *testing.T) {
	c := &cluster{t: t}
	c.add("first", "bergen", "", 80)
	c.add("classy", "bergen", "", 81).Spec.LoadBalancerClass = new("example.com/lb")
	c.require("NodeAddresses 192.168.7.11", "-")

	serveByOther(&c.services[0])
	c.add("new", "bergen", "", 82)
	c.add("ours", "bergen", "", 83).Spec.LoadBalancerClass = new(nodeconfig.LoadBalancerClass)
	c.add("annotated", "bergen", "192.168.7.99", 84)
	serveByOther(c.add("taken", "bergen", "192.168.7.98", 85))
	c.require("- 10.0.0.200", "-", "-", "NodeAddresses 192.168.7.11", "LANAddress 192.168.7.99", OtherLoadBalancer+" 10.0.0.200")

	c.isDisabled = true
	c.require("- 10.0.0.200", "-", "-", "-", "-", "- 10.0.0.200")
}

func TestAnAddressThatAnotherLoadBalancerRemovesIsNotWrittenAgain(t *testing.T) {
	c := &cluster{t: t}
	c.add("till", "bergen", "", 80)
	c.add("unopened", "bodo", "", 80)
	c.require("NodeAddresses 192.168.7.11", NoNodes)
	c.services[0].Status.LoadBalancer.Ingress, c.services[1].Labels[nodeconfig.SiteLabel] = nil, "bergen"
	c.require(OtherLoadBalancer, "NodeAddresses 192.168.7.11")
}
