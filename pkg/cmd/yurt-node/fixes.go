package yurtnode

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// newPrintSafetyFixes returns the command that lists safety fixes: those that a node gets only by upgrading its own programs.
func newPrintSafetyFixes() *cobra.Command {
	return &cobra.Command{
		Use:   "fixes",
		Short: "Print the safety fixes included in this build",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(release.FixReport{Format: release.Format, Fixes: release.Fixes()})
		},
	}
}

// reportSafetyFixes writes the list of a release's safety fixes as the container's termination message, if it runs in a
// container. To get the list, it runs the release's own yurt-node, which a cluster image may have replaced.
func reportSafetyFixes(ctx context.Context, r release.Release) error {
	message, err := os.OpenFile("/dev/termination-log", os.O_WRONLY|os.O_TRUNC, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, r.Dir()+nodeconfig.YurtNodePath, "fixes")
	cmd.Stdout = message
	return errors.Join(cmd.Run(), message.Close())
}
