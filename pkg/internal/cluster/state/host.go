package state

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Host is a host of the spec, what was observed of it, and what it is to become.
type Host struct {
	clusterfile.Host
	Has  ObservedHost
	Want DesiredHost
}

// ObservedHost is what a command found when it logged in.
type ObservedHost struct {
	// Err says why there is no connection. With it set, no other field is.
	Err   error
	Facts *host.Facts
	// IP is its address in the cluster, if it has a clear one.
	IP netip.Addr

	// Managed says that yurtadm has begun to set it up.
	Managed bool
	// Identity is zero on a host that was set up with the record format v1alpha1.
	Identity Identity
	// CACertHash is that of the CA which it trusts, and ClusterName the name in its admin.conf.
	CACertHash, ClusterName string
	EtcdData                bool
	// Config is its settings file.
	Config      *nodeconfig.Config
	KubeletCert *x509.Certificate
	// Release is what it runs, once its kubelet has been set up.
	Release *release.Release
}

// DesiredHost is what a host is to be. It starts as what the host already is.
type DesiredHost struct {
	// ID is for a host that has none.
	ID string
	// Name is its node's name, unless that is the host name.
	Name        string
	Edge        bool
	CRISocket   string
	KeepPlugins bool
	// Forwarded are the addresses at which it reaches the control planes, if not at their own.
	Forwarded []nodeconfig.Endpoint
	EtcdStart EtcdStart
	// Release is empty unless the host's CPU is among Architectures.
	Release       release.Release
	Architectures []string
	// Files are the image's files for it that are no programs.
	Files []image.File
}

// Name returns the name of the host's node.
func (h *Host) Name() string { return cmp.Or(h.Want.Name, h.Has.Facts.Hostname) }

// NodeNameRule says which names IsNodeName accepts.
const NodeNameRule = "at most 63 letters, digits, hyphens and dots, with a letter or digit at each end and beside each dot"

// IsNodeName reports whether a lower-case name is valid for a Node, and for its hostname label.
func IsNodeName(name string) bool {
	return len(validation.IsDNS1123Subdomain(name)) == 0 && len(name) <= validation.LabelValueMaxLength
}

// Unreachable reports whether nothing answered at the host's address. A refused login is an answer.
func (h *Host) Unreachable() bool {
	_, is := errors.AsType[*host.UnreachableError](h.Has.Err)
	return is
}

// Arrival is a plan's line for a new host.
func (h *Host) Arrival() stepid.Name {
	switch {
	case h.ControlPlane:
		return stepid.JoinControlPlane.Named("join control plane " + h.Name())
	case h.Pool == "":
		return stepid.JoinNode.Named("join node " + h.Name())
	}
	return stepid.JoinNode.Named(fmt.Sprintf("join node %s to pool %s", h.Name(), h.Pool))
}

// EtcdStart is how a member finds the others at its first boot. One that has data ignores it, but
// keeps it: by kubeadm's default it would found a cluster of its own if it lost that data.
type EtcdStart struct {
	Peers string
	Joins bool
}

// Args returns etcd's flags for that.
func (s EtcdStart) Args() []kubeadm.Arg {
	args := []kubeadm.Arg{{Name: "initial-cluster", Value: s.Peers}}
	if s.Joins {
		args = append(args, kubeadm.Arg{Name: "initial-cluster-state", Value: "existing"})
	}
	return args
}

// Offer settles which programs a machine is to have. A node whose kubelet has been set up keeps its
// own: from then on they are the controller's to change.
func (h *Host) Offer(offer release.Offer) {
	h.Want.Architectures = slices.Sorted(maps.Keys(offer.Files))
	if h.Want.Release = offer.For(h.Has.Facts.Arch); h.Has.Release != nil && !h.ControlPlane {
		h.Want.Release = *h.Has.Release
	}
}

// Running is the release that a host is to run now. One that has another moves by SwitchPrograms.
func (h *Host) Running() release.Release {
	if h.Has.Release != nil {
		return *h.Has.Release
	}
	return h.Want.Release
}

// Kubeadm returns the path of the kubeadm that knows the flags of the release that a host is to run.
func (h *Host) Kubeadm() string { return h.Want.Release.Folder() + ProgramDir + "kubeadm" }
