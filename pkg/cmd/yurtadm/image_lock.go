package yurtadm

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/image/builder"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

func newImageLockCommand(sources *source.Options) *cobra.Command {
	opts := builder.Options{Pinning: builder.PinAll}
	var update bool
	cmd := &cobra.Command{
		Use:   "lock DIR",
		Short: "Pin a Kubefile's tags and downloads to digests",
		Long: `Fetch all that the Kubefile in DIR names, and write the digests to a lock file beside it. What is
pinned already stays as it is. Afterwards the image builds on this machine without a network.`,
		Example: "  yurtadm image lock site\n  yurtadm image lock site --update",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			completeBuild(cmd, &opts, args[0], *sources)
			if update {
				opts.Pinning = builder.PinAfresh
			}
			built, err := builder.Build(cmd.Context(), opts)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Everything in %s is pinned. It builds to %s\n", opts.KubefileName(), built.Image.Root.Digest)
			return built.Close()
		},
	}
	addBuildFlags(cmd, &opts)
	cmd.Flags().BoolVar(&update, "update", false, "forget the lock file, and pin everything as it is now")
	return cmd
}
