// Package services keeps a node's copy of the Services and EndpointSlices of its site, and serves it to kube-proxy
// and CoreDNS. They share one watch, see only the endpoints that the node can reach, and keep working
// while the node is offline.
package services

import (
	"encoding/json"
	"maps"
	"net/netip"

	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const serviceNameLabel = "kubernetes.io/service-name"

// document is a JSON object. Objects are edited in this form, so that they keep the fields that yurt-node does not know.
type document map[string]json.RawMessage

// withField returns a copy in which a field has another value.
func withField[T any](d document, field string, value T) document {
	edited := document{}
	maps.Copy(edited, d)
	edited[field], _ = json.Marshal(value) // Every value came from JSON, or is a plain struct.
	return edited
}

// child returns a field that is an object, or nil.
func (d document) child(field string) (child document) {
	_ = json.Unmarshal(d[field], &child) // A missing field is an empty object.
	return child
}

// object is the part that Services and EndpointSlices share.
type object struct {
	watch.Meta
	document document
}

// parse fills the known fields of an object, and keeps all of it apart from its managedFields.
func (o *object) parse(data []byte) error {
	if err := json.Unmarshal(data, &o.document); err != nil {
		return err
	}
	metadata := o.document.child("metadata")
	delete(metadata, "managedFields")
	o.document = withField(o.document, "metadata", metadata)
	// A list's items have no kind, and a watch's do.
	delete(o.document, "kind")
	delete(o.document, "apiVersion")
	return nil
}

func (o *object) key() string { return o.Metadata.Namespace + "/" + o.Metadata.Name }

// site returns the only site in which the object exists, or "".
func (o *object) site() string {
	if site := o.Metadata.Labels[nodeconfig.SiteLabel]; site != nodeconfig.AllSites {
		return site
	}
	return ""
}

// MarshalJSON implements json.Marshaler.
func (o *object) MarshalJSON() ([]byte, error) { return json.Marshal(o.document) }

type service struct {
	object
	serviceFields
}

type serviceFields struct {
	Spec struct {
		Type                     string   `json:"type"`
		ClusterIP                string   `json:"clusterIP"`
		ExternalIPs              []string `json:"externalIPs"`
		ExternalTrafficPolicy    string   `json:"externalTrafficPolicy"`
		PublishNotReadyAddresses bool     `json:"publishNotReadyAddresses"`
	} `json:"spec"`
	Status struct {
		LoadBalancer loadBalancerStatus `json:"loadBalancer"`
		Conditions   []condition        `json:"conditions"`
	} `json:"status"`
}

type condition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
	Reason string `json:"reason"`
}

type loadBalancerStatus struct {
	Ingress []ingress `json:"ingress"`
}

type ingress struct {
	IP   string `json:"ip"`
	Mode string `json:"ipMode"`
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *service) UnmarshalJSON(data []byte) error {
	return unmarshal(data, &s.object, &s.serviceFields)
}

// servedAt returns where the Service load balancer serves the Service: nodeconfig.ServedAtLANAddress,
// nodeconfig.ServedAtNodeAddresses, or "" if it does not.
func (s *service) servedAt() string {
	for _, c := range s.Status.Conditions {
		if c.Type == nodeconfig.LoadBalancerCondition && c.Status == "True" && s.Spec.Type == "LoadBalancer" {
			return c.Reason
		}
	}
	return ""
}

type endpointSlice struct {
	object
	sliceFields
}

type sliceFields struct {
	Endpoints []endpoint     `json:"endpoints"`
	Ports     []endpointPort `json:"ports"`
}

type endpointPort struct {
	Name     string `json:"name"`
	Protocol string `json:"protocol"`
	Port     uint16 `json:"port"`
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *endpointSlice) UnmarshalJSON(data []byte) error {
	return unmarshal(data, &s.object, &s.sliceFields)
}

func (s *endpointSlice) serviceKey() string {
	return s.Metadata.Namespace + "/" + s.Metadata.Labels[serviceNameLabel]
}

// tcpPort returns the slice's first TCP port, or 0.
func (s *endpointSlice) tcpPort() uint16 {
	for _, port := range s.Ports {
		if port.Protocol == "TCP" {
			return port.Port
		}
	}
	return 0
}

type endpoint struct {
	Addresses  []string           `json:"addresses"`
	NodeName   string             `json:"nodeName"`
	Conditions endpointConditions `json:"conditions"`
}

type endpointConditions struct {
	Ready       *bool `json:"ready"`
	Serving     *bool `json:"serving"`
	Terminating *bool `json:"terminating"`
}

// address returns the zero value for an endpoint that has a DNS name.
func (e endpoint) address() (address netip.Addr) {
	if len(e.Addresses) > 0 {
		address, _ = netip.ParseAddr(e.Addresses[0])
	}
	return address
}

func (e endpoint) isReady() bool { return e.Conditions.Ready == nil || *e.Conditions.Ready }

func unmarshal[F any](data []byte, o *object, fields *F) error {
	if err := json.Unmarshal(data, &o.Meta); err != nil {
		return err
	}
	if err := json.Unmarshal(data, fields); err != nil {
		return err
	}
	return o.parse(data)
}
