package yurtadm

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

func newJoinCommand() *cobra.Command {
	var (
		t     target
		pool  string
		hosts []string
		login clusterfile.SSH
	)
	cmd := &cobra.Command{
		Use:   "join --pool POOL --hosts ADDRESSES",
		Short: "Put hosts into a pool as nodes",
		Long: `Put hosts into a pool as nodes, and create the pool if need be.

The hosts get their software from the cluster's image store. The SSH flags are for these
hosts, and default to what init was given. With -f or --kubeconfig, --ssh-key and
--known-hosts are for the control planes too.`,
		Example: "  yurtadm join --pool hangzhou --hosts 10.1.0.5,10.1.0.6",
		Args:    cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := required(cmd, "pool", "hosts"); err != nil {
				return err
			}
			if hosts, err = clusterfile.ParseAddresses(hosts); err != nil {
				return fmt.Errorf("--hosts: %w", err)
			}
			// Only a saved cluster is known to hold a working login for its control planes.
			if t.Clusterfile != "" || t.Kubeconfig != "" {
				t.SSH = clusterfile.SSH{Key: login.Key, KnownHosts: login.KnownHosts}
			}
			return clusterfile.ValidateName("pool", pool)
		},
		RunE: t.run(func(cmd *cobra.Command, c *cluster.Cluster, _ []string) error {
			return c.Join(cmd.Context(), pool, hosts, login)
		}),
	}
	cmd.Flags().Var(filled{&pool}, "pool", "the `pool` that the hosts join")
	cmd.Flags().StringArrayVar(&hosts, "hosts", nil, "the hosts' `addresses`, such as 10.1.0.5,10.1.0.10-10.1.0.19")
	bindSSH(cmd.Flags(), &login)
	t.bind(cmd)
	return cmd
}
