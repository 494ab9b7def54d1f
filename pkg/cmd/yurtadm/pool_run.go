package yurtadm

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/poolruns"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
)

func newPoolRunCommand() *cobra.Command {
	var (
		conn    connectionFlags
		request poolruns.Request
		file    string
		noWait  bool
	)
	cmd := &cobra.Command{
		Use:   "run {--pool POOLS | --pool-selector LABELS} --script FILE [--reboot]",
		Short: "Run a script as root on each node of some pools, in waves",
		Long: `Run a script as root, once on each node of some pools, within their budgets and windows. After each node, wait until
it and its pods are healthy again. The first failure stops the run, and offline nodes catch up when they return.

The daemon controller does the work, so the run continues if this command exits. See yurtadm pool runs.`,
		Example: "  yurtadm pool run --pool hangzhou --script patch.sh --reboot\n  yurtadm pool run --pool-selector kind=shop --script patch.sh --no-wait",
		Args:    cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			required := []string{"pool", "script"}
			if request.PoolSelector != "" {
				required = required[1:]
			}
			switch err := requireFlags(cmd, required...); {
			case err != nil:
				return err
			case request.Timeout < time.Second || request.Timeout > 24*time.Hour:
				return errors.New("--script-timeout must be from 1s to 24h")
			case file == stdinArgument && conn.file == stdinArgument:
				return errors.New("only one of --script and --file can read standard input")
			}
			request.Name = filepath.Base(file)
			request.Text, err = readScript(cmd, file)
			return err
		},
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			name, err := poolruns.Start(cmd.Context(), c, request)
			if err != nil {
				return err
			}
			return followRun(cmd, c, name, noWait)
		}),
	}
	flags := cmd.Flags()
	flags.Var(poolListFlag{&request.Pools}, "pool", "the `pools`, separated by commas")
	flags.Var(nonEmptyFlag{&request.PoolSelector}, "pool-selector", "the pools with these `labels`")
	flags.Var(pathOrStdinFlag{&file}, "script", "the script's `file`, or - for standard input")
	flags.BoolVar(&request.Reboot, "reboot", false, "reboot each node after the script has succeeded there")
	flags.DurationVar(&request.Timeout, "script-timeout", time.Hour, "how long the script may run on a node")
	flags.BoolVar(&noWait, "no-wait", false, "start the run and exit")
	cmd.MarkFlagsMutuallyExclusive("pool", "pool-selector")
	conn.bind(cmd)
	return cmd
}

func readScript(cmd *cobra.Command, file string) ([]byte, error) {
	if file == stdinArgument {
		return poolruns.ReadScript("standard input", stdin(cmd))
	}
	in, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	return poolruns.ReadScript(file, in)
}

func followRun(cmd *cobra.Command, c *session.Session, name string, noWait bool) error {
	c.Out.Print("Started " + name + ". To check it: yurtadm pool runs show " + name)
	if noWait {
		history.NoteNotAwaited(cmd.Context())
		return nil
	}
	return poolruns.Follow(cmd.Context(), c, name, c.Out)
}
