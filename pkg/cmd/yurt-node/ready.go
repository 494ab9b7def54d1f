package yurtnode

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"
)

// readyFile exists while a daemon is ready. Unlike a port on the host's network, it is private to
// one pod, so the old pod cannot make a new pod look ready.
type readyFile string

func (f *readyFile) addFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar((*string)(f), "ready-file", "/run/pod/ready", "the file that exists while the daemon is ready")
}

// wrap calls run with a function that creates the file, and removes the file when run returns.
func (f *readyFile) wrap(run func(ready func() error) error) error {
	// The pod's volume outlives a container that was killed.
	if err := os.Remove(string(*f)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	defer os.Remove(string(*f))
	return run(func() error { return os.WriteFile(string(*f), nil, 0o644) })
}

func newReadinessCheck() *cobra.Command {
	var readiness readyFile
	cmd := &cobra.Command{
		Use:   "ready",
		Short: "Exit with status 0 if the daemon in this container is ready",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if _, err := os.Stat(string(readiness)); err != nil {
				return fmt.Errorf("the daemon is not ready, see the container's log: %w", err)
			}
			return nil
		},
	}
	readiness.addFlag(cmd)
	return cmd
}
