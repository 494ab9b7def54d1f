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
)

// Cluster is a desired state, from a Clusterfile or from flags. It has one entry for each host, and
// its paths are absolute.
type Cluster struct {
	Name string
	// Generation is that of the stored cluster from which this file was exported, or zero.
	Generation int64
	// CACertHash identifies the cluster that this file describes, as "sha256:" and 64 lower-case hex
	// digits. It is empty in a file that is tied to no cluster.
	CACertHash string
	// Image is an archive's path, a name in the local store, or a registry reference.
	Image string
	// ImageKey is the public key that must have signed the images: its path, or its PEM text.
	ImageKey string
	// DeletionProtection is nil if the file leaves it as the cluster has it.
	DeletionProtection *bool
	Backup             backup.Policy
	// SSH is for hosts that are added later. Each Host has its own, with this merged in.
	SSH   SSH
	Hosts []Host
	Pools []Pool
	// ControlPlaneEndpoint is an outside way to the control planes, as HOST[:PORT]. It may be empty.
	ControlPlaneEndpoint string

	PodSubnet     netip.Prefix
	ServiceSubnet netip.Prefix
	DNSDomain     string

	// The further documents of the file, as the user wrote them, except that kubeadm's networking
	// section and controlPlaneEndpoint have moved to the fields above. Each may be nil.
	Kubeadm   *kubeadm.ClusterConfiguration
	Kubelet   *kubelet.KubeletConfiguration
	KubeProxy *kubeproxy.KubeProxyConfiguration

	// Env is for the image's templates and commands, over the image's own ENV. It may hold secrets.
	Env map[string]string
	// HostAliases go into /etc/hosts on every host.
	HostAliases []corev1.HostAlias
	// Configs change the image's files, in this order, before they are used. They may hold secrets.
	Configs     []FileEdit
	Application Application

	// Origin says where the cluster was described, for errors: "Clusterfile:1", or empty for flags.
	Origin string
}

// Protected reports whether the cluster has deletion protection.
func (c *Cluster) Protected() bool { return c.DeletionProtection != nil && *c.DeletionProtection }

// IsPEM tells the text of a key from the path of its file.
func IsPEM(key string) bool { return strings.HasPrefix(strings.TrimSpace(key), "-----BEGIN ") }

// NoConfig stands for no configuration file of ssh at all.
const NoConfig = "none"

// SSH says how to log in to a host. Empty fields mean what they mean to ssh(1).
type SSH struct {
	User       string
	Port       int
	Key        string // a private key's path
	KnownHosts string // a path
	// Config is the path of ssh's configuration file, or NoConfig.
	Config     string
	Password   Secret
	Passphrase Secret // of Key
}

// Host is one machine.
type Host struct {
	// Address is where SSH reaches the host: an IP address or a name.
	Address      string
	ControlPlane bool
	Pool         string
	Labels       map[string]string
	Taints       []corev1.Taint
	SSH          SSH
	// Env holds only this host's own variables, which win over the cluster's.
	Env map[string]string
	// Origin says where the user named the host, for errors: "Clusterfile:14" or "--hosts".
	Origin string
}

// Pool is a group of nodes that move to new versions together.
type Pool struct {
	Name string
	// Image holds this pool's versions. Without it the pool follows the cluster's image.
	Image  string
	Labels map[string]string
	// Site names the nodes that reach one another directly. It may be empty.
	Site string
	// Cloud is set if the nodes have a steady link to the control planes. Otherwise they are edge nodes.
	Cloud bool
	// Origin says where the user named the pool, for errors.
	Origin string
}

// Application chooses which of the image's applications are installed, and how.
type Application struct {
	// Commands, if there are any, run in place of the image's commands and of every application.
	Commands []string
	// Launch names the applications to install, in order. Nil leaves that to the image, and empty means none.
	Launch []string
	Apps   []App
}

// App adjusts one of the image's applications.
type App struct {
	Name string
	// Env is for this application's templates, and wins over every other variable.
	Env map[string]string
	// Files are changed after the templates are filled in. Their paths start at the application's folder.
	Files []FileEdit
	// Commands, unless nil, run in place of the application's own.
	Commands []string
}

// FileEdit is a change to one file of the image. Apply carries it out.
type FileEdit struct {
	Name string
	// Path has forward slashes and stays within the folder of App or, without App, within the image.
	Path string
	App  string
	// Merge lays Data over each YAML document of the file, where otherwise it replaces the file.
	Merge   bool
	Process []Processor
	Data    string
}
