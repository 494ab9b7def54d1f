package state

import (
	"cmp"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/kubernetes/cmd/kubeadm/app/util/pubkeypin"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

const (
	identityVersion = "yurtadm.io/v1alpha1"
	identityKind    = "HostIdentity"
)

// Identity is the content of a host's IdentityFile.
type Identity struct {
	metav1.TypeMeta `json:",inline"`
	ID              string `json:"id"`
	Node            string `json:"node"`
	// Cluster is empty on a node that joined by token, which is not told the name.
	Cluster    string `json:"cluster,omitempty"`
	CACertHash string `json:"caCertHash"`
}

// NewIdentity returns the identity of a node in a cluster.
func NewIdentity(id, node string, cluster ClusterID) Identity {
	return Identity{metav1.TypeMeta{APIVersion: identityVersion, Kind: identityKind}, id, node, cluster.Name, cluster.CACertHash}
}

// ParseIdentity reads an IdentityFile.
func ParseIdentity(data []byte) (identity Identity, err error) {
	if err := yaml.Unmarshal(data, &identity); err != nil || identity.Kind != identityKind {
		return Identity{}, fmt.Errorf("%s is damaged\nremove it, and yurtadm apply writes it again", IdentityFile)
	}
	if identity.APIVersion != identityVersion {
		return Identity{}, fmt.Errorf("%s has the format %q, and this yurtadm reads %q\nuse a newer yurtadm", IdentityFile, identity.APIVersion, identityVersion)
	}
	return identity, nil
}

// HashCACert returns the hash of a PEM CA's public key, as kubeadm's --discovery-token-ca-cert-hash takes it.
func HashCACert(pem []byte) (string, error) {
	certs, err := certutil.ParseCertsPEM(pem)
	if err != nil {
		return "", fmt.Errorf("read the cluster's CA: %w", err)
	}
	return pubkeypin.Hash(certs[0]), nil
}

// ClusterID says which cluster is meant. A cluster is its CA; the name is for people. Either may be unknown.
type ClusterID struct{ Name, CACertHash string }

func (c ClusterID) String() string {
	if c.CACertHash == "" {
		return c.Name
	}
	return fmt.Sprintf("%s (CA %.19s)", cmp.Or(c.Name, "unnamed"), c.CACertHash)
}

// Cluster returns the cluster that a host has been part of, as far as its files say.
func (o ObservedHost) Cluster() ClusterID {
	return ClusterID{cmp.Or(o.Identity.Cluster, o.ClusterName), cmp.Or(o.CACertHash, o.Identity.CACertHash)}
}

// Foreign reports whether a host is part of a cluster other than the one with that CA.
func (o ObservedHost) Foreign(caCertHash string) bool {
	if !o.Managed {
		return o.CACertHash != "" || o.EtcdData
	}
	other := func(hash string) bool { return hash != "" && hash != caCertHash }
	return other(o.CACertHash) || other(o.Identity.CACertHash)
}

// BelongsTo reports whether yurtadm has set a host up for the cluster with that CA. One that has no
// CA was cut off early in its install or late in its reset, and counts too.
func (o ObservedHost) BelongsTo(caCertHash string) bool { return o.Managed && !o.Foreign(caCertHash) }

// Node returns the name of the node that a host was set up as, or "".
func (o ObservedHost) Node() string {
	if o.Config != nil {
		return cmp.Or(o.Identity.Node, o.Config.Name)
	}
	return o.Identity.Node
}

// IsNode reports whether a host was set up as a node that is no control plane.
func (o ObservedHost) IsNode() bool { return o.Config != nil && !o.Config.ServeStore }

// SameMachine reports whether two addresses may lead to one machine.
func (o ObservedHost) SameMachine(other ObservedHost) bool {
	if o.Err != nil || other.Err != nil {
		return false
	}
	return o.Identity.ID != "" && o.Identity.ID == other.Identity.ID ||
		o.Facts.MachineID == other.Facts.MachineID && o.Facts.Hostname == other.Facts.Hostname && o.IP == other.IP
}

// Fingerprint is what a destructive action expects to find on its host.
type Fingerprint struct{ ID, MachineID, CACertHash string }

// Fingerprint returns what tells this host from any other.
func (o ObservedHost) Fingerprint() Fingerprint {
	return Fingerprint{o.Identity.ID, o.Facts.MachineID, o.Cluster().CACertHash}
}

// Matches reports whether found is of the same host. An id or CA that is gone does not count
// against it, since a reset removes them.
func (f Fingerprint) Matches(found Fingerprint) bool {
	return found.MachineID == f.MachineID && cmp.Or(found.ID, f.ID) == f.ID && cmp.Or(found.CACertHash, f.CACertHash) == f.CACertHash
}

// WrongClusterError says that a host is part of another cluster than the one that was asked for.
type WrongClusterError struct {
	Host         string
	Asked, Found ClusterID
}

func (e *WrongClusterError) Error() string {
	return fmt.Sprintf("%s belongs to the cluster %s, not to %s. Nothing was changed.\n"+
		"the Clusterfile or the saved cluster is out of date: use that cluster's own, or other hosts", e.Host, e.Found, e.Asked)
}

// IdentifyCluster returns the cluster that asked stands for on these control planes. The result has
// no CA if neither asked nor any of them has one.
func IdentifyCluster(asked ClusterID, planes []*Host) (ClusterID, error) {
	planes = lists.Filter(planes, func(h *Host) bool { return h.Has.Managed && h.Has.Cluster().CACertHash != "" })
	matching := lists.Filter(planes, func(h *Host) bool {
		found := h.Has.Cluster()
		if asked.CACertHash != "" {
			return found.CACertHash == asked.CACertHash
		}
		// A control plane has no name early in its install. A node may never have one, so it proves nothing.
		return found.Name == asked.Name || found.Name == "" && !h.Has.IsNode()
	})
	switch {
	case len(planes) == 0:
		return asked, nil
	case len(matching) == 0:
		return asked, &WrongClusterError{planes[0].Address, asked, planes[0].Has.Cluster()}
	}
	asked.CACertHash = matching[0].Has.Cluster().CACertHash
	for _, h := range matching {
		if h.Has.Foreign(asked.CACertHash) {
			return asked, &WrongClusterError{h.Address, asked, h.Has.Cluster()}
		}
	}
	return asked, nil
}
