package services

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// convert passes a value through JSON.
func convert[To, From any](t *testing.T, from From) (to To) {
	t.Helper()
	data, err := json.Marshal(from)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &to))
	return to
}

type subnet netip.Prefix

func (s subnet) CanAnswerAt(address netip.Addr) bool { return netip.Prefix(s).Contains(address) }

// shopTopology is that of the node a, whose site also has b.
func shopTopology() Topology {
	return Topology{
		Address: netip.MustParseAddr("192.168.7.11"), Edge: true, PodSubnet: netip.MustParsePrefix("10.208.0.0/12"), LANs: subnet(netip.MustParsePrefix("192.168.7.0/24")),
		Nodes: network.Nodes{"a": {PodCIDR: netip.MustParsePrefix("10.208.1.0/24"), Pool: "tills"}, "b": {PodCIDR: netip.MustParsePrefix("10.208.2.0/24"), Pool: "office"}},
	}
}

func shopFilter() nodeFilter {
	return nodeFilter{Topology: shopTopology(), siteAndPool: siteAndPool{Site: "oslo", Pool: "tills"}, node: "a", bySite: true, isStarting: func(endpoint) bool { return false }}
}

func newService(name, site string) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, Labels: map[string]string{nodeconfig.SiteLabel: site}, Annotations: map[string]string{}},
		Spec:       corev1.ServiceSpec{ClusterIP: "10.96.0.9"},
	}
}

// newSlice takes endpoints as "ADDRESS NODE [unready]", with "-" for no node.
func newSlice(service *corev1.Service, endpoints ...string) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: service.Namespace, Name: service.Name + "-1", Labels: labels.Merge(service.Labels, labels.Set{discoveryv1.LabelServiceName: service.Name}),
		},
		Ports: []discoveryv1.EndpointPort{{Protocol: new(corev1.ProtocolTCP), Port: new(int32(8080))}},
	}
	for _, text := range endpoints {
		var address, node, state string
		_, _ = fmt.Sscan(text, &address, &node, &state)
		e := discoveryv1.Endpoint{Addresses: []string{address}, Conditions: discoveryv1.EndpointConditions{Ready: new(state == "")}, Hostname: &node}
		if node != "-" {
			e.NodeName = &node
		}
		slice.Endpoints = append(slice.Endpoints, e)
	}
	return slice
}

func filterOne(t *testing.T, p nodeFilter, s *corev1.Service, endpoints ...string) filtered {
	return p.filter(serviceWithSlices{convert[*service](t, s), []*endpointSlice{convert[*endpointSlice](t, newSlice(s, endpoints...))}})
}

func TestANodeUsesOnlyTheEndpointsThatItCanReach(t *testing.T) {
	const own, peer, remotePod, remoteHost, external = "10.208.1.5 a", "10.208.2.5 b", "10.208.9.5 z", "192.168.7.11 z", "203.0.113.9 -"
	annotate := func(value string) func(*nodeFilter, *corev1.Service) {
		return func(_ *nodeFilter, s *corev1.Service) { s.Annotations[topologyAnnotation] = value }
	}
	losePeer := func(p *nodeFilter, _ *corev1.Service) { p.LostPeers = []string{"b"} }
	for name, c := range map[string]struct {
		edit      func(*nodeFilter, *corev1.Service)
		all, want []string
	}{
		"pods of other sites":                  {nil, []string{own, remotePod, peer, external}, []string{own, peer, external}},
		"only pods of other sites":             {nil, []string{remotePod, "10.208.9.6 -"}, nil},
		"a pod address without a node":         {nil, []string{"10.208.2.6 -"}, []string{"10.208.2.6 -"}},
		"a remote host beside an own endpoint": {nil, []string{remoteHost, peer}, []string{peer}},
		"only a remote host":                   {nil, []string{remoteHost, remotePod}, []string{remoteHost}},
		"filtering by site turned off":         {func(p *nodeFilter, _ *corev1.Service) { p.bySite = false }, []string{own, remotePod}, []string{own, remotePod}},
		"another pod network":                  {func(p *nodeFilter, _ *corev1.Service) { p.Nodes = nil }, []string{own, remotePod}, []string{own, remotePod}},
		"an unknown pod subnet":                {func(p *nodeFilter, _ *corev1.Service) { p.PodSubnet = netip.Prefix{} }, []string{own, remotePod}, []string{own}},
		"a lost peer":                          {losePeer, []string{own, peer}, []string{own}},
		"a lost peer with the last ready one":  {losePeer, []string{own + " unready", peer, remotePod}, []string{own + " unready", peer}},
		"a lost peer of a StatefulSet's Service": {
			func(p *nodeFilter, s *corev1.Service) { losePeer(p, s); s.Spec.PublishNotReadyAddresses = true }, []string{own, peer}, []string{own, peer},
		},
		"OpenYurt's node topology": {annotate("kubernetes.io/hostname"), []string{own, peer}, []string{own}},
		"OpenYurt's pool topology": {annotate("openyurt.io/nodepool"), []string{own, peer, external}, []string{own}},
	} {
		p, s := shopFilter(), newService("till", nodeconfig.AllSites)
		if c.edit != nil {
			c.edit(&p, s)
		}
		got := convert[discoveryv1.EndpointSlice](t, filterOne(t, p, s, c.all...).slices[0].document)
		require.ElementsMatch(t, newSlice(s, c.want...).Endpoints, got.Endpoints, name)
	}
}

func TestAServiceOfAnotherSiteIsHidden(t *testing.T) {
	require.Zero(t, filterOne(t, shopFilter(), newService("till", "bergen"), "10.208.9.5 z"))
}

func TestAnExternalIPBelongsToTheSitesThatHaveAnEndpoint(t *testing.T) {
	s := newService("till", nodeconfig.AllSites)
	s.Spec.ExternalIPs = []string{"192.168.7.99"}
	for endpoint, want := range map[string]int{"10.208.2.5 b unready": 1, "10.208.9.5 z": 0} {
		require.Len(t, convert[corev1.Service](t, filterOne(t, shopFilter(), s, endpoint).services[0].document).Spec.ExternalIPs, want, endpoint)
	}
}

func TestKubeProxyGetsTheLoadBalancerAddressOfItsOwnSite(t *testing.T) {
	const lan, nodes, local, remote = nodeconfig.ServedAtLANAddress, nodeconfig.ServedAtNodeAddresses, "10.208.1.5 a", "10.208.9.5 z"
	for name, c := range map[string]struct {
		site, reason, stored, endpoint, wantVIP string
		wantLAN                                 *LANService
	}{
		"a LAN address":                {"oslo", lan, "192.168.7.99", local, "192.168.7.99", &LANService{HasLocalEndpoint: true}},
		"an endpoint only on the peer": {"oslo", lan, "192.168.7.99", "10.208.2.5 b", "192.168.7.99", &LANService{NeedsOtherNode: true}},
		"an address outside the LAN":   {"oslo", lan, "8.8.8.8", local, "", &LANService{HasLocalEndpoint: true}},
		"the nodes' addresses":         {"oslo", nodes, "192.168.7.12", local, "192.168.7.11", nil},
		"all sites, with an endpoint":  {nodeconfig.AllSites, nodes, "10.0.0.1", local, "192.168.7.11", nil},
		"all sites, without one":       {nodeconfig.AllSites, lan, "192.168.7.99", remote, "", nil},
		"another load balancer":        {"oslo", "", "192.168.7.99", local, "", nil},
	} {
		s := newService("till", c.site)
		s.Spec.Type, s.Spec.ExternalTrafficPolicy = corev1.ServiceTypeLoadBalancer, corev1.ServiceExternalTrafficPolicyLocal
		want := []corev1.LoadBalancerIngress{{IP: c.stored, IPMode: new(corev1.LoadBalancerIPModeProxy)}}
		s.Status.LoadBalancer.Ingress = want
		if c.reason != "" {
			s.Status.Conditions = []metav1.Condition{{Type: nodeconfig.LoadBalancerCondition, Status: metav1.ConditionTrue, Reason: c.reason}}
		}
		if c.wantVIP != "" {
			want = []corev1.LoadBalancerIngress{{IP: c.wantVIP, IPMode: new(corev1.LoadBalancerIPModeVIP)}}
		}
		if c.wantLAN != nil {
			c.wantLAN.Name, c.wantLAN.Address = "default/till", netip.MustParseAddr(c.stored)
		}
		got := filterOne(t, shopFilter(), s, c.endpoint)
		require.Equal(t, want, convert[corev1.Service](t, got.services[0].document).Status.LoadBalancer.Ingress, name)
		require.Equal(t, c.wantLAN, got.lanService, name)
	}
}

func TestOpenYurtsAnnotationLimitsANodePortToSomePools(t *testing.T) {
	for list, want := range map[string]bool{"tills": false, "office": true, "": true, "*": false, "*, -tills": true, "-office,*": false, "tills,-tills": false} {
		s := newService("till", "oslo")
		s.Spec.Type, s.Annotations[listenAnnotation] = corev1.ServiceTypeNodePort, list
		require.Equal(t, want, filterOne(t, shopFilter(), s).services[0].hiddenFromKubeProxy, list)
	}
}
