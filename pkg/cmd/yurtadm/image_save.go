package yurtadm

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newImageSaveCommand(sources *source.Options) *cobra.Command {
	var output, since string
	var noDeltas bool
	cmd := &cobra.Command{
		Use:     "save IMAGE -o FILE",
		Short:   "Write an image and its signatures to an archive",
		Example: "  yurtadm image save site:v2 -o site-v2.tar\n  yurtadm image save site:v2 --since site:v1 -o site-v1-to-v2.tar",
		Args:    cobra.ExactArgs(1),
		PreRunE: func(cmd *cobra.Command, _ []string) error { return requireFlags(cmd, "output") },
		RunE: withImage(sources, func(cmd *cobra.Command, c *source.ClusterImage, _ []string) (err error) {
			var old *source.ClusterImage
			if since != "" {
				if old, err = source.OpenMetadata(cmd.Context(), since, *sources); err != nil {
					return err
				}
				defer old.Close()
			}
			save := c.Save
			if old != nil && !noDeltas {
				save = c.SaveWithDeltas
			}
			if err := save(cmd.Context(), output, old); err != nil {
				return err
			}
			info, err := os.Stat(output)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Saved %s (%s) %s\n", output, ui.Bytes(info.Size()), c.Image.Root.Digest)
			return nil
		}),
	}
	cmd.Flags().VarP(pathFlag{&output}, "output", "o", "the archive to write")
	cmd.Flags().Var(nonEmptyFlag{&since}, "since", "omit the content that this older `image` already has, and store changed files and layers as deltas")
	cmd.Flags().BoolVar(&noDeltas, "no-deltas", false, "with --since, store changed files and layers whole, so that any yurtadm can read the archive")
	return cmd
}
