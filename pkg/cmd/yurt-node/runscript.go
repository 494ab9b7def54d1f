package yurtnode

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/hostscript"
	"github.com/yurtadm/yurtadm/pkg/internal/script"
)

// enterHost makes the host's file system that of this process, which must be in a privileged pod with hostPID.
func enterHost() (hostscript.Runner, error) {
	if err := syscall.Chroot("/proc/1/root"); err != nil {
		return hostscript.Runner{}, fmt.Errorf("enter the host's file system: %w", err)
	}
	return hostscript.Runner{Root: "/", Host: hostscript.Systemd{}, PollInterval: time.Second}, os.Chdir("/")
}

func newRunScript() *cobra.Command {
	var (
		request           hostscript.Request
		secretDir, digest string
	)
	cmd := &cobra.Command{
		Use:   "run-script --id ID --secret DIRECTORY --digest DIGEST",
		Short: "In a pod of a PoolRun, run its script on the host once, and report the result as the termination message",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			text, textErr := os.ReadFile(filepath.Join(secretDir, script.TextEntry))
			key, keyErr := os.ReadFile(filepath.Join(secretDir, script.EncryptionKeyEntry))
			request.Script = script.Script{Text: text, EncryptionKey: key}
			if err := errors.Join(textErr, keyErr); err != nil {
				return err
			}
			if err := request.Script.Verify(digest); err != nil {
				return err
			}
			terminationLog, err := os.OpenFile("/dev/termination-log", os.O_WRONLY|os.O_TRUNC, 0)
			if err != nil {
				return err
			}
			defer terminationLog.Close()
			runner, err := enterHost()
			if err != nil {
				return err
			}
			report, err := runner.Run(cmd.Context(), request)
			if err != nil {
				return err
			}
			message, err := report.Marshal()
			if err == nil {
				_, err = terminationLog.Write(message)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&request.ID, "id", "", "the PoolRun's UID")
	flags.Int32Var(&request.Retries, "retries", 0, "how often the PoolRun was retried; a failed script runs again only with a greater number")
	flags.DurationVar(&request.Timeout, "timeout", time.Hour, "how long the script may run")
	flags.StringVar(&secretDir, "secret", "", "the directory at which the PoolRun's Secret is mounted")
	flags.StringVar(&digest, "digest", "", "the digest that the Secret must have")
	return cmd
}

func newRebootOnce() *cobra.Command {
	return &cobra.Command{
		Use:   "reboot-once BOOT_ID",
		Short: "In a pod of a PoolRun, reboot the host unless its boot ID has changed",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			runner, err := enterHost()
			if err != nil {
				return err
			}
			return runner.RebootOnce(cmd.Context(), args[0])
		},
	}
}
