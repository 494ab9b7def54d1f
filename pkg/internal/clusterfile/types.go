// Package clusterfile reads, defaults and validates a Clusterfile.
package clusterfile

import (
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"
	kubelet "k8s.io/kubelet/config/v1beta1"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
	"github.com/yurtadm/yurtadm/pkg/internal/feature"
	"github.com/yurtadm/yurtadm/pkg/internal/metrics"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
)

// Cluster is a desired state, from a Clusterfile or from flags. It has one entry for each host, and
// its paths are absolute.
type Cluster struct {
	Name string
	// Generation is the generation of the cluster record from which this file was exported, or zero.
	Generation int64
	// CACertHash identifies the cluster that this file describes, as "sha256:" and 64 lower-case hex
	// digits. It is empty in a file that is not bound to a cluster.
	CACertHash string
	// Image is an archive's path, a name in the local store, or a registry reference.
	Image string
	// ImageKey is the public key that must have signed the images: its path, or its PEM text.
	ImageKey string
	// DeletionProtection is nil if the file does not set it. The cluster then keeps its current setting.
	DeletionProtection *bool
	Backup             backup.Policy
	// SSH holds the defaults for hosts that are added later. Each Host has its own settings, merged with these.
	SSH   SSH
	Hosts []Host
	Pools []Pool
	// Rollout applies in every pool, and PoolWaves orders the pools. Both are from spec.rollout.
	Rollout   rolloutpolicy.Policy
	PoolWaves rolloutpolicy.PoolWaves
	// ControlPlaneEndpoint is an external address of the control planes, as HOST[:PORT]. It may be empty.
	ControlPlaneEndpoint string

	PodSubnet     netip.Prefix
	ServiceSubnet netip.Prefix
	DNSDomain     string
	// MTU is the largest MTU of pods, or zero.
	MTU int
	// Registries are sorted by name. Their CAs are PEM text.
	Registries []release.Registry
	// Disable lists the bundled features that are turned off, sorted.
	Disable []feature.Name
	// LocalStoragePath is the directory for new local volumes on every host, or empty for the default.
	LocalStoragePath string

	// The other documents of the file, as the user wrote them, except that kubeadm's networking
	// section and controlPlaneEndpoint have moved to the fields above. Each may be nil.
	Kubeadm   *kubeadm.ClusterConfiguration
	Kubelet   *kubelet.KubeletConfiguration
	KubeProxy *kubeproxy.KubeProxyConfiguration

	// Env holds variables for the image's templates and commands, and overrides the image's ENV. It may contain
	// secrets.
	Env map[string]string
	// HostAliases are written to /etc/hosts on every host.
	HostAliases []corev1.HostAlias
	// Configs change the image's files, in this order, before they are used. They may contain secrets.
	Configs     []FileEdit
	Application Application

	// DefinedAt is where the cluster was defined, for errors: "Clusterfile:1", or empty for flags.
	DefinedAt string
}

// HasDeletionProtection reports whether the cluster has deletion protection.
func (c *Cluster) HasDeletionProtection() bool {
	return c.DeletionProtection != nil && *c.DeletionProtection
}

// IsPEM reports whether key is PEM text rather than a file path.
func IsPEM(key string) bool { return strings.HasPrefix(strings.TrimSpace(key), "-----BEGIN ") }

// NoSSHConfig is the value of SSH.Config that disables reading an ssh configuration file.
const NoSSHConfig = "none"

// SSH holds the settings for logging in to a host. Empty fields use the defaults of ssh(1).
type SSH struct {
	User       string
	Port       int
	Key        string // a private key's path
	KnownHosts string // a path
	// Config is the path of ssh's configuration file, or NoSSHConfig.
	Config     string
	Password   Secret
	Passphrase Secret // of Key
}

// Host is one machine.
type Host struct {
	// Address is where SSH reaches the host: an IP address or a name.
	Address      string
	ControlPlane bool
	// Schedulable is set for a control plane that also runs workloads. Only such a control plane may have a Pool.
	Schedulable bool
	Pool        string
	Labels      map[string]string
	Taints      []corev1.Taint
	SSH         SSH
	// Env holds only this host's own variables, which override the cluster's.
	Env map[string]string
	// DefinedAt is where the host was defined, for errors: "Clusterfile:14" or "--hosts".
	DefinedAt string
}

// Pool is a group of nodes that are upgraded together.
type Pool struct {
	Name string
	// Image is the cluster image for this pool. If it is empty, the pool uses the cluster's.
	Image  string
	Labels map[string]string
	// Site is the name of a group of nodes that can reach each other directly. It may be empty.
	Site string
	// Cloud is set if the nodes have a stable connection to the control planes. Otherwise they are edge nodes.
	Cloud bool
	// MTU overrides the cluster's, unless it is zero.
	MTU int
	// MetricsInterval is how often metrics-server scrapes the nodes.
	MetricsInterval metrics.Interval
	// DownloadRateLimit limits the nodes' downloads from the image store.
	DownloadRateLimit nodeconfig.RateLimit
	// Values are for the pool's per-pool applications. They may contain secrets.
	Values PoolValues
	// Rollout overrides the cluster's, field by field.
	Rollout rolloutpolicy.Policy
	// RemoteShell allows yurtadm node shell. If it is nil, a new pool allows it, and an existing pool stays as it is.
	RemoteShell *bool
	// DefinedAt is where the pool was defined, for errors.
	DefinedAt string
}

// Application chooses which of the image's applications are installed, and how.
type Application struct {
	// Commands, if there are any, run instead of the image's commands and of every application.
	Commands []string
	// Launch names the applications to install, in order. Nil uses the image's list, and empty means none.
	Launch []string
	Apps   []App
}

// App adjusts one of the image's applications.
type App struct {
	Name string
	// Env is for this application's templates, and overrides every other variable.
	Env map[string]string
	// Files are changed after the templates are rendered. Their paths are relative to the application's directory.
	Files []FileEdit
	// Commands, unless nil, run instead of the application's own.
	Commands []string
}

// FileEdit is a change to one file of the image.
type FileEdit struct {
	Name string
	// Path has forward slashes and stays within the directory of App or, without App, within the image.
	Path string
	// App is the name of the application that has the file. It may be empty.
	App string
	// Merge merges Data into each YAML document of the file. Otherwise Data replaces the file.
	Merge bool
	// Process lists the transformations of Data, such as base64 encoding, in order.
	Process []Processor
	Data    string
}
