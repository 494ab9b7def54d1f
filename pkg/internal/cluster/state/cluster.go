package state

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
)

// Desired is what a command makes of a cluster: a record, and the images and keys that it stands for.
type Desired struct {
	// Record and PKI are nil for a node that joins by itself.
	Record *Record
	PKI    *pki.Shared
	CACert []byte
	Shared Shared

	Image *image.Image
	Blobs image.Blobs
	// Pinned holds the images of pools that have their own.
	Pinned map[string]*source.Cluster
}

// Observed is what a command found of a cluster before it changed anything.
type Observed struct {
	// Record is the stored one. It is nil until the cluster has one.
	Record     *Record
	CACertHash string
	// Hosts has what answered at each address that was asked.
	Hosts   map[string]*Host
	Nodes   map[string]Node
	Etcd    etcd.Health
	Revoked nodeconfig.Removed
}

// Node is what the planner needs to know of a Node object.
type Node struct {
	Pool, MachineID string
	// Joined says that a kubelet has reported for it.
	Joined bool
	// Drained says that a removal has cordoned it.
	Drained bool
}

// DrainedAnnotation marks a Node that yurtadm has cordoned, so that it uncordons no other.
const DrainedAnnotation = "yurtadm.io/cordoned-for-removal"

// NodeOf sums up a Node object.
func NodeOf(node *corev1.Node) Node {
	return Node{
		Pool: node.Labels[openyurt.NodePoolLabel], MachineID: node.Status.NodeInfo.MachineID,
		Joined: node.Status.NodeInfo.KubeletVersion != "", Drained: metav1.HasAnnotation(node.ObjectMeta, DrainedAnnotation),
	}
}

// IsRevoked reports whether the cluster has ended the certificate that a host has.
func (o *Observed) IsRevoked(h *Host) bool {
	return h.Has.KubeletCert != nil && o.Revoked.Refuses(h.Has.Node(), nodeconfig.CredentialID(h.Has.KubeletCert.Raw))
}

// MemberOf returns the member that a host is, whatever its address, or nil. Where the host or the
// member has no id, the node's name and its machine id decide.
func (o *Observed) MemberOf(h *Host) *Member {
	if !h.Has.BelongsTo(o.CACertHash) || h.Has.Cluster().CACertHash == "" {
		return nil
	}
	known := o.Record.MemberNamed(h.Has.Node())
	if known == nil {
		return nil
	}
	is := known.ID == h.Has.Identity.ID
	if known.ID == "" || h.Has.Identity.ID == "" {
		machineID := h.Has.Facts.MachineID
		is = cmp.Or(o.Nodes[known.Node].MachineID, machineID) == machineID && !o.IsRevoked(h)
	}
	if !is {
		return nil
	}
	return known
}
