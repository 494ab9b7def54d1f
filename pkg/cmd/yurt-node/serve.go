package yurtnode

import (
	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/serve"
	"github.com/yurtadm/yurtadm/pkg/internal/node/sysctl"
)

func newServe() *cobra.Command {
	host := serve.DefaultHost()
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the API load balancer, the API view, the image mirror, the tunnel and, on a control plane, the image store",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			log := logger(cmd)
			go (&sysctl.Reconciler{Dir: "/proc/sys", Log: log}).Run(cmd.Context())
			// Harden reserves the unauthenticated loopback ports for root, and updates the files of an earlier yurtadm.
			portFilterProblem := serve.Harden(cmd.Context(), log)
			return serve.Run(cmd.Context(), host, log, portFilterProblem, func() {
				if _, err := daemon.SdNotify(false, daemon.SdNotifyReady); err != nil {
					log.Warn("cannot notify systemd that yurt-node is ready", "cause", err)
				}
			})
		},
	}
	cmd.Flags().StringVar(&host.ConfigFile, "config", host.ConfigFile, "the settings file, which is reloaded when it changes")
	return cmd
}
