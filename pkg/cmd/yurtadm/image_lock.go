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
		Long: `Download everything that the Kubefile in DIR references, and write the digests to a lock file next to it.
Existing pins are not changed. Afterwards the image builds on this machine without network access.`,
		Example: "  yurtadm image lock site\n  yurtadm image lock site --update",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			fillBuildOptions(cmd, &opts, args[0], *sources)
			if update {
				opts.Pinning = builder.PinUpdate
			}
			built, err := builder.Build(cmd.Context(), opts)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Everything in %s is pinned. The image digest is %s\n", opts.KubefileName(), built.Image.Root.Digest)
			return built.Close()
		},
	}
	addBuildFlags(cmd, &opts)
	cmd.Flags().BoolVar(&update, "update", false, "ignore the existing lock file, and pin everything to its current digest")
	return cmd
}
