package yurtadm

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/delegate"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const siteUsage = "the pool's `site`: a group of nodes that can reach each other directly (default: the control planes' site)"

func newPoolCommand() *cobra.Command {
	return newGroupCommand("pool", "Manage pools of nodes", newPoolListCommand(), newPoolCreateCommand(), newPoolSetCommand(), newPoolDeleteCommand(), newPoolMoveCommand(),
		newPoolRunCommand(), newPoolRunsCommand())
}

func newPoolListCommand() *cobra.Command {
	var (
		conn connectionFlags
		f    outputFormat
	)
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the pools",
		Example: "  yurtadm pool list -o json",
		Args:    cobra.NoArgs,
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			all, err := delegate.ListPools(cmd.Context(), c)
			if err != nil {
				return err
			}
			return printResult(cmd, f, all, func(out io.Writer, all []status.PoolStatus) error { return ui.Table(out, poolRows(all)) })
		}),
	}
	conn.bind(cmd)
	f.bind(cmd)
	return cmd
}

// poolRows returns the table of pools. It has the column OWN VERSIONS only if a pool has a version override: it runs a
// daemon or application at another version than the one in its cluster image.
func poolRows(all []status.PoolStatus) [][]string {
	rows := [][]string{{"POOL", "READY", "IMAGE", "LABELS", "OWN VERSIONS"}}
	columns := len(rows[0]) - 1
	for _, pool := range all {
		var image string
		if pool.Image != nil {
			image = pool.Image.Name
		}
		var overrides []string
		for _, d := range pool.Daemons {
			if d.OwnVersion {
				overrides, columns = append(overrides, d.Name+" "+d.Version), len(rows[0])
			}
		}
		for _, application := range pool.Applications {
			if application.OwnVersion {
				overrides, columns = append(overrides, applicationPrefix+application.Name+" "+application.Version), len(rows[0])
			}
		}
		rows = append(rows, []string{pool.Name, fmt.Sprintf("%d/%d", pool.Ready, pool.Nodes), image, pool.Labels.String(), strings.Join(overrides, ", ")})
	}
	return lists.Map(rows, func(row []string) []string { return row[:columns] })
}

func newPoolCreateCommand() *cobra.Command {
	var (
		conn        connectionFlags
		pool        clusterfile.Pool
		text        string
		remoteShell bool
		rateLimit   rateLimitFlag
	)
	cmd := &cobra.Command{
		Use:     "create POOL",
		Short:   "Create an empty pool, or set the labels, site, remote shell or rate limit of an existing pool",
		Example: "  yurtadm pool create hangzhou --labels ring=canary",
		Args:    cobra.ExactArgs(1),
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, args []string) error {
			set, err := labels.ConvertSelectorToLabelsMap(text)
			if err != nil {
				return fmt.Errorf("--labels: %w", err)
			}
			pool.Name, pool.Labels = args[0], set
			if cmd.Flags().Changed("remote-shell") {
				pool.RemoteShell = &remoteShell
			}
			if err := pools.Create(cmd.Context(), c, pool); err != nil || !rateLimit.isSet {
				return err
			}
			return pools.SetRateLimit(cmd.Context(), c, pool.Name, rateLimit.value)
		}),
	}
	cmd.Flags().Var(nonEmptyFlag{&text}, "labels", "`labels` for the pool itself, which upgrade --pool-selector matches")
	cmd.Flags().Var(nonEmptyFlag{&pool.Site}, "site", siteUsage)
	cmd.Flags().BoolVar(&remoteShell, "remote-shell", false, "allow node shell in the pool, or with =false forbid it (default: allowed in a new pool, unchanged in an existing one)")
	cmd.Flags().BoolVar(&pool.Cloud, "cloud", false, "the pool's nodes have a reliable network connection, and need no local API cache")
	rateLimit.bind(cmd)
	conn.bind(cmd)
	return cmd
}

func newPoolSetCommand() *cobra.Command {
	var (
		conn      connectionFlags
		changes   []clusterfile.ValueChange
		noWait    bool
		rateLimit rateLimitFlag
	)
	cmd := &cobra.Command{
		Use:   "set POOL APPLICATION.KEY=VALUE...",
		Short: "Set a pool's own values for a per-pool application, or its download rate limit",
		Long: `Set a pool's own Helm values for a per-pool application, and wait until the pool runs it with them.
APPLICATION.KEY- removes a value.

A value is text, unless it is true, false, null or a plain number. Other users of this machine can
see a command's arguments, so put a password in pools[].values of the Clusterfile instead.`,
		Example: "  yurtadm pool set hangzhou till.printer.address=192.168.7.20 till.replicas=2\n  yurtadm pool set hangzhou till.replicas-\n  yurtadm pool set hangzhou --download-rate-limit 2M",
		Args: func(cmd *cobra.Command, args []string) error {
			if rateLimit.isSet {
				return cobra.MinimumNArgs(1)(cmd, args)
			}
			return cobra.MinimumNArgs(2)(cmd, args)
		},
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			changes, err = clusterfile.ParseValueChanges(args[1:])
			return err
		},
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, args []string) error {
			if rateLimit.isSet {
				if err := pools.SetRateLimit(cmd.Context(), c, args[0], rateLimit.value); err != nil || len(changes) == 0 {
					return err
				}
			}
			return delegate.SetValues(cmd.Context(), c, args[0], changes, noWait)
		}),
	}
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "save the values and exit")
	rateLimit.bind(cmd)
	conn.bind(cmd)
	return cmd
}

func newPoolDeleteCommand() *cobra.Command {
	var conn connectionFlags
	cmd := &cobra.Command{
		Use:     "delete POOL",
		Short:   "Delete a pool that has no nodes, and its applications except for their volumes",
		Example: "  yurtadm pool delete hangzhou",
		Args:    cobra.ExactArgs(1),
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, args []string) error {
			return pools.Delete(cmd.Context(), c, args[0])
		}),
	}
	conn.bind(cmd)
	return cmd
}

func newPoolMoveCommand() *cobra.Command {
	var (
		conn connectionFlags
		pool string
	)
	cmd := &cobra.Command{
		Use:     "move NODE... --pool POOL",
		Short:   "Move nodes to another pool, whose versions they will then run",
		Example: "  yurtadm pool move edge-7 edge-8 --pool hangzhou",
		Args:    cobra.MinimumNArgs(1),
		PreRunE: func(cmd *cobra.Command, _ []string) error { return requireFlags(cmd, "pool") },
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, nodes []string) error {
			return pools.MoveNodes(cmd.Context(), c, pool, nodes)
		}),
	}
	cmd.Flags().Var(nonEmptyFlag{&pool}, "pool", "the `pool` to move the nodes to")
	conn.bind(cmd)
	return cmd
}
