// Package netpol interprets NetworkPolicies: it compiles them to the rules of a site, and tells where they apply. It
// does no I/O.
package netpol

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	netutils "k8s.io/utils/net"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/netpol/siterules"
)

// Compile returns the rules of a site, whatever the order of its arguments. pods are those on the site's nodes: no
// other pod can reach them. policies and namespaces, which has each one's labels, must cover those pods' namespaces.
func Compile(policies []networkingv1.NetworkPolicy, pods []corev1.Pod, namespaces map[string]labels.Set) *siterules.Site {
	c := compiler{pods: lists.Filter(pods, func(pod corev1.Pod) bool { return isOnPodNetwork(&pod) }), namespaces: namespaces, inNamespace: map[string][]int{}, portNames: sets.New[string]()}
	slices.SortFunc(c.pods, func(a, b corev1.Pod) int { return cmp.Compare(a.UID, b.UID) })
	for i := range c.pods {
		c.inNamespace[c.pods[i].Namespace] = append(c.inNamespace[c.pods[i].Namespace], i)
	}
	policies = slices.Clone(policies)
	slices.SortFunc(policies, func(a, b networkingv1.NetworkPolicy) int { return cmp.Compare(nameOf(&a), nameOf(&b)) })
	site := &siterules.Site{Ingress: c.direction(policies, networkingv1.PolicyTypeIngress), Egress: c.direction(policies, networkingv1.PolicyTypeEgress)}
	for i := range c.pods {
		site.Pods = append(site.Pods, c.pod(&c.pods[i]))
	}
	return site
}

type compiler struct {
	pods       []corev1.Pod
	namespaces map[string]labels.Set
	// inNamespace has indexes of pods.
	inNamespace map[string][]int
	// portNames are those that the compiled rules use.
	portNames sets.Set[string]
}

func (c compiler) direction(policies []networkingv1.NetworkPolicy, policyType networkingv1.PolicyType) (direction siterules.Direction) {
	open := sets.KeySet(c.inNamespace)
	for i := range policies {
		policy := &policies[i]
		// The API server defaults policyTypes.
		if !slices.Contains(policy.Spec.PolicyTypes, policyType) {
			continue
		}
		open.Delete(policy.Namespace)
		selected := c.selectPods(policy.Namespace, parseSelector(&policy.Spec.PodSelector))
		if len(selected) > 0 {
			direction.Policies = append(direction.Policies, siterules.Policy{Name: nameOf(policy), Pods: selected, Rules: c.rules(policy, policyType)})
		}
	}
	direction.NamespacesWithoutPolicy = sets.List(open)
	return direction
}

func (c compiler) rules(policy *networkingv1.NetworkPolicy, policyType networkingv1.PolicyType) []siterules.Rule {
	if policyType == networkingv1.PolicyTypeIngress {
		return lists.Map(policy.Spec.Ingress, func(r networkingv1.NetworkPolicyIngressRule) siterules.Rule {
			return c.rule(policy.Namespace, r.From, r.Ports)
		})
	}
	return lists.Map(policy.Spec.Egress, func(r networkingv1.NetworkPolicyEgressRule) siterules.Rule {
		return c.rule(policy.Namespace, r.To, r.Ports)
	})
}

func (c compiler) rule(namespace string, peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) siterules.Rule {
	rule := siterules.Rule{Ports: lists.Map(ports, c.port)}
	if len(peers) == 0 {
		rule.Blocks = []siterules.Block{{CIDR: netip.PrefixFrom(netip.IPv4Unspecified(), 0)}}
	}
	for _, peer := range peers {
		switch {
		case peer.IPBlock != nil:
			if block, isIPv4 := parseBlock(peer.IPBlock); isIPv4 {
				rule.Blocks = append(rule.Blocks, block)
			}
		case peer.NamespaceSelector != nil:
			ofNamespaces, ofPods := parseSelector(peer.NamespaceSelector), labels.Everything()
			if peer.PodSelector != nil {
				ofPods = parseSelector(peer.PodSelector)
			}
			for name, set := range c.namespaces {
				if ofNamespaces.Matches(set) {
					rule.Pods = append(rule.Pods, c.selectPods(name, ofPods)...)
				}
			}
		default:
			rule.Pods = append(rule.Pods, c.selectPods(namespace, parseSelector(peer.PodSelector))...)
		}
	}
	slices.Sort(rule.Pods)
	rule.Pods = slices.Compact(rule.Pods)
	return rule
}

func (c compiler) selectPods(namespace string, selector labels.Selector) []int {
	return lists.Filter(c.inNamespace[namespace], func(i int) bool { return selector.Matches(labels.Set(c.pods[i].Labels)) })
}

func (c compiler) port(port networkingv1.NetworkPolicyPort) siterules.Port {
	protocol := siterules.Protocol(*cmp.Or(port.Protocol, new(corev1.ProtocolTCP)))
	switch {
	case port.Port == nil:
		return siterules.Port{Protocol: protocol, Last: math.MaxUint16}
	case port.Port.Type == intstr.String:
		c.portNames.Insert(port.Port.StrVal)
		return siterules.Port{Protocol: protocol, Name: port.Port.StrVal}
	}
	return siterules.Port{Protocol: protocol, First: uint16(port.Port.IntVal), Last: uint16(*cmp.Or(port.EndPort, &port.Port.IntVal))}
}

func (c compiler) pod(pod *corev1.Pod) siterules.Pod {
	compiled := siterules.Pod{UID: string(pod.UID)}
	// The kubelet knows a static pod by the hash in its mirror pod. A hash has no hyphen, so the annotation cannot name
	// an ordinary pod.
	if hash := pod.Annotations[corev1.MirrorPodAnnotationKey]; hash != "" && !strings.Contains(hash, "-") {
		compiled.UID = hash
	}
	if address, err := netip.ParseAddr(pod.Status.PodIP); err == nil && address.Is4() {
		compiled.Address = address
	}
	for _, port := range namedPorts(pod) {
		if number := uint16(port.ContainerPort); c.portNames.Has(port.Name) {
			compiled.Ports = append(compiled.Ports, siterules.Port{Protocol: siterules.Protocol(cmp.Or(port.Protocol, corev1.ProtocolTCP)), Name: port.Name, First: number, Last: number})
		}
	}
	return compiled
}

func parseBlock(block *networkingv1.IPBlock) (parsed siterules.Block, isIPv4 bool) {
	parsed = siterules.Block{CIDR: parsePrefix(block.CIDR), Except: lists.Map(block.Except, parsePrefix)}
	return parsed, parsed.CIDR.IsValid() && !slices.Contains(parsed.Except, netip.Prefix{})
}

// parsePrefix returns the zero value for anything but IPv4. It accepts the leading zeros that old objects may have.
func parsePrefix(text string) netip.Prefix {
	_, network, err := netutils.ParseCIDRSloppy(text)
	if err != nil || network.IP.To4() == nil {
		return netip.Prefix{}
	}
	ones, bits := network.Mask.Size()
	return netip.PrefixFrom(netip.AddrFrom4([4]byte(network.IP.To4())), ones-(bits-32))
}
