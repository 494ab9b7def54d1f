package yurtadm

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newRolloutCommand() *cobra.Command {
	return newGroupCommand("rollout", "Watch and manage a pool's rollouts",
		newRolloutStatusCommand(),
		newRolloutHistoryCommand(),
		newPoolRolloutCommand("pause", "Pause a pool's rollouts, so that no more nodes are updated",
			func(cmd *cobra.Command, r *pools.Rollouts) error { return r.Pause(cmd.Context()) }),
		newPoolRolloutCommand("resume", "Resume a paused rollout, or retry a failed one",
			func(cmd *cobra.Command, r *pools.Rollouts) error { return r.Resume(cmd.Context()) }),
		newPoolRolloutCommand("approve", "Start the wave that is waiting for approval",
			func(cmd *cobra.Command, r *pools.Rollouts) error { return r.Approve(cmd.Context()) }),
		newRolloutUndoCommand(),
		newRolloutRequestCommand(),
	)
}

// newPoolRolloutCommand returns a command that takes --pool and --daemon.
func newPoolRolloutCommand(name, short string, body func(*cobra.Command, *pools.Rollouts) error) *cobra.Command {
	var (
		conn         connectionFlags
		pool, daemon string
	)
	cmd := &cobra.Command{
		Use: name + " --pool POOL", Short: short,
		Example: fmt.Sprintf("  yurtadm rollout %s --pool hangzhou --daemon log-agent", name),
		Args:    cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return requireFlags(cmd, "pool") },
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			rollouts, err := pools.FindRollouts(cmd.Context(), c, pool, daemon)
			if err != nil {
				return err
			}
			return body(cmd, rollouts)
		}),
	}
	cmd.Flags().Var(nonEmptyFlag{&pool}, "pool", "the `pool`")
	cmd.Flags().Var(nonEmptyFlag{&daemon}, "daemon", "only the daemon with this `name`")
	conn.bind(cmd)
	return cmd
}

func newRolloutStatusCommand() *cobra.Command {
	var (
		f    outputFormat
		wait bool
	)
	cmd := newPoolRolloutCommand("status", "Show the rollout status of each daemon in a pool", func(cmd *cobra.Command, r *pools.Rollouts) error {
		if wait {
			return r.Wait(cmd.Context())
		}
		status, err := r.Status(cmd.Context())
		if err != nil {
			return err
		}
		return printResult(cmd, f, status, printRollouts)
	})
	f.bind(cmd)
	cmd.Flags().BoolVar(&wait, "wait", false, "wait for the rollouts to finish, and exit 0 only if they succeed")
	cmd.MarkFlagsMutuallyExclusive("wait", "output")
	return cmd
}

func printRollouts(out io.Writer, all []pools.RolloutStatus) error {
	rows := [][]string{{"DAEMON", "SUBSET", "PHASE", "STABLE", "TARGET", "WAVE", "UPDATED", "AVAILABLE", "OFFLINE"}}
	var notes strings.Builder
	for _, rollout := range all {
		s, wave := rollout.Subset, ""
		if s.Wave > 0 {
			wave = fmt.Sprintf("%d/%d", s.Wave, s.Waves)
		}
		rows = append(rows, []string{rollout.Daemon, s.Name, string(s.Phase), s.StableVersion, s.TargetVersion, wave,
			fmt.Sprintf("%d/%d", s.Updated, s.Desired), fmt.Sprint(s.Available), fmt.Sprint(s.Offline)})
		if !rollout.Current {
			fmt.Fprintf(&notes, "\n%s: the controller has not observed the latest change yet.\n", rollout.Daemon)
		} else if !s.Phase.Complete() || s.OfflineBehind > 0 {
			fmt.Fprintf(&notes, "\n%s: %s\n", rollout.Daemon, s.Message)
		}
		for _, node := range append(s.FailedNodes, s.BlockedNodes...) {
			fmt.Fprintf(&notes, "  %s: %s\n", node.Name, node.Reason)
		}
	}
	if err := ui.Table(out, rows); err != nil {
		return err
	}
	_, err := io.WriteString(out, notes.String())
	return err
}

func newRolloutHistoryCommand() *cobra.Command {
	var f outputFormat
	cmd := newPoolRolloutCommand("history", "List the versions that a pool has run", func(cmd *cobra.Command, r *pools.Rollouts) error {
		history, err := r.History(cmd.Context())
		if err != nil {
			return err
		}
		return printResult(cmd, f, history, printHistory)
	})
	f.bind(cmd)
	return cmd
}

func printHistory(out io.Writer, history []pools.Revision) error {
	rows := [][]string{{"DAEMON", "NUMBER", "VERSION", "REVISION", "CREATED", "STATE"}}
	for _, r := range history {
		var state string
		switch {
		case r.Failed:
			state = "failed"
		case r.Unproven && !r.Target:
			state = "unproven"
		case r.Stable:
			state = "stable"
		case r.Target:
			state = "target"
		}
		rows = append(rows, []string{r.Daemon, strconv.FormatInt(r.Number, 10), r.Version, r.Revision, r.Created.Format(time.RFC3339), state})
	}
	return ui.Table(out, rows)
}

func newRolloutUndoCommand() *cobra.Command {
	var (
		number uint32
		noWait bool
	)
	cmd := newPoolRolloutCommand("undo", "Roll back a pool to its previous versions", func(cmd *cobra.Command, r *pools.Rollouts) error {
		if number != 0 && !cmd.Flags().Changed("daemon") {
			return errors.New("--to-revision requires a daemon, because each daemon has its own revision numbers\nselect one with --daemon")
		}
		return r.Undo(cmd.Context(), int64(number), noWait)
	})
	cmd.Long = `Roll back a pool to its previous versions.

Without --daemon, it rolls back the daemons whose rollout is unfinished or has failed. If there
are none, it rolls back those that the pool's last upgrade changed.`
	cmd.Flags().Uint32Var(&number, "to-revision", 0, "roll back to the revision with this `number` in rollout history")
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "start the rollout and exit")
	return cmd
}

func newRolloutRequestCommand() *cobra.Command {
	var (
		conn         connectionFlags
		node, daemon string
	)
	cmd := &cobra.Command{
		Use:     "request --node NODE",
		Short:   "Request the update of one node that uses the OnRequest strategy",
		Example: "  yurtadm rollout request --node edge-7",
		Args:    cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return requireFlags(cmd, "node") },
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			return pools.RequestNodeUpdate(cmd.Context(), c, node, daemon)
		}),
	}
	cmd.Flags().Var(nonEmptyFlag{&node}, "node", "the node's `name`")
	cmd.Flags().Var(nonEmptyFlag{&daemon}, "daemon", "only the daemon with this `name`")
	conn.bind(cmd)
	return cmd
}
