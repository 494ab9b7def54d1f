package state

import (
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// SharedNodeConfig is the part of the record that nodes may read. It has everything that a node needs to join.
type SharedNodeConfig struct {
	nodeconfig.Cluster `json:",inline"`
	// Sandbox is the name of the pause image.
	Sandbox string `json:"sandbox"`
	// Files are the image's files for nodes, other than programs, by CPU architecture.
	Files map[string][]image.File `json:"files,omitempty"`
	// CustomPodNetwork is true if the image replaces the built-in pod network.
	CustomPodNetwork bool `json:"otherPodNetwork,omitempty"`
}

// DirectAPIEndpoints returns the API server address of each control plane.
func (r *Record) DirectAPIEndpoints() []nodeconfig.Endpoint {
	var endpoints []nodeconfig.Endpoint
	for _, controlPlane := range ControlPlanes(r.Spec) {
		endpoints = append(endpoints, nodeconfig.Endpoint{Host: r.HostEntry(controlPlane.Address).IP.String(), Port: nodeconfig.APIServerPort})
	}
	slices.SortFunc(endpoints, func(a, b nodeconfig.Endpoint) int { return strings.Compare(a.Host, b.Host) })
	return endpoints
}

// APIEndpoints returns DirectAPIEndpoints and, if it is set, the spec's controlPlaneEndpoint.
func (r *Record) APIEndpoints() []nodeconfig.Endpoint {
	endpoints := r.DirectAPIEndpoints()
	if external, err := nodeconfig.ParseEndpoint(r.Spec.ControlPlaneEndpoint); err == nil && !slices.Contains(endpoints, external) {
		return append(endpoints, external)
	}
	return endpoints
}

// HasEndpoint reports whether endpoint is one of the cluster's API endpoints.
func (s SharedNodeConfig) HasEndpoint(endpoint nodeconfig.Endpoint) bool {
	return slices.Contains(s.ControlPlanes, endpoint)
}

// SharedNodeConfig returns the configuration that is published to nodes.
func (r *Record) SharedNodeConfig(img *image.Image) SharedNodeConfig {
	s := SharedNodeConfig{
		Cluster: nodeconfig.Cluster{
			APIVersion: nodeconfig.APIVersion, Kind: nodeconfig.ClusterKind, ControlPlanes: r.APIEndpoints(),
			PodSubnet: r.Spec.PodSubnet, ServiceSubnet: r.Spec.ServiceSubnet, NodeCapacity: r.Spec.NodeCapacity(),
			APIServerNames: r.extraAPIServerSANs(),
		},
		Sandbox: ContainerName(img, SandboxImage), Files: PlainFiles(img, image.Nodes), CustomPodNetwork: HasCustomPodNetwork(img),
	}
	for _, alias := range r.Spec.HostAliases {
		s.HostAliases = append(s.HostAliases, alias.IP+" "+strings.Join(alias.Hostnames, " "))
	}
	return s
}

// IsAPIServerSAN reports whether a name or an address is a SAN of the API server certificates.
func (r *Record) IsAPIServerSAN(host string) bool {
	return nodeconfig.Cluster{ControlPlanes: r.APIEndpoints(), APIServerNames: r.extraAPIServerSANs()}.IsAPIServerName(host)
}

// extraAPIServerSANs returns the SANs of the API server certificates other than APIEndpoints.
func (r *Record) extraAPIServerSANs() (names []string) {
	if r.Spec.Kubeadm != nil {
		names = slices.Clone(r.Spec.Kubeadm.APIServer.CertSANs)
	}
	for _, controlPlane := range ControlPlanes(r.Spec) {
		if controlPlane.Address != r.HostEntry(controlPlane.Address).IP.String() {
			names = append(names, controlPlane.Address)
		}
	}
	slices.Sort(names)
	return names
}

// FormatEndpoints formats endpoints as the argument of yurtadm join.
func FormatEndpoints(endpoints []nodeconfig.Endpoint) string {
	return strings.Join(lists.Map(endpoints, nodeconfig.Endpoint.String), ",")
}
