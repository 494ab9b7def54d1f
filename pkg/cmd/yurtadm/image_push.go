package yurtadm

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

func newImagePushCommand(sources *source.Options) *cobra.Command {
	return &cobra.Command{
		Use:     "push IMAGE [REFERENCE]",
		Short:   "Upload an image and its signatures to a registry",
		Long:    "Upload an image and its signatures to a registry. Without REFERENCE, the image's name in the local\nstore must be a registry reference. Credentials come from Docker's config.json and its credential helpers.",
		Example: "  yurtadm image push site-v2.tar registry.example.com/site:v2",
		Args:    cobra.RangeArgs(1, 2),
		RunE: withImage(sources, func(cmd *cobra.Command, c *source.ClusterImage, args []string) error {
			ref := args[len(args)-1]
			if err := c.Push(cmd.Context(), ref, *sources); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Pushed %s@%s\n", ref, c.Image.Root.Digest)
			return nil
		}),
	}
}
