package services

import (
	"encoding/json"
	"net/netip"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// serviceWithSlices is a Service and its EndpointSlices. The Service is nil if it does not exist.
type serviceWithSlices struct {
	service *service
	slices  []*endpointSlice
}

// nodeFilter decides what this node's clients see of each Service and its EndpointSlices. It does no I/O.
type nodeFilter struct {
	Topology
	siteAndPool
	node string
	// bySite is false in a cluster whose Services do not all have a site label, or that has turned that feature off.
	bySite bool
	// isStarting reports whether an endpoint does not answer yet, on a peer that was lost and now gossips again.
	isStarting func(endpoint) bool
}

// filtered is a serviceWithSlices as this node's clients see it.
type filtered struct {
	services, slices []servedObject
	// lanService is nil unless the Service has a LAN address in this site.
	lanService *LANService
}

// LANService is a Service that answers at an address on the site's LAN.
type LANService struct {
	// Name includes the namespace.
	Name    string
	Address netip.Addr
	// HasLocalEndpoint is true if a ready endpoint is on this node.
	HasLocalEndpoint bool
	// NeedsOtherNode is true if only another node can serve it, because of externalTrafficPolicy: Local.
	NeedsOtherNode bool
}

func (p nodeFilter) filter(g serviceWithSlices) (result filtered) {
	if g.service != nil && p.bySite && g.service.site() != "" && g.service.site() != p.Site {
		return result
	}
	var all []endpoint
	for _, slice := range g.slices {
		all = append(all, slice.Endpoints...)
	}
	isUsed := p.selectEndpoints(g.service, all)
	for _, slice := range g.slices {
		result.slices = append(result.slices, newEntry(&slice.object, keepEndpoints(slice, isUsed)))
	}
	if g.service == nil {
		return result
	}
	used := slices.DeleteFunc(all, func(e endpoint) bool { return !isUsed(e) })
	served := g.service.document
	if p.bySite && len(g.service.Spec.ExternalIPs) > 0 && !p.belongsToThisSite(g.service, used) {
		// Another site's Service may have the same address.
		served = withField(served, "spec", withField(served.child("spec"), "externalIPs", []string{}))
	}
	address, isLANAddress := p.loadBalancerAddress(g.service, used)
	if isLANAddress {
		result.lanService = p.newLANService(g.service, address, used)
	}
	if address.IsValid() && (!isLANAddress || p.LANs.CanAnswerAt(address)) {
		// The stored status has the mode Proxy, which kube-proxy ignores, because every site may have the same address.
		status := withField(served.child("status"), "loadBalancer", loadBalancerStatus{[]ingress{{address.String(), "VIP"}}})
		served = withField(served, "status", status)
	}
	own := newEntry(&g.service.object, served)
	own.clusterIP, own.hiddenFromKubeProxy = g.service.Spec.ClusterIP, p.Edge && isExcludedFromPool(g.service, p.Pool)
	result.services = []servedObject{own}
	return result
}

// selectEndpoints returns which of a Service's endpoints this node uses.
func (p nodeFilter) selectEndpoints(s *service, all []endpoint) func(endpoint) bool {
	hasEndpointInSite := slices.ContainsFunc(all, func(e endpoint) bool { return p.locate(e) == inSite })
	isReachable := func(e endpoint) bool {
		if s != nil && p.Edge && !p.isInTopologyScope(s, e) {
			return false
		}
		where := p.locate(e)
		return !p.bySite || where == inSite || where == outsideCluster || where == onHostInOtherSite && !hasEndpointInSite
	}
	answers := func(e endpoint) bool { return isReachable(e) && !p.isLost(e.NodeName) && !p.isStarting(e) }
	// A peer may seem lost while its pods still answer, so a Service never loses its last ready endpoint this way.
	if s != nil && !s.Spec.PublishNotReadyAddresses && slices.ContainsFunc(all, func(e endpoint) bool { return e.isReady() && answers(e) }) {
		return answers
	}
	return isReachable
}

func keepEndpoints(slice *endpointSlice, isUsed func(endpoint) bool) document {
	if !slices.ContainsFunc(slice.Endpoints, func(e endpoint) bool { return !isUsed(e) }) {
		return slice.document
	}
	var all []json.RawMessage
	_ = json.Unmarshal(slice.document["endpoints"], &all) // The same list was decoded before.
	kept := []json.RawMessage{}
	for i, e := range slice.Endpoints {
		if isUsed(e) {
			kept = append(kept, all[i])
		}
	}
	return withField(slice.document, "endpoints", kept)
}

// belongsToThisSite reports whether a Service may take addresses and ports in this site. A Service that exists in all sites
// needs an endpoint here for that.
func (p nodeFilter) belongsToThisSite(s *service, used []endpoint) bool {
	if s.site() != "" {
		return s.site() == p.Site
	}
	return slices.ContainsFunc(used, func(e endpoint) bool { return p.locate(e) == inSite || p.locate(e) == outsideCluster })
}

// loadBalancerAddress returns where this node serves a Service of type LoadBalancer, or the zero value.
func (p nodeFilter) loadBalancerAddress(s *service, used []endpoint) (address netip.Addr, isLANAddress bool) {
	switch ingress := s.Status.LoadBalancer.Ingress; {
	case !p.belongsToThisSite(s, used):
	case s.servedAt() == nodeconfig.ServedAtNodeAddresses:
		return p.Address, false
	case s.servedAt() == nodeconfig.ServedAtLANAddress && len(ingress) == 1:
		address, _ = netip.ParseAddr(ingress[0].IP)
	}
	return address, address.IsValid()
}

func (p nodeFilter) newLANService(s *service, address netip.Addr, used []endpoint) *LANService {
	hasLocal := slices.ContainsFunc(used, func(e endpoint) bool { return e.isReady() && e.NodeName == p.node })
	return &LANService{
		Name: s.key(), Address: address, HasLocalEndpoint: hasLocal,
		NeedsOtherNode: s.Spec.ExternalTrafficPolicy == "Local" && !hasLocal && slices.ContainsFunc(used, endpoint.isReady),
	}
}
