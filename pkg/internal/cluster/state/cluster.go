package state

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
)

// Desired is the target state of a cluster: a record, and the images and keys that it refers to.
type Desired struct {
	// Record and PKI are nil for a node that joins by token.
	Record           *Record
	PKI              *pki.ClusterKeys
	CACert           []byte
	SharedNodeConfig SharedNodeConfig

	Image *image.Image
	Blobs image.Blobs
	// PinnedImages holds the image of each pinned pool.
	PinnedImages map[string]*source.ClusterImage
}

// DistinctPinnedImages returns each image of the pinned pools once, in the order of the pools' names.
func (d *Desired) DistinctPinnedImages() (images []*source.ClusterImage) {
	for _, pool := range slices.Sorted(maps.Keys(d.PinnedImages)) {
		if img := d.PinnedImages[pool]; !slices.ContainsFunc(images, func(other *source.ClusterImage) bool { return other.Image == img.Image }) {
			images = append(images, img)
		}
	}
	return images
}

// Observed is the state of a cluster before a command changes anything.
type Observed struct {
	// Record is the stored cluster record. It is nil until the cluster has one.
	Record     *Record
	CACertHash string
	// Hosts holds the host found at each inspected address.
	Hosts   map[string]*Host
	Nodes   map[string]Node
	Etcd    etcd.Health
	Revoked nodeconfig.RevokedNodes
}

// Node holds the fields of a Node object that are needed to make a plan.
type Node struct {
	Pool, MachineID, Arch string
	// Joined is true once a kubelet has reported the node's status.
	Joined bool
	// CordonedForRemoval is true if yurtadm has cordoned the node in order to remove it.
	CordonedForRemoval bool
	// IPIfReady is the InternalIP of a node that is Ready.
	IPIfReady netip.Addr
	// ControlPlane is true once the Node is labeled as one. Schedulable is true if it then lacks the control planes' taint.
	ControlPlane, Schedulable bool
}

// HasTaintDrift reports whether a control plane's taint contradicts its roles in the spec.
func (n Node) HasTaintDrift(specHost clusterfile.Host) bool {
	return n.ControlPlane && specHost.ControlPlane && n.Schedulable != specHost.Schedulable
}

// CordonedForRemovalAnnotation marks a Node that yurtadm has cordoned, so that yurtadm uncordons only those Nodes.
const CordonedForRemovalAnnotation = "yurtadm.io/cordoned-for-removal"

// NewNode converts a Node object to a Node.
func NewNode(node *corev1.Node) Node {
	controlPlane := metav1.HasLabel(node.ObjectMeta, constants.LabelNodeRoleControlPlane)
	return Node{
		Pool: node.Labels[openyurt.NodePoolLabel], MachineID: node.Status.NodeInfo.MachineID, Arch: node.Status.NodeInfo.Architecture,
		Joined: node.Status.NodeInfo.KubeletVersion != "", CordonedForRemoval: metav1.HasAnnotation(node.ObjectMeta, CordonedForRemovalAnnotation),
		IPIfReady: internalIPIfReady(node), ControlPlane: controlPlane, Schedulable: controlPlane && !slices.ContainsFunc(node.Spec.Taints, clusterfile.IsControlPlaneTaint),
	}
}

func internalIPIfReady(node *corev1.Node) (ip netip.Addr) {
	ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	if i := slices.IndexFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }); ready && i >= 0 {
		ip, _ = netip.ParseAddr(node.Status.Addresses[i].Address)
	}
	return ip
}

// HasMovedTo reports whether the host is listed by its recorded IP address, while its Node reports another one.
func (e HostEntry) HasMovedTo(internalIP netip.Addr) bool {
	return internalIP.IsValid() && internalIP != e.IP && e.Address == e.IP.String()
}

// IsRevoked reports whether the cluster has revoked the host's kubelet certificate.
func (o *Observed) IsRevoked(h *Host) bool {
	return h.Observed.KubeletCert != nil && o.Revoked.IsRevoked(h.Observed.Node(), nodeconfig.CredentialID(h.Observed.KubeletCert.Raw))
}

// HostEntryOf returns the record's entry that matches a host, regardless of address, or nil. If the host or the entry
// has no ID, they are matched by node name and machine ID.
func (o *Observed) HostEntryOf(h *Host) *HostEntry {
	if !h.Observed.BelongsTo(o.CACertHash) || h.Observed.Cluster().CACertHash == "" {
		return nil
	}
	entry := o.Record.HostEntryByNodeName(h.Observed.Node())
	if entry == nil {
		return nil
	}
	matches := entry.ID == h.Observed.Identity.ID
	if entry.ID == "" || h.Observed.Identity.ID == "" {
		machineID := h.Observed.Facts.MachineID
		matches = cmp.Or(o.Nodes[entry.Node].MachineID, machineID) == machineID && !o.IsRevoked(h)
	}
	if !matches {
		return nil
	}
	return entry
}
