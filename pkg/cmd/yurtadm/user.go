package yurtadm

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/delegate"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/users"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newUserCommand() *cobra.Command {
	return newGroupCommand("user", "Manage personal credentials and their roles", newUserAddCommand(), newUserListCommand(), newUserRemoveCommand())
}

func newUserAddCommand() *cobra.Command {
	var (
		conn connectionFlags
		user users.User
		ttl  = daysFlag(90 * day)
	)
	cmd := &cobra.Command{
		Use:   "add NAME --role viewer|releaser|admin",
		Short: "Create a user with a role, and print the user's kubeconfig",
		Long: `Create a user with a role, and print the user's kubeconfig. It is not stored, and cannot be printed again.

A viewer runs the commands that show state. A releaser also upgrades pools and manages their rollouts;
on a cluster with an image key, only with signed images. An admin can do everything that needs no SSH.`,
		Example: `  (umask 077; yurtadm user add alice --role viewer >alice.conf)
  (umask 077; yurtadm user add ci-north --role releaser --pool-selector region=north --ttl 30d >ci.conf)`,
		Args:        cobra.ExactArgs(1),
		Annotations: map[string]string{machineReadableOutputAnnotation: "true"},
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if time.Duration(ttl) < users.MinTTL || time.Duration(ttl) > users.MaxTTL {
				return fmt.Errorf("--ttl must be from 10m to %dd: a credential always expires", users.MaxTTL/day)
			}
			user.Name = args[0]
			return cmp.Or(requireFlags(cmd, "role"), user.Validate())
		},
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			kubeconfig, err := users.Add(cmd.Context(), c, user, time.Duration(ttl))
			if err == nil {
				_, err = cmd.OutOrStdout().Write(kubeconfig)
			}
			return err
		}),
	}
	cmd.Flags().Var(nonEmptyFlag{(*string)(&user.Role)}, "role", "the user's `role`: viewer, releaser or admin")
	cmd.Flags().Var(nonEmptyFlag{&user.PoolSelector}, "pool-selector", "limit a releaser to the pools with these `labels`")
	cmd.Flags().Var(&ttl, "ttl", "how long the credential is valid, such as 8h or 30d")
	_ = cmd.RegisterFlagCompletionFunc("role", cobra.FixedCompletions(lists.Map(access.Roles(), func(r access.Role) string { return string(r) }), cobra.ShellCompDirectiveNoFileComp))
	conn.bind(cmd)
	return cmd
}

const day = 24 * time.Hour

// daysFlag is a duration that may also be a number of days, such as 30d.
type daysFlag time.Duration

func (f *daysFlag) Set(text string) error {
	if digits, isDays := strings.CutSuffix(text, "d"); isDays {
		if days, err := strconv.ParseUint(digits, 10, 16); err == nil {
			*f = daysFlag(time.Duration(days) * day)
			return nil
		}
	}
	duration, err := time.ParseDuration(text)
	if err != nil {
		return errors.New("must be a duration such as 8h or 30d")
	}
	*f = daysFlag(duration)
	return nil
}

func (f *daysFlag) String() string {
	if duration := time.Duration(*f); duration%day != 0 {
		return duration.String()
	}
	return fmt.Sprintf("%dd", time.Duration(*f)/day)
}

func (*daysFlag) Type() string { return "duration" }

func newUserListCommand() *cobra.Command {
	var (
		conn connectionFlags
		f    outputFormat
	)
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the users that yurtadm user add has created",
		Example: "  yurtadm user list",
		Args:    cobra.NoArgs,
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			all, err := delegate.ListUsers(cmd.Context(), c)
			if err != nil {
				return err
			}
			return printResult(cmd, f, all, printUsers)
		}),
	}
	conn.bind(cmd)
	f.bind(cmd)
	return cmd
}

func printUsers(out io.Writer, all []users.User) error {
	rows := [][]string{{"NAME", "ROLE", "POOL SELECTOR", "EXPIRES"}}
	for _, user := range all {
		rows = append(rows, []string{user.Name, string(user.Role), user.PoolSelector, ifElse(user.Expires.IsZero(), "", user.Expires.UTC().Format(time.RFC3339))})
	}
	return ui.Table(out, rows)
}

func newUserRemoveCommand() *cobra.Command {
	var conn connectionFlags
	cmd := &cobra.Command{
		Use:     "remove NAME...",
		Short:   "Remove users, and revoke their credentials immediately",
		Example: "  yurtadm user remove alice",
		Args:    cobra.MinimumNArgs(1),
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, names []string) error {
			return users.Remove(cmd.Context(), c, names)
		}),
	}
	conn.bind(cmd)
	return cmd
}
