package podroute

import (
	"context"
	"errors"
	"net/netip"
	"net/url"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
)

// maxTargets limits the requests for a Service that has a pod in every site.
const maxTargets = 3

// lookup finds the targets of one address: the pods that serve it. A node reports its pods' addresses itself, and can
// create mirror pods. So a pod only says which node to check, and that node's pod CIDR decides.
type lookup struct {
	api       watch.Client
	site      network.Nodes
	hasTunnel func(node string) bool
}

func (l lookup) targets(ctx context.Context, address netip.AddrPort) ([]Target, error) {
	// Without a list of this site's nodes, the cluster has another pod network, which decides what is reachable.
	if len(l.site) == 0 || l.isInSite(address.Addr()) {
		return nil, nil
	}
	services, err := watch.Search[serviceObject](ctx, l.api, "/api/v1/services", url.Values{"fieldSelector": {"spec.clusterIP=" + address.Addr().String()}})
	if err != nil {
		return nil, err
	}
	if len(services) > 0 {
		return l.serviceTargets(ctx, services[0], address.Port())
	}
	node, err := l.nodeOfAddress(ctx, address.Addr())
	if node == "" {
		return nil, err
	}
	return []Target{{node, address}}, nil
}

func (l lookup) isInSite(addr netip.Addr) bool {
	for _, node := range l.site {
		if node.PodCIDR.Contains(addr) || node.Address == addr {
			return true
		}
	}
	return false
}

// serviceTargets leaves a Service to kube-proxy unless it has a pod in another site. If it also has pods in this site,
// only those are used.
func (l lookup) serviceTargets(ctx context.Context, service serviceObject, number uint16) ([]Target, error) {
	i := slices.IndexFunc(service.Spec.Ports, func(p port) bool { return p.Port == number && p.Protocol == "TCP" })
	if i < 0 || service.Spec.InternalTrafficPolicy == "Local" {
		return nil, nil
	}
	endpointSlices, err := watch.Search[sliceObject](ctx, l.api, "/apis/discovery.k8s.io/v1/namespaces/"+service.Metadata.Namespace+"/endpointslices",
		url.Values{"labelSelector": {"kubernetes.io/service-name=" + service.Metadata.Name}})
	if err != nil {
		return nil, err
	}
	var local []Target
	var connected, others []endpoint
	for _, slice := range endpointSlices {
		for _, e := range slice.readyEndpoints(service.Spec.Ports[i].Name) {
			switch _, nodeInSite := l.site[e.node]; {
			case nodeInSite || e.node == "" && l.isInSite(e.address.Addr()):
				local = append(local, Target{Address: e.address})
			case l.hasTunnel(e.node):
				connected = append(connected, e)
			default:
				others = append(others, e)
			}
		}
	}
	shuffle(connected)
	remote, err := l.verify(ctx, slices.Concat(connected, others))
	if len(remote) > 0 && len(local) > 0 {
		return local, nil
	}
	return remote, err
}

// verify returns the first endpoints that a node may receive. It returns an error only if it has found none.
func (l lookup) verify(ctx context.Context, endpoints []endpoint) (targets []Target, err error) {
	for _, e := range endpoints {
		var node string
		if node, err = l.nodeOfEndpoint(ctx, e); node != "" {
			targets = append(targets, Target{node, e.address})
		}
		if err != nil || len(targets) == maxTargets {
			break
		}
	}
	if len(targets) > 0 {
		return targets, nil
	}
	return nil, err
}

// nodeOfEndpoint returns "" if no node may receive the endpoint's connections.
func (l lookup) nodeOfEndpoint(ctx context.Context, e endpoint) (string, error) {
	if e.target.Kind != "Pod" {
		return l.nodeOfAddress(ctx, e.address.Addr())
	}
	pod, err := watch.Get[podObject](ctx, l.api, "/api/v1/namespaces/"+url.PathEscape(e.target.Namespace)+"/pods/"+url.PathEscape(e.target.Name))
	// A node could give a mirror pod the labels that any Service selects.
	if err != nil || pod.isMirror() {
		return "", ignoreNotFound(err)
	}
	return l.nodeOfPod(ctx, pod, e.address.Addr())
}

// nodeOfAddress returns "" unless a node has a pod with that address in its pod CIDR.
func (l lookup) nodeOfAddress(ctx context.Context, addr netip.Addr) (string, error) {
	pods, err := watch.Search[podObject](ctx, l.api, "/api/v1/pods", url.Values{"fieldSelector": {"status.podIP=" + addr.String()}})
	if err != nil {
		return "", err
	}
	checked := map[string]bool{}
	for _, pod := range pods {
		if pod.Spec.HostNetwork || checked[pod.Spec.NodeName] {
			continue
		}
		checked[pod.Spec.NodeName] = true
		if node, err := l.nodeOfPod(ctx, pod, addr); node != "" || err != nil {
			return node, err
		}
	}
	return "", nil
}

func (l lookup) nodeOfPod(ctx context.Context, pod podObject, addr netip.Addr) (string, error) {
	if pod.Spec.HostNetwork || pod.Spec.NodeName == "" {
		return "", nil
	}
	node, err := watch.Get[nodeObject](ctx, l.api, "/api/v1/nodes/"+url.PathEscape(pod.Spec.NodeName))
	if err != nil || !node.hasInPodCIDR(addr) {
		return "", ignoreNotFound(err)
	}
	return pod.Spec.NodeName, nil
}

func ignoreNotFound(err error) error {
	if errors.Is(err, watch.ErrNotFound) {
		return nil
	}
	return err
}
