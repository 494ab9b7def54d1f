package serve

import (
	"github.com/yurtadm/yurtadm/pkg/internal/node/clock"
	"github.com/yurtadm/yurtadm/pkg/internal/node/hostdns"
	"github.com/yurtadm/yurtadm/pkg/internal/node/ipam"
	"github.com/yurtadm/yurtadm/pkg/internal/node/revocation"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/node/view"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Host contains the paths and ports that the services use on a host.
type Host struct {
	ConfigFile, StoreDir, PodNetworkStateDir, RevokedNodesFile, ViewSocket string
	CACert, ServingCert, ServingKey                                        string
	// Root is the directory that is used as / for the host's other files: those that contain its IP address, and a
	// release's settings and plain files. If it is empty, they are left alone.
	Root string
	// SiteSecret is the private key from which a control plane derives each site's gossip keys.
	SiteSecret string
	// KubeletIdentity has the paths of the kubelet's credentials, with which yurt-node authenticates.
	KubeletIdentity trust.KubeletIdentity
	// AdminKubeconfig is a credential that only control planes have. It can read the cluster record, which a kubelet may not.
	AdminKubeconfig trust.KubeconfigIdentity
	// ServicesDir keeps the site's Services for an offline boot.
	ServicesDir string
	// DeltaDir has a control plane's cache of deltas, and the temporary files for making and applying them.
	DeltaDir string
	// RecordFile is a control plane's copy of the cluster record.
	RecordFile string
	// CNIConfig is the pod network's configuration, and IPAMDir has the addresses that pod sandboxes use.
	CNIConfig, IPAMDir string
	// CRISocket is the container runtime's, unless the settings specify another.
	CRISocket string
	// KubeletConfig selects the resolvers for pods.
	KubeletConfig hostdns.KubeletConfigPaths
	// Clock is the host's clock, or nil to leave it and the kubelet's certificate alone. ClockFile has the last trusted time.
	Clock     clock.System
	ClockFile string
	// Offline has the paths for starting pods while offline, and for cleaning up yurthub's cache and old certificates.
	Offline OfflinePaths
	// The ports to listen on.
	ViewPort, BalancerPort, MirrorPort, StorePort, TunnelPort uint16
	// The ports of yurthub and konnectivity-server.
	YurthubPort, TunnelServerPort uint16
}

// DefaultHost returns a host as yurtadm sets it up.
func DefaultHost() Host {
	return Host{
		Root:               "/",
		ConfigFile:         nodeconfig.SettingsFile,
		Clock:              clock.Kernel{},
		ClockFile:          clock.SavedFile,
		SiteSecret:         "/etc/kubernetes/pki/sa.key",
		StoreDir:           nodeconfig.StoreDir,
		PodNetworkStateDir: nodeconfig.PodNetworkStateDir,
		RevokedNodesFile:   revocation.SavedFile,
		ServicesDir:        nodeconfig.StateDir + "/services",
		DeltaDir:           nodeconfig.StateDir + "/deltas",
		RecordFile:         nodeconfig.RecordCopyFile,
		CNIConfig:          "/etc/cni/net.d/" + nodeconfig.CNIConfigName,
		IPAMDir:            ipam.AllocationsDir,
		CRISocket:          "/run/containerd/containerd.sock",
		ViewSocket:         view.Socket,
		CACert:             nodeconfig.CACert,
		ServingCert:        nodeconfig.APIServerCert,
		ServingKey:         nodeconfig.APIServerKey,
		KubeletIdentity: trust.KubeletIdentity{
			CertFile:            nodeconfig.KubeletCert,
			Kubeconfig:          nodeconfig.KubeletKubeconfig,
			BootstrapKubeconfig: nodeconfig.BootstrapKubeconfig,
		},
		KubeletConfig: hostdns.KubeletConfigPaths{
			ConfigFile:        nodeconfig.KubeletConfigFile,
			DropInDir:         nodeconfig.KubeletDropIns,
			DefaultResolvConf: "/etc/resolv.conf",
		},
		Offline:          defaultOfflinePaths(),
		AdminKubeconfig:  "/etc/kubernetes/admin.conf",
		ViewPort:         nodeconfig.APIViewPort,
		BalancerPort:     nodeconfig.BalancerPort,
		MirrorPort:       nodeconfig.MirrorPort,
		StorePort:        nodeconfig.StorePort,
		TunnelPort:       nodeconfig.TunnelPort,
		YurthubPort:      nodeconfig.YurthubPort,
		TunnelServerPort: nodeconfig.TunnelServerPort,
	}
}
