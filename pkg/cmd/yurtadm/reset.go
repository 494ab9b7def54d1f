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
		conn  connectionFlags
		o     cluster.ResetOptions
		hosts []string
		y     yesFlag
	)
	cmd := &cobra.Command{
		Use:   "reset [--hosts ADDRESSES | --pool POOL | --all]",
		Short: "Remove hosts from the cluster, and revert the changes that yurtadm made to them",
		Long: `Remove hosts from the cluster, and revert the changes that yurtadm made to them.

It removes only what yurtadm installed, and keeps the data of local volumes.
Without a flag that selects hosts or a cluster, it resets the local machine.`,
		Example: `  yurtadm reset --hosts 10.1.0.5
  yurtadm reset --all -f Clusterfile
  sudo yurtadm reset`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			o.Confirm, conn.AllowAPIDown = y.confirm(cmd), o.All
			switch {
			case hosts != nil:
				if o.Hosts, err = clusterfile.ParseAddresses(hosts); err == nil && len(o.Hosts) == 0 {
					err = errEmpty
				}
				if err != nil {
					return fmt.Errorf("--hosts: %w", err)
				}
			case o.Pool != "" || o.All: // These flags need no parsing.
			case conn.isSet() || cmd.Flags().Changed("all"):
				return errors.New("no hosts were selected, and there is no default\nselect them with --hosts, --pool or --all")
			default:
				// --yes also allows resetting the local machine if it is a control plane.
				return runWithProgress(cmd, noHome, func(out *ui.Progress) error {
					return cluster.ResetSelf(cmd.Context(), o, bool(y), out)
				})
			}
			return conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
				return cluster.Reset(cmd.Context(), c, o)
			})(cmd, nil)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&hosts, "hosts", nil, "reset the hosts at these `addresses`")
	flags.Var(nonEmptyFlag{&o.Pool}, "pool", "reset this `pool`'s hosts")
	flags.BoolVar(&o.All, "all", false, "destroy the cluster, and reset every host")
	flags.BoolVar(&o.DeleteVolumes, "delete-volumes", false, "also delete the data of the hosts' local volumes")
	bindDrainTimeout(cmd, &o.DrainTimeout)
	bindSSH(flags, &conn.SSH)
	conn.bind(cmd)
	y.bind(cmd)
	cmd.MarkFlagsMutuallyExclusive("hosts", "pool", "all")
	return cmd
}
