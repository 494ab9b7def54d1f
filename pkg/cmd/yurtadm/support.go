package yurtadm

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/support"
)

func newSupportBundleCommand() *cobra.Command {
	var file, pool string
	conn := connectionFlags{ClusterSelection: session.ClusterSelection{AllowAPIDown: true}}
	cmd := &cobra.Command{
		Use:   "support-bundle",
		Short: "Collect logs, host facts and Kubernetes objects in one archive, without secrets",
		Long: `Collect logs, host facts and Kubernetes objects in one archive, without secrets.

It logs in to every reachable host in the cluster's spec, and works while the Kubernetes API is down.
It collects from the other nodes, such as those that joined by token, over the links that they have opened.`,
		Example: "  yurtadm support-bundle -o shops.tar.gz",
		Args:    cobra.NoArgs,
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			return support.WriteBundle(cmd.Context(), c, pool, cmp.Or(file, time.Now().Format("yurtadm-support-20060102-150405.tar.gz")))
		}),
	}
	cmd.Flags().VarP(pathFlag{&file}, "output", "o", "the `file` to write (default: yurtadm-support-DATE-TIME.tar.gz)")
	cmd.Flags().Var(nonEmptyFlag{&pool}, "pool", "collect logs only from the control planes and the nodes of this `pool`")
	bindSSH(cmd.Flags(), &conn.SSH)
	conn.bind(cmd)
	return cmd
}
