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

// Host is a host of the spec with its observed and desired state.
type Host struct {
	clusterfile.Host
	Observed ObservedHost
	Desired  DesiredHost
}

// ObservedHost is the state of a host when a command logged in.
type ObservedHost struct {
	// Err is the connection error. If it is set, all other fields are empty.
	Err   error
	Facts *host.Facts
	// IP is the node IP. It is invalid if it could not be determined.
	IP netip.Addr

	// Managed is true once yurtadm has started to set up the host.
	Managed bool
	// Leftovers is what an earlier cluster left on the host. It is empty on a managed host.
	Leftovers host.Leftovers
	// Identity is the content of the host's identity.yaml: the ID that yurtadm gave the host, its node name and its
	// cluster. It is zero if the file is missing, as on a host that was set up with the record format v1alpha1.
	Identity Identity
	// CACertHash is the hash of the CA that the host trusts. ClusterName comes from the host's admin.conf.
	CACertHash, ClusterName string
	HasEtcdData             bool
	// Config is the content of the host's node.yaml, the settings file of the service yurt-node.
	Config      *nodeconfig.Config
	KubeletCert *x509.Certificate
	// Release is the running release. It is nil until the kubelet has been set up.
	Release *release.Release
}

// DesiredHost is the target state of a host. It is initialized from the observed state.
type DesiredHost struct {
	// ID is the host ID to write to identity.yaml, if the host has no ID yet.
	ID string
	// Name is the node name. If it is empty, the host name is used.
	Name string
	Edge bool
	// CRISocket is the URL of the host's existing container runtime. It is empty if yurtadm installs containerd.
	CRISocket string
	// KeepCNIPlugins keeps the CNI plugin binaries that the host already has.
	KeepCNIPlugins bool
	// ForwardedEndpoints are the addresses through which the host reaches the control planes, such as ports forwarded by NAT.
	// It is nil if the host uses the addresses that the cluster publishes.
	ForwardedEndpoints []nodeconfig.Endpoint
	EtcdBootstrap      EtcdBootstrap
	// Architectures are the CPU architectures for which programs are available. Release is empty if the host's
	// architecture is not one of them.
	Release       release.Release
	Architectures []string
	// Files are the image's files for this host, other than programs.
	Files []image.File
	// Downloads are the settings of the pool, for a node that joins by token. Other hosts' are in the cluster record.
	Downloads nodeconfig.DownloadSettings
}

// Name returns the name of the host's node.
func (h *Host) Name() string { return cmp.Or(h.Desired.Name, h.Observed.Facts.Hostname) }

// NodeNameRule describes the names that IsNodeName accepts.
const NodeNameRule = "at most 63 letters, digits, hyphens and dots, with a letter or digit at each end and beside each dot"

// IsNodeName reports whether a lower-case name is valid for a Node, and for its hostname label.
func IsNodeName(name string) bool {
	return len(validation.IsDNS1123Subdomain(name)) == 0 && len(name) <= validation.LabelValueMaxLength
}

// IsUnreachable reports whether no connection to the host could be made. A rejected login does not count.
func (h *Host) IsUnreachable() bool {
	_, ok := errors.AsType[*host.UnreachableError](h.Observed.Err)
	return ok
}

// JoinStepName returns the line that a plan shows for a new host.
func (h *Host) JoinStepName() stepid.Name {
	switch {
	case h.Schedulable:
		return stepid.JoinControlPlane.Named("join control plane " + h.Name() + ", which also runs workloads")
	case h.ControlPlane:
		return stepid.JoinControlPlane.Named("join control plane " + h.Name())
	case h.Pool == "":
		return stepid.JoinNode.Named("join node " + h.Name())
	}
	return stepid.JoinNode.Named(fmt.Sprintf("join node %s to pool %s", h.Name(), h.Pool))
}

// EtcdBootstrap configures how an etcd member finds its peers at its first start. A member that has data ignores these
// flags, but they stay set: with kubeadm's defaults, a member that lost its data would bootstrap a new cluster.
type EtcdBootstrap struct {
	InitialCluster string
	JoinExisting   bool
}

// Args returns the etcd flags.
func (s EtcdBootstrap) Args() []kubeadm.Arg {
	args := []kubeadm.Arg{{Name: "initial-cluster", Value: s.InitialCluster}}
	if s.JoinExisting {
		args = append(args, kubeadm.Arg{Name: "initial-cluster-state", Value: "existing"})
	}
	return args
}

// SelectRelease selects the desired release for the host's CPU architecture. A node whose kubelet has been set up
// keeps its release, because from then on the daemon controller upgrades it.
func (h *Host) SelectRelease(multiArch release.MultiArch) {
	h.Desired.Architectures = slices.Sorted(maps.Keys(multiArch.Files))
	if h.Desired.Release = multiArch.ForArch(h.Observed.Facts.Arch); h.Observed.Release != nil && !h.ControlPlane {
		h.Desired.Release = *h.Observed.Release
	}
}

// CurrentRelease returns the host's current release, or the desired one if it has none. The step SwitchPrograms
// switches a host to the desired release.
func (h *Host) CurrentRelease() release.Release {
	if h.Observed.Release != nil {
		return *h.Observed.Release
	}
	return h.Desired.Release
}

// KubeadmPath returns the path of kubeadm in the desired release. Only that version generates the right flags for the release.
func (h *Host) KubeadmPath() string { return h.Desired.Release.Dir() + ProgramDir + "kubeadm" }
