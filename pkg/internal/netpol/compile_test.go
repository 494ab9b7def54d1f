package netpol_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/netpol"
	"github.com/yurtadm/yurtadm/pkg/internal/netpol/siterules"
)

// cluster is one site, whose node N has the podCIDR 10.244.N.0/24.
type cluster struct {
	namespaces map[string]labels.Set
	pods       []corev1.Pod
	policies   []networkingv1.NetworkPolicy
}

// endpoint has no pod if it is outside the pod network.
type endpoint struct {
	address netip.Addr
	pod     *corev1.Pod
}

type connection struct {
	from, to endpoint
	protocol corev1.Protocol
	port     int32
}

func matches(selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(set)
}

// allows follows the API's documentation word by word, and shares no code with the compiler.
func (c cluster) allows(conn connection) bool {
	return conn.from == conn.to || c.sideAllows(networkingv1.PolicyTypeEgress, conn.from, conn.to, conn) && c.sideAllows(networkingv1.PolicyTypeIngress, conn.to, conn.from, conn)
}

func (c cluster) sideAllows(policyType networkingv1.PolicyType, own, other endpoint, conn connection) bool {
	isolated := false
	for _, policy := range c.policies {
		if own.pod == nil || policy.Namespace != own.pod.Namespace || !slices.Contains(policy.Spec.PolicyTypes, policyType) || !matches(&policy.Spec.PodSelector, own.pod.Labels) {
			continue
		}
		isolated = true
		rules := policy.Spec.Egress
		if policyType == networkingv1.PolicyTypeIngress {
			rules = lists.Map(policy.Spec.Ingress, func(r networkingv1.NetworkPolicyIngressRule) networkingv1.NetworkPolicyEgressRule {
				return networkingv1.NetworkPolicyEgressRule{Ports: r.Ports, To: r.From}
			})
		}
		isPeer := func(peer networkingv1.NetworkPolicyPeer) bool { return c.isPeer(policy.Namespace, peer, other) }
		for _, rule := range rules {
			if (len(rule.To) == 0 || slices.ContainsFunc(rule.To, isPeer)) && (len(rule.Ports) == 0 || slices.ContainsFunc(rule.Ports, conn.hasPort)) {
				return true
			}
		}
	}
	return !isolated
}

func (c cluster) isPeer(namespace string, peer networkingv1.NetworkPolicyPeer, e endpoint) bool {
	contains := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(e.address) }
	switch {
	case peer.IPBlock != nil:
		return contains(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, contains)
	case e.pod == nil || peer.PodSelector != nil && !matches(peer.PodSelector, e.pod.Labels):
		return false
	case peer.NamespaceSelector == nil:
		return e.pod.Namespace == namespace
	}
	return matches(peer.NamespaceSelector, c.namespaces[e.pod.Namespace])
}

func (conn connection) hasPort(port networkingv1.NetworkPolicyPort) bool {
	switch {
	case port.Protocol == nil && conn.protocol != corev1.ProtocolTCP, port.Protocol != nil && conn.protocol != *port.Protocol:
		return false
	case port.Port == nil:
		return true
	case port.Port.Type == intstr.String:
		return conn.to.pod != nil && slices.Contains(conn.to.pod.Spec.Containers[0].Ports, corev1.ContainerPort{Name: port.Port.StrVal, Protocol: conn.protocol, ContainerPort: conn.port})
	case port.EndPort != nil:
		return port.Port.IntVal <= conn.port && conn.port <= *port.EndPort
	}
	return port.Port.IntVal == conn.port
}

type generator struct{ *rand.Rand }

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func upTo[T any](g generator, n int, next func() T) (items []T) {
	for range g.IntN(n + 1) {
		items = append(items, next())
	}
	return items
}

func (g generator) labelSet() labels.Set {
	return pick(g, nil, labels.Set{"a": "1"}, labels.Set{"a": "2"}, labels.Set{"a": "1", "b": "1"})
}

func (g generator) selector() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: pick(g, nil, g.labelSet()), MatchExpressions: pick(g, nil, nil, []metav1.LabelSelectorRequirement{pick(g,
		metav1.LabelSelectorRequirement{Key: "a", Operator: metav1.LabelSelectorOpNotIn, Values: []string{"1"}},
		metav1.LabelSelectorRequirement{Key: "b", Operator: metav1.LabelSelectorOpDoesNotExist},
	)})}
}

func (g generator) peer() networkingv1.NetworkPolicyPeer {
	except := func() string { return pick(g, "10.244.0.0/24", "10.244.0.4/30", "10.244.1.3/32", "10.244.1.0/29") }
	block := pick(g,
		networkingv1.IPBlock{CIDR: "0.0.0.0/0", Except: append(upTo(g, 2, except), pick(g, "192.0.2.0/25", "128.0.0.0/1", "0.0.0.0/8"))},
		networkingv1.IPBlock{CIDR: "10.244.7.7/16", Except: upTo(g, 3, except)},
		networkingv1.IPBlock{CIDR: pick(g, "192.0.2.128/25", "255.255.255.254/31", "::/0")},
	)
	return pick(g, []networkingv1.NetworkPolicyPeer{
		{PodSelector: g.selector()}, {NamespaceSelector: g.selector()}, {PodSelector: g.selector(), NamespaceSelector: g.selector()}, {IPBlock: &block},
	}...)
}

func (g generator) protocol() corev1.Protocol {
	return pick(g, corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP)
}

func (g generator) port() networkingv1.NetworkPolicyPort {
	number := intstr.FromInt32(80 + g.Int32N(3))
	port := pick(g, []networkingv1.NetworkPolicyPort{
		{}, {Port: &number}, {Port: &number, EndPort: new(pick[int32](g, 82, 65535))}, {Port: new(intstr.FromString(pick(g, "web", "db")))},
	}...)
	port.Protocol = pick(g, nil, new(g.protocol()))
	return port
}

func (g generator) cluster() cluster {
	c := cluster{namespaces: map[string]labels.Set{"x": g.labelSet(), "y": g.labelSet(), "z": g.labelSet()}}
	for i := range 7 {
		node := g.IntN(2)
		ports := lists.Map([]string{"web", "db"}[g.IntN(3):], func(name string) corev1.ContainerPort {
			return corev1.ContainerPort{Name: name, Protocol: g.protocol(), ContainerPort: 80 + g.Int32N(3)}
		})
		c.pods = append(c.pods, corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: pick(g, "x", "y", "z"), UID: types.UID(fmt.Sprint("pod-", i)), Labels: g.labelSet()},
			Spec:       corev1.PodSpec{NodeName: fmt.Sprint(node), Containers: []corev1.Container{{Ports: ports}}},
			Status:     corev1.PodStatus{PodIP: fmt.Sprintf("10.244.%d.%d", node, i+2)},
		})
	}
	both := []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress}
	for i := range 1 + g.IntN(5) {
		c.policies = append(c.policies, networkingv1.NetworkPolicy{
			ObjectMeta: metav1.ObjectMeta{Namespace: pick(g, "x", "y"), Name: fmt.Sprint(i)},
			Spec: networkingv1.NetworkPolicySpec{
				PodSelector: *g.selector(), PolicyTypes: pick(g, both, both[:1], both[1:]),
				Ingress: upTo(g, 2, func() networkingv1.NetworkPolicyIngressRule {
					return networkingv1.NetworkPolicyIngressRule{From: upTo(g, 2, g.peer), Ports: upTo(g, 3, g.port)}
				}),
				Egress: upTo(g, 2, func() networkingv1.NetworkPolicyEgressRule {
					return networkingv1.NetworkPolicyEgressRule{To: upTo(g, 2, g.peer), Ports: upTo(g, 3, g.port)}
				}),
			},
		})
	}
	return c
}

// filterOf takes the rules the whole way from the controller's cache to a node. In the API, the node's own pods have
// each other's addresses, as they may after an offline reboot. It adds pods that have ended or use the host's network.
func (c cluster) filterOf(t *testing.T, node string) siterules.Filter {
	local := map[netip.Addr]siterules.LocalPod{}
	var inAPI []corev1.Pod
	outdated := ""
	for _, pod := range c.pods {
		stale, onHost := *pod.DeepCopy(), *pod.DeepCopy()
		stale.UID, stale.Labels, stale.Status.Phase = pod.UID+"-ended", nil, corev1.PodSucceeded
		onHost.UID, onHost.Spec.HostNetwork, onHost.Status.PodIP = pod.UID+"-host", true, "192.0.2.1"
		if pod.Spec.NodeName == node {
			local[netip.MustParseAddr(pod.Status.PodIP)] = siterules.LocalPod{UID: string(pod.UID)}
			pod.Status.PodIP, outdated = outdated, pod.Status.PodIP
		}
		inAPI = append(inAPI, *netpol.StripPod(&pod), *netpol.StripPod(&stale), *netpol.StripPod(&onHost))
	}
	data, err := netpol.Compile(c.policies, inAPI, c.namespaces).Encode()
	require.NoError(t, err)
	site, err := siterules.Decode(data)
	require.NoError(t, err)
	return site.Resolve(netip.MustParsePrefix("10.244."+node+".0/24"), local)
}

// passes reports whether a list allows a connection. Its Open has the addresses that no policy isolates.
func passes(list siterules.Allowlist, own endpoint, conn connection) bool {
	return list.Open.Contains(siterules.AddressAsNumber(own.address)) || slices.ContainsFunc(list.Flows, func(f siterules.Flow) bool {
		return f.Sources.Contains(siterules.AddressAsNumber(conn.from.address)) && f.Destinations.Contains(siterules.AddressAsNumber(conn.to.address)) &&
			(f.Protocol == "" || string(f.Protocol) == string(conn.protocol) && f.Ports.Contains(uint32(conn.port)))
	})
}

func TestCompiledRulesAllowExactlyWhatThePoliciesDo(t *testing.T) {
	verdicts := map[bool]int{}
	for seed := range uint64(400) {
		c := generator{rand.New(rand.NewPCG(seed, 0))}.cluster()
		filters := map[string]siterules.Filter{"0": c.filterOf(t, "0"), "1": c.filterOf(t, "1")}
		endpoints := lists.Map([]string{"192.0.2.1", "192.0.2.128", "255.255.255.254"}, func(a string) endpoint { return endpoint{address: netip.MustParseAddr(a)} })
		for i := range c.pods {
			endpoints = append(endpoints, endpoint{netip.MustParseAddr(c.pods[i].Status.PodIP), &c.pods[i]})
		}
		for _, from := range endpoints {
			for _, to := range endpoints {
				for _, protocol := range []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolSCTP, "ICMP"} {
					for _, port := range []int32{79, 80, 81, 82, 83} {
						conn := connection{from, to, protocol, port}
						got := from == to || (from.pod == nil || passes(filters[from.pod.Spec.NodeName].Egress, from, conn)) &&
							(to.pod == nil || passes(filters[to.pod.Spec.NodeName].Ingress, to, conn))
						if verdicts[got]++; got != c.allows(conn) {
							t.Fatalf("seed %d: %s to %s at %s port %d is allowed: %t\n%v", seed, from.address, to.address, protocol, port, got, c.policies)
						}
					}
				}
			}
		}
	}
	require.Greater(t, min(verdicts[true], verdicts[false]), 50_000, "the generator must give both verdicts often")
}

func TestRulesDoNotDependOnTheOrderOfObjects(t *testing.T) {
	for seed := range uint64(50) {
		c := generator{rand.New(rand.NewPCG(seed, 1))}.cluster()
		first := netpol.Compile(c.policies, c.pods, c.namespaces)
		slices.Reverse(c.policies)
		slices.Reverse(c.pods)
		require.Equal(t, first, netpol.Compile(c.policies, c.pods, c.namespaces))
	}
}

func TestUnlistedPodIsDeniedUnlessItsNamespaceHasNoPolicy(t *testing.T) {
	pod := func(namespace string) corev1.Pod {
		return corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, UID: types.UID(namespace)}, Spec: corev1.PodSpec{NodeName: "n"}}
	}
	const uidOnNode = "f00d" // A static pod's UID on its node is not that of its mirror pod.
	static := pod("shop")
	static.UID, static.Annotations = "mirror", map[string]string{corev1.MirrorPodAnnotationKey: uidOnNode}
	site := netpol.Compile([]networkingv1.NetworkPolicy{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop"},
		Spec:       networkingv1.NetworkPolicySpec{PodSelector: metav1.LabelSelector{MatchLabels: labels.Set{"a": "1"}}, PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}},
	}}, []corev1.Pod{pod("shop"), pod("open"), *netpol.StripPod(&static)}, nil)
	address := netip.MustParseAddr("10.244.0.2")
	for local, want := range map[siterules.LocalPod][2]bool{
		{UID: "shop"}: {true, true}, {UID: uidOnNode}: {true, true}, {UID: "new", Namespace: "open"}: {true, true},
		{UID: "new", Namespace: "shop"}: {false, true}, {UID: "new", Namespace: "unknown"}: {false, false}, {UID: "new"}: {false, false},
	} {
		filter := site.Resolve(netip.MustParsePrefix("10.244.0.0/24"), map[netip.Addr]siterules.LocalPod{address: local})
		require.Equal(t, want, [2]bool{filter.Ingress.Open.Contains(siterules.AddressAsNumber(address)), filter.Egress.Open.Contains(siterules.AddressAsNumber(address))}, "%+v", local)
		require.False(t, filter.Ingress.Open.Contains(siterules.AddressAsNumber(address.Next())), "an address that is not allocated yet")
		require.Equal(t, want[0], filter.Ingress.Open.Contains(siterules.AddressAsNumber(netip.MustParseAddr("224.0.0.251"))), "multicast")
	}
}

func TestInvalidRulesAreRejected(t *testing.T) {
	for _, rule := range []siterules.Rule{
		{Pods: []int{0}}, {Blocks: []siterules.Block{{}}}, {Ports: []siterules.Port{{Protocol: "tcp accept"}}},
	} {
		data, err := (&siterules.Site{Egress: siterules.Direction{Policies: []siterules.Policy{{Name: "a/b", Rules: []siterules.Rule{rule}}}}}).Encode()
		require.NoError(t, err)
		_, err = siterules.Decode(data)
		require.ErrorContains(t, err, `the policy "a/b" has an invalid`)
	}
}
