package yurtadm

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/support"
)

func newSupportBundleCommand() *cobra.Command {
	var file string
	t := target{Target: session.Target{AllowAPIDown: true}}
	cmd := &cobra.Command{
		Use:   "support-bundle",
		Short: "Collect logs, facts and objects in one archive, without secrets",
		Long: `Collect logs, facts and objects in one archive, without secrets.

It logs in to every host of the cluster's spec that answers, and works while the API is down.`,
		Example: "  yurtadm support-bundle -o shops.tar.gz",
		Args:    cobra.NoArgs,
		RunE: t.run(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			return support.WriteBundle(cmd.Context(), c, cmp.Or(file, time.Now().Format("yurtadm-support-20060102-150405.tar.gz")))
		}),
	}
	cmd.Flags().VarP(path{&file}, "output", "o", "the `file` to write (default: one named for the time)")
	bindSSH(cmd.Flags(), &t.SSH)
	t.bind(cmd)
	return cmd
}
