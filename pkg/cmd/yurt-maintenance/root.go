// Package yurtmaintenance holds the yurt-maintenance command.
package yurtmaintenance

import (
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/maintenance"
	"github.com/yurtadm/yurtadm/pkg/internal/version"
)

// NewCommand returns the yurt-maintenance command.
func NewCommand() *cobra.Command {
	return &cobra.Command{
		Use:          maintenance.Name,
		Short:        "Take backups, renew certificates and defragment etcd on this control plane",
		Version:      version.String(),
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			settings, err := maintenance.LoadSettings()
			if err == nil {
				maintenance.Run(cmd.Context(), settings, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
			}
			return err
		},
	}
}
