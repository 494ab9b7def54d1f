package services

import (
	"encoding/json"
	"maps"
	"net/url"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// The cluster's DNS Service has an endpoint on every node, and each node uses only its own. So a node derives that from
// its pods. Watching the EndpointSlices would send a hundred endpoints to every node whenever any node goes offline.
const (
	dnsNamespace, dnsName = "kube-system", "kube-dns"
	dnsService            = dnsNamespace + "/" + dnsName
	dnsPodsPath           = "/api/v1/namespaces/" + dnsNamespace + "/pods"
)

func dnsPodsOn(node string) url.Values {
	return url.Values{"fieldSelector": {"spec.nodeName=" + node}, "labelSelector": {"k8s-app=" + dnsName}}
}

type pod struct {
	watch.Meta
	Status struct {
		PodIP      string      `json:"podIP"`
		Conditions []condition `json:"conditions"`
	} `json:"status"`
}

// dnsPod is what an endpoint needs of a pod.
type dnsPod struct {
	address                  string
	isServing, isTerminating bool
}

func (p pod) dnsPod() dnsPod {
	return dnsPod{
		address: p.Status.PodIP, isTerminating: p.Metadata.DeletionTimestamp != "",
		isServing: slices.ContainsFunc(p.Status.Conditions, func(c condition) bool { return c.Type == "Ready" && c.Status == "True" }),
	}
}

// newLocalDNSSlice returns the EndpointSlice of a node's own DNS pods.
func newLocalDNSSlice(node string, pods map[string]dnsPod) *endpointSlice {
	slice := &endpointSlice{}
	slice.Metadata.Namespace, slice.Metadata.Name = dnsNamespace, dnsName+"-local"
	slice.Metadata.Labels = map[string]string{serviceNameLabel: dnsName}
	slice.Ports = []endpointPort{{"dns", "UDP", 53}, {"dns-tcp", "TCP", 53}}
	for _, name := range slices.Sorted(maps.Keys(pods)) {
		if p := pods[name]; p.address != "" {
			conditions := endpointConditions{Ready: new(p.isServing && !p.isTerminating), Serving: &p.isServing, Terminating: &p.isTerminating}
			slice.Endpoints = append(slice.Endpoints, endpoint{Addresses: []string{p.address}, NodeName: node, Conditions: conditions})
		}
	}
	slice.document = document{"addressType": json.RawMessage(`"IPv4"`)}
	slice.document = withField(withField(withField(slice.document, "metadata", slice.Metadata), "ports", slice.Ports), "endpoints", slice.Endpoints)
	return slice
}

// withLocalDNS adds that slice if the DNS Service has LocalDNSLabel. Its real EndpointSlices inherit the label, and
// nodes do not watch those.
func (s snapshot) withLocalDNS(slice *endpointSlice) snapshot {
	if dns := s.services[dnsService]; dns != nil && dns.Metadata.Labels[nodeconfig.LocalDNSLabel] != "" {
		s.slices = maps.Clone(s.slices)
		s.slices[slice.key()] = slice
	}
	return s
}
