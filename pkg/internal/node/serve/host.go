package serve

import (
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/node/view"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Host says where things are on a host.
type Host struct {
	ConfigFile, StoreDir, NetworkDir, RemovedFile, ViewSocket string
	CACert, ServingCert, ServingKey                           string
	Kubelet                                                   trust.Kubelet
	// The ports to listen on.
	ViewPort, BalancerPort, MirrorPort, StorePort, TunnelPort uint16
	// The ports of yurthub and konnectivity-server.
	HubPort, TunnelServerPort uint16
}

// DefaultHost returns a host as yurtadm sets it up.
func DefaultHost() Host {
	return Host{
		ConfigFile:  nodeconfig.File,
		StoreDir:    nodeconfig.StoreDir,
		NetworkDir:  nodeconfig.NetworkDir,
		RemovedFile: nodeconfig.StateDir + "/removed-nodes.json",
		ViewSocket:  view.Socket,
		CACert:      nodeconfig.CACert,
		ServingCert: nodeconfig.APIServerCert,
		ServingKey:  nodeconfig.APIServerKey,
		Kubelet: trust.Kubelet{
			CertFile:            nodeconfig.KubeletCert,
			Kubeconfig:          nodeconfig.KubeletKubeconfig,
			BootstrapKubeconfig: nodeconfig.BootstrapKubeconfig,
		},
		ViewPort:         nodeconfig.ViewPort,
		BalancerPort:     nodeconfig.BalancerPort,
		MirrorPort:       nodeconfig.MirrorPort,
		StorePort:        nodeconfig.StorePort,
		TunnelPort:       nodeconfig.TunnelPort,
		HubPort:          nodeconfig.HubPort,
		TunnelServerPort: nodeconfig.TunnelServerPort,
	}
}
