package yurtadm

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newResetCommand() *cobra.Command {
	var (
		t     target
		o     cluster.ResetOptions
		hosts []string
		y     yes
	)
	cmd := &cobra.Command{
		Use:   "reset [--hosts ADDRESSES | --pool POOL | --all]",
		Short: "Take hosts out of the cluster, and give them back as they were",
		Long: `Take hosts out of the cluster, and give them back as they were.

It removes what yurtadm put there and nothing else. With no flag that names hosts or a
cluster, it cleans the machine that it runs on.`,
		Example: `  yurtadm reset --hosts 10.1.0.5
  yurtadm reset --all -f Clusterfile
  sudo yurtadm reset`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			o.Confirm, t.AllowAPIDown = y.confirm(cmd), o.All
			switch {
			case hosts != nil:
				if o.Hosts, err = clusterfile.ParseAddresses(hosts); err == nil && len(o.Hosts) == 0 {
					err = errEmpty
				}
				if err != nil {
					return fmt.Errorf("--hosts: %w", err)
				}
			case o.Pool != "" || o.All:
			case t.given() || cmd.Flags().Changed("all"):
				return errors.New("no host is named, which never means all\nname them with --hosts, --pool or --all")
			default:
				return report(cmd, "", func(out *ui.Progress) error { return cluster.ResetSelf(cmd.Context(), o.Confirm, bool(y), out) })
			}
			return t.run(func(cmd *cobra.Command, c *session.Session, _ []string) error {
				return cluster.Reset(cmd.Context(), c, o)
			})(cmd, nil)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&hosts, "hosts", nil, "reset the hosts at these `addresses`")
	flags.Var(filled{&o.Pool}, "pool", "reset this `pool`'s hosts")
	flags.BoolVar(&o.All, "all", false, "end the cluster, and reset every host")
	bindDrain(cmd, &o.DrainLimit)
	bindSSH(flags, &t.SSH)
	t.bind(cmd)
	y.bind(cmd)
	cmd.MarkFlagsMutuallyExclusive("hosts", "pool", "all")
	return cmd
}
