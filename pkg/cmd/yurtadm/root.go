// Package yurtadm implements the flags and output of the yurtadm command.
package yurtadm

import (
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// NewCommand returns the yurtadm command.
func NewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "yurtadm",
		Short: "Turn bare Linux machines into a highly available edge Kubernetes cluster",
		Example: `  yurtadm init --ha --image edge-v1.36.tar --control-plane 10.0.0.11,10.0.0.12,10.0.0.13
  yurtadm join --pool hangzhou --hosts 10.1.0.5,10.1.0.6
  yurtadm upgrade --pool hangzhou --image site-v2.tar`,
		Version:      currentBuild().String(),
		SilenceUsage: true,
		// Discard the Kubernetes libraries' logs: they return the same information as errors.
		PersistentPreRun: func(*cobra.Command, []string) {
			klog.SetLogger(logr.Discard())
			ctrllog.SetLogger(logr.Discard())
		},
	}
	cmd.Flags().Bool("version", false, "print yurtadm's version")
	cmd.SetVersionTemplate("{{.Version}}\n")
	cmd.SetFlagErrorFunc(explainFlagError)
	cmd.AddCommand(
		withRegistryFlags(newPreflightCommand()),
		withRegistryFlags(newInitCommand()),
		withRegistryFlags(newApplyCommand()),
		newJoinCommand(),
		withRegistryFlags(newUpgradeCommand()),
		newRolloutCommand(),
		newPoolCommand(),
		newTokenCommand(),
		newUserCommand(),
		newNodeCommand(),
		newStatusCommand(),
		newDashboardCommand(),
		newHistoryCommand(),
		newBackupCommand(),
		withRegistryFlags(newRestoreCommand()),
		newCertsCommand(),
		newResetCommand(),
		newSupportBundleCommand(),
		newImageCommand(),
		newAddonCommand(),
		newConfigCommand(),
		newKubeconfigCommand(),
		newVersionCommand(),
	)
	bindLoggingFlags(cmd)
	addCompletions(cmd)
	addCompletionCommand(cmd)
	improveArgumentErrors(cmd)
	return cmd
}

// newGroupCommand returns a command that only has subcommands. Unlike cobra's default, it fails on an unknown one.
func newGroupCommand(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(commands...)
	cmd.Example, _, _ = strings.Cut(commands[0].Example, "\n")
	return cmd
}
