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
	// RemovedConfigMap's data is a Removed.
	RemovedConfigMap = "yurtadm-removed-nodes"
	// FormatAnnotation on RemovedConfigMap is APIVersion.
	FormatAnnotation = "yurtadm.io/format"
	// UsedTokenPrefix and the id of a replacement token name an annotation of RemovedConfigMap. Its
	// value is the KeyAnnotation of the one machine that the token admits.
	UsedTokenPrefix = "token.yurtadm.io/"
)

// ClusterKind is the kind of a Cluster.
const ClusterKind = "NodesConfig"

// Cluster is what nodes need to know of their cluster. Readers pass over fields that they do not know.
type Cluster struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// ControlPlanes ends with the cluster's outside endpoint, if it has one.
	ControlPlanes []Endpoint   `json:"controlPlanes"`
	PodSubnet     netip.Prefix `json:"podSubnet"`
	ServiceSubnet netip.Prefix `json:"serviceSubnet"`
	// NodeCapacity is how many nodes the pod range holds.
	NodeCapacity int `json:"nodeCapacity"`
	// APIServerNames are the further names and addresses in the API servers' certificates.
	APIServerNames []string `json:"apiServerNames,omitempty"`
	// HostAliases are lines for /etc/hosts.
	HostAliases []string `json:"hostAliases,omitempty"`
}

// NamesAPIServer reports whether a serving certificate for this name or address could pass for the API server's.
func (c Cluster) NamesAPIServer(host string) bool {
	known := append([]string{"kubernetes", "localhost", ServerName}, c.APIServerNames...)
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

// Removed has an entry for each node name that was ever removed or replaced. A certificate cannot be
// revoked, so such a name counts only with the credential ids in its entry, which spaces separate:
// none after a removal, and those of its new holder after that. Until a new holder's certificate is
// issued, the controller keeps a mark for its request there.
type Removed map[string]string

// Refuses reports whether a credential may not act as a node.
func (r Removed) Refuses(node, credentialID string) bool {
	allowed, listed := r[node]
	return listed && !slices.Contains(strings.Fields(allowed), credentialID)
}

// Allow adds a credential to a name that is listed, and keeps the few before it, which programs may
// still be using.
func (r Removed) Allow(node, credentialID string) {
	const kept = 3
	if r.Refuses(node, credentialID) {
		ids := append(strings.Fields(r[node]), credentialID)
		r[node] = strings.Join(ids[max(0, len(ids)-kept):], " ")
	}
}

// CredentialID names a client certificate as the API server does.
func CredentialID(der []byte) string { return fmt.Sprintf("X509SHA256=%x", sha256.Sum256(der)) }

// Labels and annotations of nodes. A kubelet can change none of them.
const (
	// SiteLabel groups the nodes that reach one another directly. The control planes' site has none.
	SiteLabel = "yurtadm.io/site"
	// ProgramsLabel is "managed" on nodes whose programs the daemon ProgramsDaemon moves.
	ProgramsLabel = "yurtadm.io/programs"
	// KeyAnnotation is the SHA-256 digest, in hex, of the public key with which a node joined by token.
	KeyAnnotation = "yurtadm.io/joined-with-key"
)

// PortFilterCondition is a condition that yurt-node gives its Node only while the filter on the loopback
// ports is not complete. Its reason is one of those below.
const PortFilterCondition = "LoopbackPortFilterProblem"

// The reasons of PortFilterCondition, from the least to the worst.
const (
	// FilterClientsOnly says that only root can connect, but any user can answer.
	FilterClientsOnly = "ClientsOnly"
	// FilterByNftables says that nftables rules stand in for the tc filter.
	FilterByNftables = "NftablesFallback"
	// FilterMissing says that any user can connect.
	FilterMissing = "NoFilter"
)

// ProgramsDaemon is the UnitedDaemonSet in kube-system that moves nodes' own programs.
const ProgramsDaemon = "programs"

// Annotations of the certificate request with which a node joins.
const (
	// NodeTypeAnnotation is "edge" or "cloud". Without it the pool's type counts.
	NodeTypeAnnotation = "yurtadm.io/node-type"
	// ArchAnnotation is the node's CPU, in Go's spelling.
	ArchAnnotation = "yurtadm.io/arch"
)

// JoinGroup is a group of every join token.
const JoinGroup = "system:bootstrappers:yurtadm"

const poolGroup, replaceGroup = JoinGroup + ":pool:", JoinGroup + ":replace:"

// Grant is what a join token allows, in the form of the groups that the API server vouches for.
type Grant []string

// NewGrant admits nodes to a pool or, if replaces is set, only new hardware under that name.
func NewGrant(pool, replaces string) Grant {
	grant := Grant{JoinGroup, poolGroup + pool}
	if replaces != "" {
		// A group may hold no dot, and a node's name no colon.
		grant = append(grant, replaceGroup+strings.ReplaceAll(replaces, ".", ":"))
	}
	return grant
}

// Pool is empty for credentials that are no join token.
func (g Grant) Pool() string { return g.value(poolGroup) }

// Replaces returns the name that the token may take although it is in use, if any.
func (g Grant) Replaces() string { return strings.ReplaceAll(g.value(replaceGroup), ":", ".") }

func (g Grant) value(prefix string) string {
	for _, group := range g {
		if value, found := strings.CutPrefix(group, prefix); found {
			return value
		}
	}
	return ""
}

// How the API server knows a kubelet.
const (
	NodeUserPrefix  = "system:node:" // and the node's name
	NodesGroup      = "system:nodes"
	CredentialIDKey = "authentication.kubernetes.io/credential-id" // holds a CredentialID among a user's extras
)
