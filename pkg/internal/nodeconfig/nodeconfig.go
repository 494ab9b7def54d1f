// Package nodeconfig defines what yurtadm, yurt-node and the controller share: ports, paths, names and the
// settings file.
package nodeconfig

import "net/netip"

// Ports on a host.
const (
	APIServerPort = 6443 // control planes
	APIViewPort   = 7444 // every host, loopback: the read-only API view for system daemons, which also works offline
	BalancerPort  = 7445 // every host, loopback: the API load balancer
	MirrorPort    = 7446 // every host, loopback: containerd's mirror of the image store
	StorePort     = 7447 // control planes, TLS: the image store, and the proxy in front of konnectivity-server
	TunnelPort    = 7449 // every host, loopback: konnectivity-agent's proxy to the control planes
	VXLANPort     = 8472 // every host, UDP: the pod network

	TunnelServerPort  = 8091  // control planes, loopback: where konnectivity-server accepts agents
	YurthubPort       = 10261 // edge nodes, loopback: yurthub's API proxy, with the node's credentials
	YurthubHealthPort = 10267 // edge nodes, loopback

	YurthubSecurePort      = 10268 // edge nodes, loopback: unused, but yurthub cannot turn it off
	YurthubMultiplexerPort = 10269 // edge nodes, loopback: also unused
)

// Network interfaces on a host.
const (
	PodBridge      = "yurt0"      // connects the node's pods
	VXLANInterface = "yurt-vxlan" // carries traffic to pods on other nodes
)

// Paths on a host.
const (
	YurtNodePath = "/usr/local/bin/yurt-node"
	SettingsFile = "/etc/yurtadm/node.yaml"
	StateDir     = "/var/lib/yurtadm"
	StoreDir     = StateDir + "/store" // control planes: an OCI layout
	// RecordCopyFile is a control plane's copy of the data of RecordSecret, as JSON.
	RecordCopyFile = StateDir + "/record.json"
	// PodNetworkStateDir is where the pod network records its state for the daemon "cni", which installs the CNI plugins.
	PodNetworkStateDir = StateDir + "/network"
	// KeepPluginsFile is a marker file that tells the daemon "cni" not to replace the plugins that the host already has.
	KeepPluginsFile = PodNetworkStateDir + "/keep-plugins"

	// YurthubHostsFile and TunnelHostsFile are /etc/hosts for yurthub and for konnectivity-agent.
	YurthubHostsFile = "/etc/yurtadm/yurthub-hosts"
	TunnelHostsFile  = "/etc/yurtadm/tunnel-hosts"

	CACert        = "/etc/kubernetes/pki/ca.crt"
	APIServerCert = "/etc/kubernetes/pki/apiserver.crt" // the image store uses it for TLS too
	APIServerKey  = "/etc/kubernetes/pki/apiserver.key"

	// KubeletCert holds the kubelet's client certificate and key, once it has them.
	KubeletCert = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	// KubeletKubeconfig has the kubelet's credentials. BootstrapKubeconfig is there only while kubeadm joins a host.
	KubeletKubeconfig   = "/etc/kubernetes/kubelet.conf"
	BootstrapKubeconfig = "/etc/kubernetes/bootstrap-kubelet.conf"
)

// CNIConfigName is the name of the pod network's file in the host's CNI configuration directory.
const CNIConfigName = "10-yurtadm.conflist"

// RecordSecret is the Secret in kube-system that holds the cluster record.
const RecordSecret = "yurtadm-cluster"

// ControlPlaneServerName is in every control plane's certificate and in no node's. Clients check this name and
// not the address, which may be port-forwarded.
const ControlPlaneServerName = "control-plane.yurtadm.internal"

// ControlPlaneHostsLine resolves ControlPlaneServerName to the host's own yurt-node, for programs that verify the name they dial.
const ControlPlaneHostsLine = "127.0.0.1 " + ControlPlaneServerName

// AuthorizePath is where a control plane's yurt-node answers its API server's SubjectAccessReviews,
// on StorePort.
const AuthorizePath = "/authorize"

// The format of SettingsFile, yurt-node's configuration on a host.
const (
	APIVersion   = "yurtadm.io/v1alpha1"
	SettingsKind = "NodeConfig"
)

// Config is the content of SettingsFile, yurt-node's configuration on a host.
type Config struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Name and Address are this host's node name and node IP address.
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
	// ControlPlanes are where this host reaches the API. On a node, yurt-node keeps them in sync
	// with the cluster's list, unless Forwarded is set: then they are port-forwarded (NAT) addresses that
	// the cluster does not know.
	ControlPlanes []Endpoint `json:"controlPlanes"`
	Forwarded     bool       `json:"forwarded,omitempty"`
	// ServesImageStore is set on control planes, which serve the image store.
	ServesImageStore bool `json:"serveStore,omitempty"`
	// Edge is set on hosts that run yurthub.
	Edge bool `json:"edge,omitempty"`
	// CRISocket is set if the host has a container runtime of its own, which yurtadm does not manage.
	CRISocket string `json:"criSocket,omitempty"`
}
