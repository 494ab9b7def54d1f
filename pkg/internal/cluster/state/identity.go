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

// Identity is the content of a host's IdentityFile: the ID that yurtadm gave the host, its node name and its cluster.
type Identity struct {
	metav1.TypeMeta `json:",inline"`
	ID              string `json:"id"`
	Node            string `json:"node"`
	// Cluster is empty on a node that joined by token, because such a node does not receive the cluster name.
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
		return Identity{}, fmt.Errorf("%s is corrupt\ndelete it, and run yurtadm apply to recreate it", IdentityFile)
	}
	if identity.APIVersion != identityVersion {
		return Identity{}, fmt.Errorf("%s has format %q, but this yurtadm supports %q\nuse a newer yurtadm", IdentityFile, identity.APIVersion, identityVersion)
	}
	return identity, nil
}

// HashCACert returns the hash of a PEM CA's public key, in the format of kubeadm's --discovery-token-ca-cert-hash.
func HashCACert(pem []byte) (string, error) {
	certs, err := certutil.ParseCertsPEM(pem)
	if err != nil {
		return "", fmt.Errorf("read the cluster's CA: %w", err)
	}
	return pubkeypin.Hash(certs[0]), nil
}

// ClusterID identifies a cluster by its CA. The name is only for display. Either field may be empty.
type ClusterID struct{ Name, CACertHash string }

func (c ClusterID) String() string {
	if c.CACertHash == "" {
		return c.Name
	}
	return fmt.Sprintf("%s (CA %.19s)", cmp.Or(c.Name, "unnamed"), c.CACertHash)
}

// Cluster returns the cluster that the host belongs to, according to its files.
func (o ObservedHost) Cluster() ClusterID {
	return ClusterID{cmp.Or(o.Identity.Cluster, o.ClusterName), cmp.Or(o.CACertHash, o.Identity.CACertHash)}
}

// BelongsToOtherCluster reports whether the host belongs to a cluster with a different CA.
func (o ObservedHost) BelongsToOtherCluster(caCertHash string) bool {
	if !o.Managed {
		return o.CACertHash != "" || o.HasEtcdData
	}
	differs := func(hash string) bool { return hash != "" && hash != caCertHash }
	return differs(o.CACertHash) || differs(o.Identity.CACertHash)
}

// BelongsTo reports whether yurtadm has set up the host for the cluster with that CA. This includes a host without
// a CA: its install was interrupted early, or its reset was interrupted late.
func (o ObservedHost) BelongsTo(caCertHash string) bool {
	return o.Managed && !o.BelongsToOtherCluster(caCertHash)
}

// Node returns the name of the node that a host was set up as, or "".
func (o ObservedHost) Node() string {
	if o.Config != nil {
		return cmp.Or(o.Identity.Node, o.Config.Name)
	}
	return o.Identity.Node
}

// IsWorkerNode reports whether the host was set up as a node that is not a control plane.
func (o ObservedHost) IsWorkerNode() bool { return o.Config != nil && !o.Config.ServesImageStore }

// IsSameMachine reports whether two addresses may belong to the same machine.
func (o ObservedHost) IsSameMachine(other ObservedHost) bool {
	if o.Err != nil || other.Err != nil {
		return false
	}
	return o.Identity.ID != "" && o.Identity.ID == other.Identity.ID ||
		o.Facts.MachineID == other.Facts.MachineID && o.Facts.Hostname == other.Facts.Hostname && o.IP == other.IP
}

// Fingerprint identifies a machine by the ID in its IdentityFile, its /etc/machine-id and its CA. A destructive action
// verifies these before it runs.
type Fingerprint struct{ ID, MachineID, CACertHash string }

// Fingerprint returns the values that distinguish this host from all others.
func (o ObservedHost) Fingerprint() Fingerprint {
	return Fingerprint{o.Identity.ID, o.Facts.MachineID, o.Cluster().CACertHash}
}

// Matches reports whether found comes from the same host. A missing ID or CA still matches, because a reset removes them.
func (f Fingerprint) Matches(found Fingerprint) bool {
	return found.MachineID == f.MachineID && cmp.Or(found.ID, f.ID) == f.ID && cmp.Or(found.CACertHash, f.CACertHash) == f.CACertHash
}

// WrongClusterError reports that a host belongs to a different cluster than expected.
type WrongClusterError struct {
	Host            string
	Expected, Found ClusterID
}

func (e *WrongClusterError) Error() string {
	return fmt.Sprintf("%s belongs to cluster %s, not to %s. Nothing was changed.\n"+
		"the Clusterfile or the saved cluster is out of date: use the Clusterfile of that cluster, or use other hosts", e.Host, e.Found, e.Expected)
}

// IdentifyCluster finds the requested cluster on the control planes, and returns its ID. The result has no CA hash
// if neither the request nor any control plane has one.
func IdentifyCluster(requested ClusterID, controlPlanes []*Host) (ClusterID, error) {
	controlPlanes = lists.Filter(controlPlanes, func(h *Host) bool { return h.Observed.Managed && h.Observed.Cluster().CACertHash != "" })
	matching := lists.Filter(controlPlanes, func(h *Host) bool {
		found := h.Observed.Cluster()
		if requested.CACertHash != "" {
			return found.CACertHash == requested.CACertHash
		}
		// A control plane has no cluster name early in its install. Other nodes may never have one, so for them an empty
		// name is not a match.
		return found.Name == requested.Name || found.Name == "" && !h.Observed.IsWorkerNode()
	})
	switch {
	case len(controlPlanes) == 0:
		return requested, nil
	case len(matching) == 0:
		return requested, &WrongClusterError{controlPlanes[0].Address, requested, controlPlanes[0].Observed.Cluster()}
	}
	requested.CACertHash = matching[0].Observed.Cluster().CACertHash
	for _, h := range matching {
		if h.Observed.BelongsToOtherCluster(requested.CACertHash) {
			return requested, &WrongClusterError{h.Address, requested, h.Observed.Cluster()}
		}
	}
	return requested, nil
}
