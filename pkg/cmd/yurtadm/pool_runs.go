package yurtadm

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/poolruns"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newPoolRunsCommand() *cobra.Command {
	return newGroupCommand("runs", "Watch and manage the scripts that pool run has started",
		newRunsListCommand(), newRunsShowCommand(), newRunsStopCommand(), newRunsRetryCommand())
}

func newRunsListCommand() *cobra.Command {
	var (
		conn connectionFlags
		f    outputFormat
	)
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the runs, oldest first",
		Example: "  yurtadm pool runs list",
		Args:    cobra.NoArgs,
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			all, err := poolruns.List(cmd.Context(), c)
			if err != nil {
				return err
			}
			return printResult(cmd, f, append([]poolruns.Summary{}, lists.Map(all, poolruns.Summarize)...), printRuns)
		}),
	}
	conn.bind(cmd)
	f.bind(cmd)
	return cmd
}

func printRuns(out io.Writer, runs []poolruns.Summary) error {
	rows := [][]string{{"RUN", "CREATED", "SCRIPT", "POOLS", "SUCCEEDED", "FAILED", "OFFLINE", "PHASE"}}
	for _, run := range runs {
		script, pools := run.Script, ui.Count(len(run.Pools), "pool")
		if run.Reboot {
			script += " (reboot)"
		}
		if len(run.Pools) <= 2 {
			pools = strings.Join(run.Pools, ",")
		}
		rows = append(rows, lists.Map([]string{
			run.Name, run.Created.Format(time.RFC3339), script, pools, fmt.Sprintf("%d/%d", run.Succeeded, run.Desired), fmt.Sprint(run.Failed), fmt.Sprint(run.Offline), string(run.Phase),
		}, ui.Escape))
	}
	return ui.Table(out, rows)
}

func newRunsShowCommand() *cobra.Command {
	var (
		conn connectionFlags
		f    outputFormat
		node string
	)
	cmd := &cobra.Command{
		Use:     "show RUN [--node NODE]",
		Short:   "Show each node's exit status, and the last output of the first that failed",
		Example: "  yurtadm pool runs show run-x7k2p\n  yurtadm pool runs show run-x7k2p --node edge-7",
		Args:    cobra.ExactArgs(1),
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, args []string) error {
			details, err := poolruns.Read(cmd.Context(), c, args[0], node)
			if err != nil {
				return err
			}
			return printResult(cmd, f, details, printRun)
		}),
	}
	cmd.Flags().Var(nonEmptyFlag{&node}, "node", "show only this `node`, with its last output")
	conn.bind(cmd)
	f.bind(cmd)
	return cmd
}

func printRun(out io.Writer, run poolruns.Details) error {
	fmt.Fprintf(out, "%s is %s: %s\n\n", run.Name, run.Phase, ui.Escape(run.Message))
	rows := [][]string{{"NODE", "POOL", "PHASE", "SINCE", "EXIT STATUS", "MESSAGE"}}
	for _, n := range run.Nodes {
		var exitStatus string
		if n.ExitStatus != nil {
			exitStatus = fmt.Sprint(*n.ExitStatus)
		}
		rows = append(rows, lists.Map([]string{n.Node, n.Pool, string(n.Phase), n.Since.Format(time.RFC3339), exitStatus, n.Message}, ui.Escape))
	}
	if err := ui.Table(out, rows); err != nil || len(run.Nodes) == 0 {
		return err
	}
	switch first := run.Nodes[0]; {
	case first.Phase != apps.NodeRunFailed && len(run.Nodes) > 1:
	case run.OutputError != "":
		fmt.Fprintf(out, "\nThe output cannot be shown: %s\n", ui.Escape(run.OutputError))
	case first.Output != "":
		fmt.Fprintf(out, "\nLast output on %s:\n", ui.Escape(first.Node))
		for line := range strings.Lines(first.Output) {
			fmt.Fprintln(out, "  "+ui.Escape(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "    ")))
		}
	}
	return nil
}

func newRunsStopCommand() *cobra.Command {
	var conn connectionFlags
	cmd := &cobra.Command{
		Use:     "stop RUN",
		Short:   "Start a run's script on no more nodes",
		Example: "  yurtadm pool runs stop run-x7k2p",
		Args:    cobra.ExactArgs(1),
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, args []string) error {
			if err := poolruns.Stop(cmd.Context(), c, args[0]); err != nil {
				return err
			}
			c.Out.Print("Stopped " + args[0] + ". Nodes that have started still finish the script, and their reboot.")
			return nil
		}),
	}
	conn.bind(cmd)
	return cmd
}

func newRunsRetryCommand() *cobra.Command {
	var (
		conn   connectionFlags
		noWait bool
	)
	cmd := &cobra.Command{
		Use:     "retry RUN",
		Short:   "Retry a run's failed nodes, or continue a stopped run",
		Example: "  yurtadm pool runs retry run-x7k2p",
		Args:    cobra.ExactArgs(1),
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, args []string) error {
			if err := poolruns.Retry(cmd.Context(), c, args[0]); err != nil {
				return err
			}
			return followRun(cmd, c, args[0], noWait)
		}),
	}
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "continue the run and exit")
	conn.bind(cmd)
	return cmd
}
