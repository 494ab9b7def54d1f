package yurtadm

import (
	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster"
)

func newKubeconfigCommand() *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:         "kubeconfig",
		Short:       "Print the administrator's kubeconfig",
		Long:        "Print the administrator's kubeconfig. It has a context for each control plane; the current one answers.",
		Example:     "  (umask 077; yurtadm kubeconfig > shops.conf)\n  kubectl --kubeconfig shops.conf get nodes",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{printsData: "true"},
		RunE: t.run(func(cmd *cobra.Command, c *cluster.Cluster, _ []string) error {
			kubeconfig, err := c.Kubeconfig()
			if err == nil {
				_, err = cmd.OutOrStdout().Write(kubeconfig)
			}
			return err
		}),
	}
	bindSSH(cmd.Flags(), &t.SSH)
	t.bind(cmd)
	return cmd
}
