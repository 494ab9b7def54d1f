// Package loadbalancer decides which Services of type LoadBalancer the nodes serve, and at which addresses. It does no I/O.
// It is unrelated to the load balancer for the API servers on each host.
package loadbalancer

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// The reasons for which a Service's nodeconfig.LoadBalancerCondition is not true.
const (
	InvalidAddress    = "InvalidAddress"
	PortInUse         = "PortInUse"
	OtherLoadBalancer = "OtherLoadBalancer"
	NoNodes           = "NoNodes"
)

// FieldManager writes the status.
const FieldManager = "yurtadm-load-balancer"

// maxListedNodes limits the addresses in a Service's status. The other nodes answer too.
const maxListedNodes = 16

// Change is a Service with its current status, and with the one that it should have.
type Change struct{ Before, After *corev1.Service }

// Plan returns the changes of status. It changes none of its arguments.
func Plan(services []corev1.Service, nodes []corev1.Node, isDisabled bool) (changes []Change) {
	p := planner{nodeAddresses: addressesBySite(nodes), owners: map[listener]map[string]string{}}
	var concerned []*corev1.Service
	for i := range services {
		if s := &services[i]; s.Spec.Type == corev1.ServiceTypeLoadBalancer || Condition(s) != nil {
			concerned = append(concerned, s)
			p.hasOtherDefault = p.hasOtherDefault || s.Spec.LoadBalancerClass == nil && isServedByOther(s)
		}
	}
	// A Service that is being served keeps its port. Among the others, the oldest gets it.
	slices.SortFunc(concerned, func(a, b *corev1.Service) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(nameOf(a), nameOf(b)))
	})
	for _, before := range concerned {
		after := *before
		after.Status = *before.Status.DeepCopy()
		if !isServedByOther(before) {
			after.Status.LoadBalancer.Ingress = nil
		}
		if isDisabled || !p.isResponsibleFor(before) {
			meta.RemoveStatusCondition(&after.Status.Conditions, nodeconfig.LoadBalancerCondition)
		} else {
			p.serve(before, &after.Status)
		}
		if !equality.Semantic.DeepEqual(before.Status, after.Status) {
			changes = append(changes, Change{before, after.DeepCopy()})
		}
	}
	return changes
}

// Condition returns nil for a Service that yurtadm's load balancer is not responsible for.
func Condition(s *corev1.Service) *metav1.Condition {
	return meta.FindStatusCondition(s.Status.Conditions, nodeconfig.LoadBalancerCondition)
}

// IsServed reports whether the nodes serve a Service.
func IsServed(s *corev1.Service) bool {
	return meta.IsStatusConditionTrue(s.Status.Conditions, nodeconfig.LoadBalancerCondition)
}

// SplitMessage returns the two parts of a false condition's message.
func SplitMessage(condition *metav1.Condition) (cause, nextStep string) {
	if i := strings.LastIndex(condition.Message, "; "); i >= 0 {
		return condition.Message[:i], condition.Message[i+2:]
	}
	return condition.Message, ""
}

// rank is lowest for a Service that is served with its current spec.
func rank(s *corev1.Service) int {
	if IsServed(s) && Condition(s).Message == describe(s) {
		return 0
	}
	return 1
}

func nameOf(s *corev1.Service) string { return s.Namespace + "/" + s.Name }

func siteOf(s *corev1.Service) string {
	return cmp.Or(s.Labels[nodeconfig.SiteLabel], nodeconfig.AllSites)
}

// isServedByOther reports whether another load balancer has written a Service's addresses.
func isServedByOther(s *corev1.Service) bool {
	return len(s.Status.LoadBalancer.Ingress) > 0 && (!IsServed(s) || slices.ContainsFunc(s.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager != FieldManager && entry.Subresource == "status" && entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.GetRawString(), `"f:ingress"`)
	}))
}

// wasClearedByOther reports whether another load balancer has removed our address, as one does that has none to give.
// Writing it again would never end.
func wasClearedByOther(s *corev1.Service) bool {
	condition := Condition(s)
	return s.Spec.LoadBalancerClass == nil && len(s.Status.LoadBalancer.Ingress) == 0 && condition != nil && (IsServed(s) || condition.Reason == OtherLoadBalancer)
}

// IsRefused reports whether yurtadm's load balancer is responsible for a Service, and cannot serve it.
func IsRefused(s *corev1.Service) bool {
	return meta.IsStatusConditionFalse(s.Status.Conditions, nodeconfig.LoadBalancerCondition)
}

type planner struct {
	nodeAddresses map[string][]string
	// hasOtherDefault is true if another load balancer serves Services that name no class.
	hasOtherDefault bool
	// owners has the Service that uses each listener, by site.
	owners map[listener]map[string]string
}

// listener has no address for a port on the nodes' own addresses.
type listener struct {
	address  netip.Addr
	protocol corev1.Protocol
	port     int32
}

func (p *planner) isResponsibleFor(s *corev1.Service) bool {
	_, hasAddress := s.Annotations[nodeconfig.LANAddressAnnotation]
	switch {
	case s.Spec.Type != corev1.ServiceTypeLoadBalancer:
		return false
	case s.Spec.LoadBalancerClass != nil:
		return *s.Spec.LoadBalancerClass == nodeconfig.LoadBalancerClass
	}
	// A Service that is served already stays so when another load balancer is installed, until that one takes it.
	return hasAddress || !isServedByOther(s) && (!p.hasOtherDefault || Condition(s) != nil)
}

func (p *planner) serve(s *corev1.Service, status *corev1.ServiceStatus) {
	addresses, reason, err := p.assign(s)
	condition := metav1.Condition{Type: nodeconfig.LoadBalancerCondition, Status: metav1.ConditionTrue, Reason: reason, Message: describe(s)}
	if err != nil {
		condition.Status, condition.Message = metav1.ConditionFalse, err.Error()
	} else if len(addresses) == 0 {
		condition.Status, condition.Reason = metav1.ConditionUnknown, NoNodes
	}
	meta.SetStatusCondition(&status.Conditions, condition)
	for _, address := range addresses {
		// kube-proxy ignores this mode. So a node never sends its own site's address to the Service of another site.
		status.LoadBalancer.Ingress = append(status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: address, IPMode: new(corev1.LoadBalancerIPModeProxy)})
	}
}

func (p *planner) assign(s *corev1.Service) (addresses []string, reason string, err error) {
	if isServedByOther(s) || wasClearedByOther(s) {
		return nil, OtherLoadBalancer, fmt.Errorf("another load balancer writes its status; create it again with a loadBalancerClass, which is %s for yurtadm's", nodeconfig.LoadBalancerClass)
	}
	var address netip.Addr
	addresses, reason = p.nodeAddresses[siteOf(s)], nodeconfig.ServedAtNodeAddresses
	if text, hasAddress := s.Annotations[nodeconfig.LANAddressAnnotation]; hasAddress {
		if address, _ = netip.ParseAddr(strings.TrimSpace(text)); !address.Is4() || !address.IsGlobalUnicast() {
			return nil, InvalidAddress, fmt.Errorf("the annotation %s is %.60q; set it to one free IPv4 address of the site's LAN, such as 192.168.7.99", nodeconfig.LANAddressAnnotation, text)
		}
		addresses, reason = []string{address.String()}, nodeconfig.ServedAtLANAddress
	}
	if err := p.reservePorts(s, address); err != nil {
		return nil, PortInUse, err
	}
	return addresses, reason, nil
}

func (p *planner) reservePorts(s *corev1.Service, address netip.Addr) error {
	const advice = "choose another port, or give the Service an address of its own in the annotation " + nodeconfig.LANAddressAnnotation
	site := siteOf(s)
	for _, port := range s.Spec.Ports {
		if !address.IsValid() && isHostPort(port) {
			return fmt.Errorf("the nodes need %s port %d themselves; %s", port.Protocol, port.Port, advice)
		}
		owners := p.owners[listener{address, port.Protocol, port.Port}]
		owner := cmp.Or(owners[site], owners[nodeconfig.AllSites])
		if site == nodeconfig.AllSites && len(owners) > 0 {
			owner = slices.Min(slices.Collect(maps.Values(owners)))
		}
		if owner != "" {
			return fmt.Errorf("the Service %s has %s port %d at the same address; %s", owner, port.Protocol, port.Port, advice)
		}
	}
	for _, port := range s.Spec.Ports {
		key := listener{address, port.Protocol, port.Port}
		if p.owners[key] == nil {
			p.owners[key] = map[string]string{}
		}
		p.owners[key][site] = nameOf(s)
	}
	return nil
}

// isHostPort reports whether a Service on the nodes' addresses would take a port from SSH or from the cluster itself.
func isHostPort(port corev1.ServicePort) bool {
	const (
		ssh, etcdClient, etcdPeer = 22, 2379, 2380
		kubeletHealth             = 10248
	)
	switch n := port.Port; port.Protocol {
	case corev1.ProtocolUDP:
		return n == nodeconfig.GossipPort || n == nodeconfig.DownloadSharingPort || n == nodeconfig.VXLANPort
	case corev1.ProtocolTCP:
		return n == ssh || n == etcdClient || n == etcdPeer || n == nodeconfig.APIServerPort ||
			n >= nodeconfig.APIViewPort && n <= nodeconfig.DownloadSharingPort || n >= kubeletHealth && n <= nodeconfig.YurthubMultiplexerPort
	default:
		return false
	}
}

// describe says where a Service is served. It has all that decides which other Services it conflicts with.
func describe(s *corev1.Service) string {
	var ports []string
	for _, port := range s.Spec.Ports {
		ports = append(ports, fmt.Sprintf("%d/%s", port.Port, port.Protocol))
	}
	site := "site " + siteOf(s)
	if siteOf(s) == nodeconfig.AllSites {
		site = "each site that has one of its endpoints"
	}
	address := cmp.Or(strings.TrimSpace(s.Annotations[nodeconfig.LANAddressAnnotation]), "the nodes' addresses")
	return fmt.Sprintf("%s at %s, in %s", strings.Join(ports, ", "), address, site)
}

// addressesBySite returns the first few addresses of each site's nodes, and of all nodes under nodeconfig.AllSites.
func addressesBySite(nodes []corev1.Node) map[string][]string {
	bySite := map[string][]string{}
	for i := range nodes {
		for _, address := range nodes[i].Status.Addresses {
			if ip, _ := netip.ParseAddr(address.Address); address.Type == corev1.NodeInternalIP && ip.Is4() {
				site := nodes[i].Labels[nodeconfig.SiteLabel]
				bySite[site], bySite[nodeconfig.AllSites] = append(bySite[site], address.Address), append(bySite[nodeconfig.AllSites], address.Address)
			}
		}
	}
	for site, addresses := range bySite {
		slices.Sort(addresses)
		addresses = slices.Compact(addresses)
		bySite[site] = addresses[:min(len(addresses), maxListedNodes)]
	}
	return bySite
}
