package yurtadm

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
	"github.com/yurtadm/yurtadm/pkg/internal/version"
)

// bindLoggingFlags adds the global flags for verbosity, the log file and tracing.
func bindLoggingFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.BoolP("quiet", "q", false, "print only results, warnings and errors")
	flags.BoolP("verbose", "v", false, "also print each step as it starts on each host, and the steps' ids")
	flags.Var(pathFlag{new(string)}, "log-file", "write the full log to this `file` (default: one in ~/.yurtadm/logs)")
	flags.Var(pathFlag{new(string)}, "trace", "write every step as a timeline for Perfetto to this `file`")
	flags.Int("v", 0, "same as --verbose, for compatibility with kubeadm")
	flags.Lookup("v").Hidden = true
	root.MarkFlagsMutuallyExclusive("quiet", "verbose")
}

// runWithHome runs a command on the operator's machine, with a log in yurtadm's home directory.
func runWithHome(cmd *cobra.Command, work func(session.Home, *ui.Progress) error) error {
	home, err := session.DefaultHome()
	if err != nil {
		return err
	}
	enableHistory(cmd)
	return runWithProgress(cmd, home, func(out *ui.Progress) error {
		for _, file := range home.LegacyBackupsToReport() {
			out.Warn(file + " is a backup from an upgrade, and contains the cluster's keys and Secrets unencrypted; move it to a safe place, or delete it")
		}
		return work(home, out)
	})
}

// noHome stands for no directory of yurtadm. Then only --log-file leaves a log on the machine.
const noHome = ""

// runWithProgress runs work with the progress output, log and trace that the flags select. If no home directory for
// yurtadm is passed, only --log-file creates a log, so that no files remain on a node after a rejected join or a reset.
func runWithProgress(cmd *cobra.Command, home session.Home, work func(*ui.Progress) error) (err error) {
	value := func(flag string) string { return cmd.Flag(flag).Value.String() }
	options := ui.Options{Quiet: value("quiet") == "true", Verbose: value("verbose") == "true" || value("v") != "0"}
	if name := value("trace"); name != "" {
		file, openErr := createPrivate(name)
		if openErr != nil {
			return fmt.Errorf("--trace: %w", openErr)
		}
		options.Trace = &ui.Trace{}
		defer func() { err = errors.Join(err, options.Trace.Write(file), file.Close()) }()
	}
	log, err := openLog(cmd, home)
	if err != nil {
		return err
	}
	if log != nil {
		defer log.Close()
		options.Log = log
	}

	// A command that prints data reserves standard output for the data.
	out := cmd.OutOrStdout()
	if cmd.Annotations[machineReadableOutputAnnotation] != "" {
		out = cmd.ErrOrStderr()
	}
	if err = classifyError(cmd.Context(), work(ui.NewProgress(out, options))); err != nil && log != nil {
		fmt.Fprintln(log, "Error:", err)
		if _, unfinished := errors.AsType[*failure.UnfinishedError](err); unfinished {
			err = fmt.Errorf("%w\n\nThe full log is in %s", err, log.Name())
		}
	}
	return err
}

func createPrivate(name string) (*os.File, error) {
	return os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
}

// openLog returns nil if no log is written. A home directory that is not writable does not fail the command.
func openLog(cmd *cobra.Command, home session.Home) (log *os.File, err error) {
	switch name := cmd.Flag("log-file").Value.String(); {
	case name != "":
		if log, err = createPrivate(name); err != nil {
			return nil, fmt.Errorf("--log-file: %w", err)
		}
	case home == "":
		return nil, nil
	default:
		if log, err = home.NewLog(strings.Join(strings.Fields(cmd.CommandPath())[1:], "-")); err != nil {
			cmd.PrintErrln("Warning: cannot create the log file:", err)
			return nil, nil
		}
	}
	writeLogHeader(log, cmd)
	return log, nil
}

// writeLogHeader logs the flags without their values, because some are secrets.
func writeLogHeader(log io.Writer, cmd *cobra.Command) {
	words := []string{cmd.CommandPath()}
	cmd.Flags().Visit(func(flag *pflag.Flag) { words = append(words, "--"+flag.Name) })
	fmt.Fprintf(log, "%s (%s)\n", strings.Join(words, " "), version.String())
}
