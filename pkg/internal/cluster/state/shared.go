package state

import (
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Shared is the part of the record that nodes may read. It is all that one needs to join.
type Shared struct {
	nodeconfig.Cluster `json:",inline"`
	// Sandbox is the name of the pause image.
	Sandbox string `json:"sandbox"`
	// Files are the image's files for nodes that are no programs, by CPU.
	Files map[string][]image.File `json:"files,omitempty"`
}

// Endpoints returns the control planes' own addresses.
func (r *Record) Endpoints() []nodeconfig.Endpoint {
	var endpoints []nodeconfig.Endpoint
	for _, plane := range ControlPlanes(r.Spec) {
		endpoints = append(endpoints, nodeconfig.Endpoint{Host: r.Member(plane.Address).IP.String(), Port: nodeconfig.APIServerPort})
	}
	slices.SortFunc(endpoints, func(a, b nodeconfig.Endpoint) int { return strings.Compare(a.Host, b.Host) })
	return endpoints
}

// APIEndpoints adds the outside endpoint.
func (r *Record) APIEndpoints() []nodeconfig.Endpoint {
	endpoints := r.Endpoints()
	if outside, err := nodeconfig.ParseEndpoint(r.Spec.ControlPlaneEndpoint); err == nil && !slices.Contains(endpoints, outside) {
		return append(endpoints, outside)
	}
	return endpoints
}

// HasEndpoint reports whether the cluster knows an endpoint as its own.
func (s Shared) HasEndpoint(endpoint nodeconfig.Endpoint) bool {
	return slices.Contains(s.ControlPlanes, endpoint)
}

// Share returns what nodes are told of a record with its image.
func (r *Record) Share(img *image.Image) Shared {
	s := Shared{
		Cluster: nodeconfig.Cluster{
			APIVersion: nodeconfig.APIVersion, Kind: nodeconfig.ClusterKind, ControlPlanes: r.APIEndpoints(),
			PodSubnet: r.Spec.PodSubnet, ServiceSubnet: r.Spec.ServiceSubnet, NodeCapacity: NodeCapacity(r.Spec),
			APIServerNames: r.apiServerNames(),
		},
		Sandbox: ContainerName(img, SandboxImage), Files: PlainFiles(img, image.Nodes),
	}
	for _, alias := range r.Spec.HostAliases {
		s.HostAliases = append(s.HostAliases, alias.IP+" "+strings.Join(alias.Hostnames, " "))
	}
	return s
}

// NamesAPIServer reports whether the API servers' certificates have a name or an address.
func (r *Record) NamesAPIServer(host string) bool {
	return nodeconfig.Cluster{ControlPlanes: r.APIEndpoints(), APIServerNames: r.apiServerNames()}.NamesAPIServer(host)
}

// apiServerNames returns what the API servers' certificates name besides APIEndpoints.
func (r *Record) apiServerNames() (names []string) {
	if r.Spec.Kubeadm != nil {
		names = slices.Clone(r.Spec.Kubeadm.APIServer.CertSANs)
	}
	for _, plane := range ControlPlanes(r.Spec) {
		if plane.Address != r.Member(plane.Address).IP.String() {
			names = append(names, plane.Address)
		}
	}
	slices.Sort(names)
	return names
}

// JoinEndpoints returns endpoints as yurtadm join takes them.
func JoinEndpoints(endpoints []nodeconfig.Endpoint) string {
	return strings.Join(lists.Map(endpoints, nodeconfig.Endpoint.String), ",")
}
