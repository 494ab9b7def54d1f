package nodeconfig

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// ConfigMaps in kube-system that every node may read.
const (
	// NodesConfigMap holds a Cluster, as YAML, under ClusterKey. Join tokens may read it too.
	NodesConfigMap = "yurtadm-nodes"
	ClusterKey     = "cluster.yaml"
	// RevokedNodesConfigMap's data is a RevokedNodes.
	RevokedNodesConfigMap = "yurtadm-removed-nodes"
	// FormatAnnotation on RevokedNodesConfigMap is APIVersion.
	FormatAnnotation = "yurtadm.io/format"
	// UsedTokenPrefix and the id of a replacement token form the key of an annotation on RevokedNodesConfigMap. Its
	// value is the JoinPublicKeyHashAnnotation of the one machine that the token admits. A replacement token is a join token
	// that lets a new machine take an existing node's name.
	UsedTokenPrefix = "token.yurtadm.io/"
)

// ClusterKind is the kind of a Cluster.
const ClusterKind = "NodesConfig"

// Cluster is the cluster configuration that nodes need. Readers ignore unknown fields.
type Cluster struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// ControlPlanes ends with the cluster's external endpoint, if it has one.
	ControlPlanes []Endpoint   `json:"controlPlanes"`
	PodSubnet     netip.Prefix `json:"podSubnet"`
	ServiceSubnet netip.Prefix `json:"serviceSubnet"`
	// NodeCapacity is how many nodes can get a pod CIDR from PodSubnet.
	NodeCapacity int `json:"nodeCapacity"`
	// APIServerNames are the additional names and addresses in the API servers' certificates.
	APIServerNames []string `json:"apiServerNames,omitempty"`
	// HostAliases are lines for /etc/hosts.
	HostAliases []string `json:"hostAliases,omitempty"`
}

// IsAPIServerName reports whether a serving certificate for this name or address could be used to impersonate the API server.
func (c Cluster) IsAPIServerName(host string) bool {
	known := append([]string{"kubernetes", "localhost", ControlPlaneServerName}, c.APIServerNames...)
	for _, endpoint := range c.ControlPlanes {
		known = append(known, endpoint.Host)
	}
	var server x509.Certificate
	for _, name := range known {
		if ip := net.ParseIP(name); ip != nil {
			server.IPAddresses = append(server.IPAddresses, ip)
		} else {
			server.DNSNames = append(server.DNSNames, name)
		}
	}
	return server.VerifyHostname(host) == nil || strings.HasPrefix(host, "kubernetes.default")
}

// RevokedNodes has an entry for each node name that was ever removed or replaced. Kubernetes cannot revoke a
// certificate, so such a name is accepted only with the credential ids in its entry, which are separated by spaces. The
// entry is empty after a removal. If a new node takes the name, the entry lists that node's credential ids. Until the
// new node's certificate is issued, the daemon controller keeps a placeholder for its request there.
type RevokedNodes map[string]string

// IsRevoked reports whether a node's credential is revoked.
func (r RevokedNodes) IsRevoked(node, credentialID string) bool {
	allowed, listed := r[node]
	return listed && !slices.Contains(strings.Fields(allowed), credentialID)
}

// Allow accepts a new credential for a node name that has an entry. It also keeps the last few credentials of that
// name, which programs may still be using.
func (r RevokedNodes) Allow(node, credentialID string) {
	const kept = 3
	if r.IsRevoked(node, credentialID) {
		ids := append(strings.Fields(r[node]), credentialID)
		r[node] = strings.Join(ids[max(0, len(ids)-kept):], " ")
	}
}

// CredentialID identifies a client certificate as the API server does.
func CredentialID(der []byte) string { return fmt.Sprintf("X509SHA256=%x", sha256.Sum256(der)) }

// Labels and annotations of nodes. A kubelet cannot change them.
const (
	// SiteLabel groups the nodes that reach one another directly. Nodes in the control planes' site do not have this
	// label.
	SiteLabel = "yurtadm.io/site"
	// PoolLabel is OpenYurt's. The package that defines it would add Kubernetes' API types to yurt-node.
	PoolLabel = "apps.openyurt.io/nodepool"
	// ManagedProgramsLabel is "managed" on nodes whose programs ProgramsDaemon upgrades.
	ManagedProgramsLabel = "yurtadm.io/programs"
	// JoinPublicKeyHashAnnotation is the SHA-256 digest, in hex, of the public key with which a node joined by token.
	JoinPublicKeyHashAnnotation = "yurtadm.io/joined-with-key"
)

// HostNetworkCondition is a condition that yurt-node sets on its Node only while it cannot update the host's
// network configuration.
const HostNetworkCondition = "HostNetworkConfigProblem"

// PortFilterCondition is a condition that yurt-node sets on its Node only while the loopback port filter,
// which reserves unauthenticated ports for root, is incomplete. Its reasons are listed below.
const PortFilterCondition = "LoopbackPortFilterProblem"

// The reasons of PortFilterCondition, from least to most severe.
const (
	// FilterClientsOnly means that only root can connect to those ports, but any user can listen on them.
	FilterClientsOnly = "ClientsOnly"
	// FilterByNftables means that nftables rules replace the tc filter.
	FilterByNftables = "NftablesFallback"
	// FilterMissing means that any user can connect.
	FilterMissing = "NoFilter"
)

// ProgramsDaemon is the UnitedDaemonSet in kube-system that upgrades the programs on nodes.
const ProgramsDaemon = "programs"

// Annotations of the certificate request with which a node joins.
const (
	// NodeTypeAnnotation is "edge" for an edge node, or "cloud" for a cloud node. Without it, the node gets the type
	// that its pool sets for its nodes.
	NodeTypeAnnotation = "yurtadm.io/node-type"
	// ArchAnnotation is the node's architecture, as GOARCH.
	ArchAnnotation = "yurtadm.io/arch"
)

// JoinGroup is a Kubernetes user group that every join token belongs to.
const JoinGroup = "system:bootstrappers:yurtadm"

const poolGroup, replaceGroup = JoinGroup + ":pool:", JoinGroup + ":replace:"

// TokenScope is what a join token allows, encoded in the groups that the API server authenticates.
type TokenScope []string

// NewTokenScope admits nodes to a pool or, if replaces is set, only new hardware under that name.
func NewTokenScope(pool, replaces string) TokenScope {
	scope := TokenScope{JoinGroup, poolGroup + pool}
	if replaces != "" {
		// A group cannot contain a dot, and a node name cannot contain a colon.
		scope = append(scope, replaceGroup+strings.ReplaceAll(replaces, ".", ":"))
	}
	return scope
}

// Pool is empty for credentials that are not a join token.
func (g TokenScope) Pool() string { return g.value(poolGroup) }

// NodeToReplace returns the name that the token may take although it is in use, if any.
func (g TokenScope) NodeToReplace() string {
	return strings.ReplaceAll(g.value(replaceGroup), ":", ".")
}

func (g TokenScope) value(prefix string) string {
	for _, group := range g {
		if value, found := strings.CutPrefix(group, prefix); found {
			return value
		}
	}
	return ""
}

// How the API server identifies a kubelet.
const (
	NodeUserPrefix  = "system:node:" // and the node's name
	NodesGroup      = "system:nodes"
	CredentialIDKey = "authentication.kubernetes.io/credential-id" // holds a CredentialID among a user's extras
)
