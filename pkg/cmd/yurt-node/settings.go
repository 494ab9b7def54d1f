package yurtnode

import (
	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/hostsettings"
)

func newApplyHostSettings() *cobra.Command {
	var check bool
	cmd := &cobra.Command{
		Use:   "settings",
		Short: "Apply the registry settings, the MTU and the plain files of this host's current release",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			host := hostsettings.Host{Root: "/"}
			if check {
				return host.Check()
			}
			return host.Apply(cmd.Context())
		},
	}
	cmd.Flags().BoolVar(&check, "check", false, "change nothing, and fail if there is something to change")
	return cmd
}
