// Package yurtadm holds the flags and the printing of the yurtadm command.
package yurtadm

import (
	"fmt"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// NewCommand returns the yurtadm command.
func NewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:          "yurtadm",
		Short:        "Turn bare Linux machines into a highly available edge Kubernetes cluster",
		SilenceUsage: true,
		// Whatever the Kubernetes libraries would log comes back to us as an error too.
		PersistentPreRun: func(*cobra.Command, []string) {
			klog.SetLogger(logr.Discard())
			ctrllog.SetLogger(logr.Discard())
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nsee %s --help", err, cmd.CommandPath())
	})
	cmd.AddCommand(
		newPreflightCommand(),
		newInitCommand(),
		newApplyCommand(),
		newJoinCommand(),
		newUpgradeCommand(),
		newRolloutCommand(),
		newPoolCommand(),
		newTokenCommand(),
		newNodeCommand(),
		newStatusCommand(),
		newBackupCommand(),
		newRestoreCommand(),
		newCertsCommand(),
		newResetCommand(),
		newSupportBundleCommand(),
		newImageCommand(),
		newAddonCommand(),
		newConfigCommand(),
		newKubeconfigCommand(),
		newVersionCommand(),
	)
	return cmd
}

// group returns a command that only holds others. Unlike cobra's own, it fails on a misspelled one.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(commands...)
	return cmd
}
