package yurtnode

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/hostsettings"
	"github.com/yurtadm/yurtadm/pkg/internal/node/releases"
	"github.com/yurtadm/yurtadm/pkg/internal/node/serve"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// newSwitch returns the command that activates the staged release, which "yurt-node stage" has downloaded.
func newSwitch() *cobra.Command {
	return &cobra.Command{
		Use:   "switch",
		Short: "Switch this host to the staged release, and roll back if it is unhealthy or disconnects the host from the cluster",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			releaseStore, host := releases.New("/", logger(cmd)), serve.DefaultHost()
			// Unreadable settings fail the health check, and must not prevent a rollback.
			settings, _ := releaseStore.Settings()
			api := releases.APIChecker{
				URL: fmt.Sprintf("https://127.0.0.1:%d", host.BalancerPort), Node: settings.Name,
				Transport: &trust.Transport{CAFile: host.CACert, Identity: host.KubeletIdentity},
			}
			if settings.ControlPlane {
				api.LocalURL = fmt.Sprintf("https://%s:%d", settings.Address, nodeconfig.APIServerPort)
			}
			switcher := releases.Switcher{
				Store: releaseStore, Host: releases.Systemd{}, Cluster: api, ApplySettings: hostsettings.Host{Root: "/"}.Apply,
				MinHealthyDuration: 10 * time.Second, HealthTimeout: 3 * time.Minute, ReconnectTimeout: time.Minute, RetryDelay: time.Minute,
			}
			return switcher.Run(cmd.Context())
		},
	}
}
