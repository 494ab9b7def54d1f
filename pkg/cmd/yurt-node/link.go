package yurtnode

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/releases"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func newSymlinkRelease() *cobra.Command {
	var check bool
	cmd := &cobra.Command{
		Use:   "link < RELEASE.json",
		Short: "Record a release of this host's programs, and symlink the host's paths to the current release",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			data, err := io.ReadAll(cmd.InOrStdin())
			if err != nil {
				return err
			}
			r, err := release.Parse[release.Release](data)
			if err != nil {
				return err
			}
			host := releases.New("/", logger(cmd))
			if check {
				return host.CheckLink(r)
			}
			return host.Link(r)
		},
	}
	cmd.Flags().BoolVar(&check, "check", false, "change nothing, and fail if there is something to change")
	return cmd
}
