package yurtnode

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/cni"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func newInstall() *cobra.Command {
	installer := cni.Installer{IPAM: "/proc/self/exe", Resync: 2 * time.Second}
	var mark readyFile
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Keep the CNI plugins and their configuration on this host",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			installer.Log = logger(cmd)
			return mark.around(func(ready func() error) error { return installer.Run(cmd.Context(), ready) })
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&installer.Source, "from", "/cni/bin", "the folder of plugins to install")
	flags.StringVar(&installer.BinDir, "bin-dir", "/opt/cni/bin", "the host's folder for plugins")
	flags.StringVar(&installer.ConfDir, "conf-dir", "/etc/cni/net.d", "the host's folder for network configuration")
	flags.StringVar(&installer.StateDir, "state-dir", nodeconfig.NetworkDir, "where the pod network records the node's range and MTU")
	flags.BoolVar(&installer.PluginsOnly, "plugins-only", false, "leave the configuration to another pod network")
	mark.addFlag(cmd)
	return cmd
}
