package status

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/loadbalancer"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestServicesThatCannotAnswerAreReported(t *testing.T) {
	inSite := func(name, site string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: "shop", Name: name, Labels: map[string]string{nodeconfig.SiteLabel: site}}
	}
	o := &observed{nodesListed: true, nodes: []corev1.Node{{ObjectMeta: inSite("box", "oslo")}}}
	o.nodes[0].Status.Conditions = []corev1.NodeCondition{{Type: nodeconfig.LANAddressCondition, Status: corev1.ConditionTrue, Message: "the device uses it"}}
	require.Empty(t, o.checkLANAddresses(), "a condition that is left after a rollback")

	const featureDisabled = false
	for name, address := range map[string]string{"good": "192.168.7.99", "bad": "fd00::1"} {
		service := corev1.Service{ObjectMeta: inSite(name, "oslo"), Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer}}
		service.Annotations = map[string]string{nodeconfig.LANAddressAnnotation: address}
		o.services = append(o.services, *loadbalancer.Plan([]corev1.Service{service}, nil, featureDisabled)[0].After)
	}
	o.services = append(o.services, corev1.Service{ObjectMeta: inSite("typo", "olso")}, corev1.Service{ObjectMeta: inSite("all", nodeconfig.AllSites)})
	findings := append(o.checkServices(), o.checkLANAddresses()...)
	require.Equal(t, []Code{LoadBalancerPending, ServiceSiteUnknown, LANAddressUnusable}, lists.Map(findings, func(f Finding) Code { return f.Code }))
	require.Equal(t, "Service shop/bad", findings[0].Object)
	require.Contains(t, findings[0].Cause, `"fd00::1"`)
	require.Contains(t, findings[0].NextStep, "set it to one free IPv4 address")
}
