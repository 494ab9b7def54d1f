// Package nodeconfig is what yurtadm and yurt-node agree on: ports, paths and the settings file.
package nodeconfig

import "net/netip"

// Ports on a host.
const (
	APIServerPort = 6443 // control planes
	BalancerPort  = 7445 // every host, loopback: the way to the API
	MirrorPort    = 7446 // every host, loopback: containerd's way to the image store
	StorePort     = 7447 // control planes, TLS: the image store
	VXLANPort     = 8472 // every host, UDP: the pod network
)

// Paths on a host.
const (
	Program  = "/usr/local/bin/yurt-node"
	File     = "/etc/yurtadm/node.yaml"
	StoreDir = "/var/lib/yurtadm/store" // control planes: an OCI layout
	// NetworkDir is where the pod network records its state for the CNI daemon.
	NetworkDir = "/var/lib/yurtadm/network"

	CACert        = "/etc/kubernetes/pki/ca.crt"
	APIServerCert = "/etc/kubernetes/pki/apiserver.crt" // the image store serves with it too
	APIServerKey  = "/etc/kubernetes/pki/apiserver.key"

	// KubeletCert holds the kubelet's client certificate and key, once it has them.
	KubeletCert = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	// KubeletKubeconfig embeds a control plane's first client certificate, until there is a KubeletCert.
	KubeletKubeconfig = "/etc/kubernetes/kubelet.conf"
	// BootstrapKubeconfig holds the token of a node that is joining.
	BootstrapKubeconfig = "/etc/kubernetes/bootstrap-kubelet.conf"
)

// The format of File.
const (
	APIVersion = "yurtadm.io/v1alpha1"
	Kind       = "NodeConfig"
)

// Config is the content of File.
type Config struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Address is this host's address in the cluster.
	Address netip.Addr `json:"address"`
	// ControlPlanes are the hosts that serve the API and the image store.
	ControlPlanes []netip.Addr `json:"controlPlanes"`
	// ServeStore is set on control planes.
	ServeStore bool `json:"serveStore,omitempty"`
}
