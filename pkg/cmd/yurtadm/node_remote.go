package yurtadm

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/nodeaccess"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/remote"
)

func newNodeLogsCommand() *cobra.Command {
	var (
		conn    connectionFlags
		options nodeaccess.JournalOptions
	)
	cmd := &cobra.Command{
		Use:   "logs NODE",
		Short: "Print a node's systemd journal, without SSH",
		Long: `Print a node's systemd journal, without SSH.

It uses the link that the node has opened, so it works behind NAT, and while the kubelet is down.`,
		Example:     "  yurtadm node logs edge-7 --unit kubelet --since 1h",
		Args:        cobra.ExactArgs(1),
		Annotations: map[string]string{machineReadableOutputAnnotation: "true"},
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, args []string) error {
			return nodeaccess.Journal(cmd.Context(), c, args[0], options, cmd.OutOrStdout())
		}),
	}
	cmd.RunE = silenceInterrupt(cmd.RunE)
	flags := cmd.Flags()
	flags.StringSliceVarP(&options.Units, "unit", "u", nil, "print only the entries of this systemd `unit` or pattern; can be repeated")
	flags.DurationVar(&options.Since, "since", 0, "print the entries of this last `duration`, such as 30m")
	flags.IntVar(&options.Tail, "tail", 0, fmt.Sprintf("print this `number` of last entries (default: %d, unless --since is set)", nodeaccess.DefaultTail))
	flags.BoolVarP(&options.Follow, "follow", "f", false, "keep printing new entries")
	// Here -f is --follow, as in kubectl logs.
	connection := pflag.NewFlagSet("", pflag.ContinueOnError)
	conn.addFlags(connection)
	connection.Lookup("file").Shorthand = ""
	flags.AddFlagSet(connection)
	cmd.MarkFlagsMutuallyExclusive("cluster", "file", "kubeconfig")
	cmd.MarkFlagsMutuallyExclusive("since", "tail")
	return cmd
}

func newNodeShellCommand() *cobra.Command {
	var (
		conn connectionFlags
		tty  bool
	)
	cmd := &cobra.Command{
		Use:   "shell NODE [-- COMMAND...]",
		Short: "Open a root shell on a node, or run a command there, without SSH",
		Long: `Open a root shell on a node, or run a command there, without SSH.

It uses the link that the node has opened, so it works behind NAT, and while the kubelet is down.
No shell interprets the command's arguments. The exit status is the command's, or 255 if the session fails.`,
		Example:     "  yurtadm node shell edge-7\n  yurtadm node shell edge-7 -- systemctl restart kubelet",
		Annotations: map[string]string{machineReadableOutputAnnotation: "true"},
		Args:        cobra.ExactArgs(1),
	}
	run := conn.withSession(func(cmd *cobra.Command, c *session.Session, args []string) error {
		shell := remote.Shell{Command: args[1:]}
		streams := remote.Streams{Stdin: cmd.InOrStdin(), Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr()}
		if local, isTerminal := findTerminal(cmd); isTerminal && (tty || len(shell.Command) == 0) {
			restore, err := local.attach(&shell, &streams)
			if err != nil {
				return err
			}
			defer restore()
		} else if tty {
			return errors.New("--tty requires that standard input and output are a terminal")
		}
		return nodeaccess.Shell(cmd.Context(), c, args[0], shell, streams)
	})
	cmd.RunE = silenceInterrupt(func(cmd *cobra.Command, args []string) error {
		err := run(cmd, args)
		if failed, hasRun := errors.AsType[*remote.ExitError](err); hasRun {
			cmd.SilenceErrors = true
			return exitError{err, failed.Status}
		} else if err != nil {
			return exitError{err, exitSessionFailed}
		}
		return nil
	})
	cmd.Flags().BoolVarP(&tty, "tty", "t", false, "give the command a terminal, as for top or vi")
	conn.bind(cmd)
	return cmd
}

// silenceInterrupt is for a command that is normally ended by an interrupt, and has nothing to resume.
func silenceInterrupt(run func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := run(cmd, args)
		if err != nil && cmd.Context().Err() != nil {
			cmd.SilenceErrors = true
			return exitError{err, exitInterrupted}
		}
		return err
	}
}

func newNodeRebootCommand() *cobra.Command {
	var (
		conn    connectionFlags
		options remote.Reboot
		noWait  bool
	)
	cmd := &cobra.Command{
		Use:   "reboot NODE",
		Short: "Reboot a node without SSH, and wait until it has booted",
		Long: `Reboot a node without SSH, and wait until it has booted.

It does not drain the node. A control plane is rebooted only if etcd keeps its quorum.`,
		Example: "  yurtadm node reboot edge-7",
		Args:    cobra.ExactArgs(1),
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, args []string) error {
			return nodeaccess.Reboot(cmd.Context(), c, args[0], options, noWait)
		}),
	}
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "return when the node has accepted the reboot")
	cmd.Flags().BoolVar(&options.Force, "force", false, "reboot although the API is then down (fewer than three control planes), or the site (during a pool run)")
	conn.bind(cmd)
	return cmd
}
