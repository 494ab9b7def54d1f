package yurtnode

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/cni"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func newInstall() *cobra.Command {
	// This program is also the IPAM plugin. NFTRoot is the file system that provides nft to a host without one.
	installer := cni.Installer{IPAMProgram: "/proc/self/exe", NFTRoot: "/", Resync: 2 * time.Second}
	var readiness readyFile
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Install the CNI plugins and their configuration on this host, and keep them up to date",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			installer.Log = logger(cmd)
			return readiness.wrap(func(ready func() error) error { return installer.Run(cmd.Context(), ready) })
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&installer.Source, "from", "/cni/bin", "the directory of plugins to install")
	flags.StringVar(&installer.BinDir, "bin-dir", "/opt/cni/bin", "the host's directory for plugins")
	flags.StringVar(&installer.ConfDir, "conf-dir", "/etc/cni/net.d", "the host's directory for network configuration")
	flags.StringVar(&installer.StateDir, "state-dir", nodeconfig.PodNetworkStateDir, "the directory where the pod network records the node's pod CIDR and MTU")
	flags.BoolVar(&installer.PluginsOnly, "plugins-only", false, "install only the plugins, because another pod network provides the configuration")
	readiness.addFlag(cmd)
	return cmd
}
