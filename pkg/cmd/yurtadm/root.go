// Package yurtadm holds the flags and the printing of the yurtadm command.
package yurtadm

import "github.com/spf13/cobra"

// NewCommand returns the yurtadm command.
func NewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:          "yurtadm",
		Short:        "Turn bare Linux machines into a highly available edge Kubernetes cluster",
		SilenceUsage: true,
	}
	return cmd
}
