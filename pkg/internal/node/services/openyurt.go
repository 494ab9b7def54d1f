package services

import "strings"

// The annotations of a Service that OpenYurt defines for edge nodes. kube-proxy and CoreDNS do not read through yurthub,
// so its filters cannot apply them.
const (
	topologyAnnotation = "openyurt.io/topologyKeys"
	listenAnnotation   = "nodeport.openyurt.io/listen"
	discardAnnotation  = "svc.openyurt.io/discard"
)

// isInTopologyScope reports whether an endpoint is on the node or in the pool to which a Service limits its traffic.
func (p nodeFilter) isInTopologyScope(s *service, e endpoint) bool {
	switch s.Metadata.Annotations[topologyAnnotation] {
	case "kubernetes.io/hostname":
		return e.NodeName == p.node
	case "openyurt.io/nodepool", "kubernetes.io/zone":
		peer, isPeer := p.Nodes[e.NodeName]
		return e.NodeName == p.node || isPeer && p.Pool != "" && peer.Pool == p.Pool
	}
	return true
}

// isExcludedFromPool reports whether a Service asks that kube-proxy ignore it on the edge nodes of a pool.
func isExcludedFromPool(s *service, pool string) bool {
	annotations, isLoadBalancer := s.Metadata.Annotations, s.Spec.Type == "LoadBalancer"
	if isLoadBalancer && annotations[discardAnnotation] == "true" {
		return true
	}
	list, isLimited := annotations[listenAnnotation]
	if !isLimited || pool == "" || !isLoadBalancer && s.Spec.Type != "NodePort" {
		return false
	}
	isExcluded := true
	for item := range strings.SplitSeq(list, ",") {
		switch strings.TrimSpace(item) {
		case pool:
			return false
		case "-" + pool:
			return true
		case "*":
			isExcluded = false
		}
	}
	return isExcluded
}
