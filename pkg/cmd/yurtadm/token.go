package yurtadm

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/tokens"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newTokenCommand() *cobra.Command {
	return group("token", "Manage the tokens by which nodes join without SSH", newTokenCreateCommand(), newTokenListCommand(), newTokenDeleteCommand())
}

func newTokenCreateCommand() *cobra.Command {
	var (
		t        target
		f        format
		pool     clusterfile.Pool
		replaces string
		life     time.Duration
		command  bool
	)
	cmd := &cobra.Command{
		Use:   "create --pool POOL",
		Short: "Print a new token that admits nodes to one pool",
		Example: `  yurtadm token create --pool hangzhou --site hangzhou --print-join-command
  yurtadm token create --replace till-7 --ttl 2h`,
		Args: cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if life < 0 {
				return fmt.Errorf("--ttl %s is negative", life)
			}
			if replaces != "" {
				return nil
			}
			return required(cmd, "pool")
		},
		RunE: t.run(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			invitation, err := tokens.Create(cmd.Context(), c, pool, replaces, life)
			if err != nil {
				return err
			}
			return show(cmd, f, invitation, func(out io.Writer, invitation *tokens.Invitation) error {
				line := invitation.Secret
				if command {
					line = invitation.Command()
				}
				_, err := fmt.Fprintln(out, line)
				return err
			})
		}),
	}
	flags := cmd.Flags()
	flags.Var(filled{&pool.Name}, "pool", "the `pool` that the token admits nodes to; it is created if need be")
	flags.Var(filled{&pool.Site}, "site", siteUsage)
	flags.Var(filled{&replaces}, "replace", "let new hardware take this `node`'s name, which ends the old one's credentials")
	flags.DurationVar(&life, "ttl", 24*time.Hour, "how long the token works; 0 is for ever")
	flags.BoolVar(&command, "print-join-command", false, "print the whole command to run on the node")
	t.bind(cmd)
	f.bind(cmd)
	return cmd
}

func newTokenListCommand() *cobra.Command {
	var (
		t target
		f format
	)
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the tokens, without their secrets",
		Example: "  yurtadm token list",
		Args:    cobra.NoArgs,
		RunE: t.run(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			all, err := tokens.List(cmd.Context(), c)
			if err != nil {
				return err
			}
			return show(cmd, f, all, func(out io.Writer, all []tokens.Token) error {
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
	t.bind(cmd)
	f.bind(cmd)
	return cmd
}

func newTokenDeleteCommand() *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:     "delete ID...",
		Short:   "End tokens; the nodes that they admitted stay",
		Example: "  yurtadm token delete 07401b",
		Args:    cobra.MinimumNArgs(1),
		RunE: t.run(func(cmd *cobra.Command, c *session.Session, ids []string) error {
			for _, id := range ids {
				if err := tokens.Delete(cmd.Context(), c, id); err != nil {
					return err
				}
			}
			return nil
		}),
	}
	t.bind(cmd)
	return cmd
}
