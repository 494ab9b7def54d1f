package yurtadm

import (
	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
)

func newKubeconfigCommand() *cobra.Command {
	var (
		conn  connectionFlags
		merge bool
	)
	cmd := &cobra.Command{
		Use:         "kubeconfig",
		Short:       "Print the administrator's kubeconfig, or merge it into kubectl's",
		Long:        "Print the administrator's kubeconfig. It has a context for each control plane; the current context is a reachable one.",
		Example:     "  yurtadm kubeconfig --merge\n  (umask 077; yurtadm kubeconfig >shops.conf)",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{machineReadableOutputAnnotation: "true"},
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			if merge {
				return c.MergeKubeconfig()
			}
			kubeconfig, err := c.Kubeconfig()
			if err == nil {
				_, err = cmd.OutOrStdout().Write(kubeconfig)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&merge, "merge", false, "add its contexts to $KUBECONFIG or ~/.kube/config, and keep the existing contexts")
	bindSSH(cmd.Flags(), &conn.SSH)
	conn.bind(cmd)
	cmd.MarkFlagsMutuallyExclusive("merge", "kubeconfig")
	return cmd
}
