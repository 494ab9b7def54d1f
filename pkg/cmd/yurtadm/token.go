package yurtadm

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/delegate"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/tokens"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newTokenCommand() *cobra.Command {
	return newGroupCommand("token", "Manage the bootstrap tokens with which nodes join without SSH", newTokenCreateCommand(), newTokenListCommand(), newTokenDeleteCommand())
}

func newTokenCreateCommand() *cobra.Command {
	var (
		conn     connectionFlags
		f        outputFormat
		pool     clusterfile.Pool
		replaces string
		ttl      time.Duration
		command  bool
	)
	cmd := &cobra.Command{
		Use:   "create --pool POOL",
		Short: "Create and print a token with which nodes can join one pool",
		Example: `  yurtadm token create --pool hangzhou --site hangzhou --print-join-command
  yurtadm token create --replace edge-7 --ttl 2h`,
		Args: cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if ttl < 0 {
				return fmt.Errorf("--ttl %s is negative", ttl)
			}
			if replaces != "" {
				return nil
			}
			return requireFlags(cmd, "pool")
		},
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			joinInfo, err := tokens.Create(cmd.Context(), c, pool, replaces, ttl)
			if err != nil {
				return err
			}
			return printResult(cmd, f, joinInfo, func(out io.Writer, joinInfo *tokens.JoinInfo) error {
				line := joinInfo.Secret
				if command {
					line = joinInfo.Command()
				}
				_, err := fmt.Fprintln(out, line)
				return err
			})
		}),
	}
	flags := cmd.Flags()
	flags.Var(nonEmptyFlag{&pool.Name}, "pool", "the `pool` that nodes join with the token; it is created if it does not exist")
	flags.Var(nonEmptyFlag{&pool.Site}, "site", siteUsage)
	flags.Var(nonEmptyFlag{&replaces}, "replace", "allow a new host to join with this `node`'s name, which revokes the old host's credentials")
	flags.DurationVar(&ttl, "ttl", 24*time.Hour, "how long the token is valid; 0 means that it never expires")
	flags.BoolVar(&command, "print-join-command", false, "print the full join command to run on the node")
	conn.bind(cmd)
	f.bind(cmd)
	return cmd
}

func newTokenListCommand() *cobra.Command {
	var (
		conn connectionFlags
		f    outputFormat
	)
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the tokens, without their secrets",
		Example: "  yurtadm token list",
		Args:    cobra.NoArgs,
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			all, err := delegate.ListTokens(cmd.Context(), c)
			if err != nil {
				return err
			}
			return printResult(cmd, f, all, func(out io.Writer, all []tokens.Token) error {
				rows := [][]string{{"ID", "POOL", "REPLACES", "EXPIRES"}}
				for _, token := range all {
					expires := "never"
					if token.Expires != nil {
						expires = token.Expires.UTC().Format(time.RFC3339)
					}
					rows = append(rows, []string{token.ID, token.Pool, token.Replaces, expires})
				}
				return ui.Table(out, rows)
			})
		}),
	}
	conn.bind(cmd)
	f.bind(cmd)
	return cmd
}

func newTokenDeleteCommand() *cobra.Command {
	var conn connectionFlags
	cmd := &cobra.Command{
		Use:     "delete ID...",
		Short:   "Delete tokens; nodes that joined with them stay in the cluster",
		Example: "  yurtadm token delete 07401b",
		Args:    cobra.MinimumNArgs(1),
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, ids []string) error {
			for _, id := range ids {
				if err := tokens.Delete(cmd.Context(), c, id); err != nil {
					return err
				}
			}
			return nil
		}),
	}
	conn.bind(cmd)
	return cmd
}
