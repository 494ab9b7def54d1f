// Package yurtnode defines the flags and output of the yurt-node command.
package yurtnode

import (
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/version"
)

// NewCommand returns the yurt-node command.
func NewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "yurt-node",
		Short:             "Connect this host to its cluster's API, images and pod network",
		Version:           version.String(),
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	cmd.AddCommand(newServe(), newFetch(), newSymlinkRelease(), newStage(), newSwitch(), newApplyHostSettings(), newInstall(),
		newNetwork(), newAPIAndDNSRelay(), newReadinessCheck(), newNetCleanup(), newCheckStore(), newPrintSafetyFixes(), newRunScript(), newRebootOnce())
	return cmd
}

func logger(cmd *cobra.Command) *slog.Logger {
	return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
}
