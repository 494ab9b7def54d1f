package yurtadm

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/delegate"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// applicationPrefix tells a per-pool application from a daemon in a table.
const applicationPrefix = "app/"

// componentName returns how a table names a daemon or an application, of which only one is set.
func componentName(daemon, application string) string {
	if application != "" {
		return applicationPrefix + application
	}
	return daemon
}

// bindScope adds the flags --daemon and --app. verb starts their help.
func bindScope(cmd *cobra.Command, scope *pools.Scope, verb string) {
	cmd.Flags().Var(nonEmptyFlag{&scope.Daemon}, "daemon", verb+"only the daemon with this `name`")
	cmd.Flags().Var(nonEmptyFlag{&scope.Application}, "app", verb+"only the per-pool application with this `name`")
	cmd.MarkFlagsMutuallyExclusive("daemon", "app")
}

func newRolloutCommand() *cobra.Command {
	return newGroupCommand("rollout", "Watch and manage the rollouts of pools",
		newRolloutStatusCommand(),
		newRolloutHistoryCommand(),
		newRolloutActionCommand(&management.Rollout{Action: management.Pause}, new(false), "Pause a pool's rollouts, so that no more nodes are updated"),
		newRolloutActionCommand(&management.Rollout{Action: management.Resume}, new(false), "Resume a paused rollout, or retry a failed one"),
		newRolloutActionCommand(&management.Rollout{Action: management.Approve}, new(false), "Start the wave that is waiting for approval"),
		newRolloutUndoCommand(),
		newRolloutRequestCommand(),
	)
}

// newRolloutActionCommand returns a command that changes rollouts. Its caller may bind flags to change and noWait.
func newRolloutActionCommand(change *management.Rollout, noWait *bool, short string) *cobra.Command {
	return newPoolRolloutCommand(string(change.Action), short, func(cmd *cobra.Command, c *session.Session, selection pools.Selection, scope pools.Scope) error {
		return delegate.ChangeRollouts(cmd.Context(), c, selection, scope, *change, *noWait)
	})
}

// newRolloutReportCommand returns a command that only reads rollouts.
func newRolloutReportCommand(name, short string, body func(*cobra.Command, *pools.Rollouts) error) *cobra.Command {
	return newPoolRolloutCommand(name, short, func(cmd *cobra.Command, c *session.Session, selection pools.Selection, scope pools.Scope) error {
		rollouts, err := pools.FindRollouts(cmd.Context(), c, selection, scope)
		if err != nil {
			return err
		}
		return body(cmd, rollouts)
	})
}

// newPoolRolloutCommand returns a command that takes --daemon or --app, and requires --pool or --pool-selector.
func newPoolRolloutCommand(name, short string, body func(*cobra.Command, *session.Session, pools.Selection, pools.Scope) error) *cobra.Command {
	var (
		conn      connectionFlags
		selection pools.Selection
		scope     pools.Scope
	)
	cmd := &cobra.Command{
		Use: name + " {--pool POOLS | --pool-selector LABELS}", Short: short,
		Example: fmt.Sprintf("  yurtadm rollout %s --pool hangzhou --daemon log-agent\n  yurtadm rollout %[1]s --pool-selector ring=canary", name),
		Args:    cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if selection.PoolSelector != "" {
				return nil
			}
			return requireFlags(cmd, "pool")
		},
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			return body(cmd, c, selection, scope)
		}),
	}
	cmd.Flags().Var(poolListFlag{&selection.Pools}, "pool", "the `pools`, separated by commas")
	cmd.Flags().Var(nonEmptyFlag{&selection.PoolSelector}, "pool-selector", "the pools with these `labels`")
	bindScope(cmd, &scope, "")
	cmd.MarkFlagsMutuallyExclusive("pool", "pool-selector")
	conn.bind(cmd)
	return cmd
}

func newRolloutStatusCommand() *cobra.Command {
	var (
		f    outputFormat
		wait bool
	)
	cmd := newRolloutReportCommand("status", "Show the unfinished rollouts, or the status of each daemon and application in some pools", func(cmd *cobra.Command, r *pools.Rollouts) error {
		if wait {
			return r.Wait(cmd.Context())
		}
		status, err := r.Status(cmd.Context())
		if err != nil {
			return err
		}
		return printResult(cmd, f, status, func(out io.Writer, all []pools.RolloutStatus) error {
			return printRollouts(out, all, !r.IsOnePool())
		})
	})
	cmd.Use, cmd.Example = "status [--pool POOLS | --pool-selector LABELS]", "  yurtadm rollout status\n"+cmd.Example
	cmd.PreRunE = nil // No pool is required.
	f.bind(cmd)
	cmd.Flags().BoolVar(&wait, "wait", false, "wait for the rollouts to finish, and exit 0 only if they succeed")
	cmd.MarkFlagsMutuallyExclusive("wait", "output")
	return cmd
}

func printRollouts(out io.Writer, all []pools.RolloutStatus, showPool bool) error {
	if len(all) == 0 {
		_, err := fmt.Fprintln(out, "No rollout is in progress.")
		return err
	}
	rows := [][]string{{"POOL", "DAEMON", "SUBSET", "PHASE", "STABLE", "TARGET", "WAVE", "UPDATED", "AVAILABLE", "OFFLINE"}}
	var notes []string
	shown := sets.New[string]()
	for _, rollout := range all {
		if rollout.PoolRollout != nil {
			notes = append(notes, describePoolRollout(rollout.PoolRollout))
			continue
		}
		s, wave := rollout.Subset, ""
		if s.Wave > 0 {
			wave = fmt.Sprintf("%d/%d", s.Wave, s.Waves)
		}
		rows = append(rows, []string{rollout.Pool, componentName(rollout.Daemon, rollout.Application), s.Name, string(s.Phase), s.StableVersion, s.TargetVersion, wave,
			fmt.Sprintf("%d/%d", s.Updated, s.Desired), fmt.Sprint(s.Available), fmt.Sprint(s.Offline)})
		// Pools that share a subset have the same note.
		if note := describeRollout(rollout, showPool); !shown.Has(note) {
			shown.Insert(note)
			notes = append(notes, note)
		}
	}
	if len(rows) == 1 {
		_, err := io.WriteString(out, strings.TrimPrefix(strings.Join(notes, ""), "\n"))
		return err
	}
	if err := printPoolTable(out, rows, showPool); err != nil {
		return err
	}
	_, err := io.WriteString(out, strings.Join(notes, ""))
	return err
}

// describeRollout returns the lines that say what a rollout is waiting for, and which nodes have problems.
func describeRollout(rollout pools.RolloutStatus, showSubset bool) string {
	name := cmp.Or(rollout.Daemon, rollout.Application)
	s, subject := rollout.Subset, name
	if showSubset && rollout.Application != "" {
		subject += " in pool " + rollout.Pool
	} else if showSubset {
		subject += " in the subset " + s.Name
	}
	nodes := slices.Concat(s.FailedNodes, s.BlockedNodes)
	var note strings.Builder
	if !rollout.Current {
		fmt.Fprintf(&note, "\n%s: the controller has not observed the latest change yet.\n", name)
	} else if (!s.Phase.Complete() && s.Phase != apps.PhaseWaitingForPoolWave) || (s.Phase.Complete() && s.OfflineBehind > 0 && s.Message != "") || len(nodes) > 0 {
		fmt.Fprintf(&note, "\n%s: %s\n", subject, s.Message)
	}
	for _, node := range nodes {
		fmt.Fprintf(&note, "  %s: %s\n", node.Name, node.Reason)
	}
	return note.String()
}

func describePoolRollout(r *pools.PoolRolloutStatus) string {
	var note strings.Builder
	fmt.Fprintf(&note, "\nPoolRollout %s: %s, %d of %s updated, %d offline, %d failed\n", r.Name, cmp.Or(r.Phase, "not observed yet"), r.Updated, ui.Count(int(r.Desired), "pool"), r.Offline, r.Failed)
	if r.Message != "" {
		fmt.Fprintf(&note, "  %s\n", r.Message)
	}
	return note.String()
}

// printPoolTable prints a table whose first column is the pool, with or without that column.
func printPoolTable(out io.Writer, rows [][]string, showPool bool) error {
	if !showPool {
		rows = lists.Map(rows, func(row []string) []string { return row[1:] })
	}
	return ui.Table(out, rows)
}

func newRolloutHistoryCommand() *cobra.Command {
	var f outputFormat
	cmd := newRolloutReportCommand("history", "List the versions that a pool has run, and who rolled them out", func(cmd *cobra.Command, r *pools.Rollouts) error {
		history, err := r.History(cmd.Context())
		if err != nil {
			return err
		}
		return printResult(cmd, f, history, func(out io.Writer, history []pools.Revision) error {
			return printHistory(out, history, !r.IsOnePool())
		})
	})
	f.bind(cmd)
	return cmd
}

func printHistory(out io.Writer, history []pools.Revision, showPool bool) error {
	rows := [][]string{append([]string{"POOL", "DAEMON", "NUMBER", "VERSION", "REVISION", "CREATED", "STATE"}, changeHeadings()...)}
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
		row := []string{r.Pool, componentName(r.Daemon, r.Application), strconv.FormatInt(r.Number, 10), r.Version, r.Revision, r.Created.Format(time.RFC3339), state}
		rows = append(rows, append(row, changeCells(r.Change)...))
	}
	return printPoolTable(out, rows, showPool)
}

func newRolloutUndoCommand() *cobra.Command {
	change, noWait := management.Rollout{Action: management.Undo}, false
	cmd := newRolloutActionCommand(&change, &noWait, "Roll back pools to their previous versions")
	cmd.Long = `Roll back pools to their previous versions.

For one pool without --daemon or --app, it rolls back the daemons and per-pool applications whose
rollout is unfinished or has failed. If there are none, it rolls back those that the pool's last
upgrade changed.

For several pools, it rolls back the last upgrade of any of them, in all the pools that this upgrade
changed. They start at once, each within its own budget and window.`
	cmd.Flags().Uint32Var(&change.ToRevision, "to-revision", 0, "roll back to the revision with this `number` in rollout history")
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
			return delegate.RequestNodeUpdate(cmd.Context(), c, node, daemon)
		}),
	}
	cmd.Flags().Var(nonEmptyFlag{&node}, "node", "the node's `name`")
	cmd.Flags().Var(nonEmptyFlag{&daemon}, "daemon", "only the daemon with this `name`")
	conn.bind(cmd)
	return cmd
}
