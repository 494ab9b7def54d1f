package yurtadm

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

func newImageLoadCommand(sources *source.Options) *cobra.Command {
	var tag string
	cmd := &cobra.Command{
		Use:     "load ARCHIVE",
		Short:   "Verify an archive and load its image into the local store",
		Long:    "Verify an archive and load its image into the local store. An archive that was saved with --since requires\nthe older image to be in the local store.",
		Example: "  yurtadm image load site-v2.tar --key cosign.pub -t site:v2",
		Args:    cobra.ExactArgs(1),
		RunE: withImage(sources, func(cmd *cobra.Command, c *source.ClusterImage, _ []string) error {
			if err := c.VerifyFiles(cmd.Context()); err != nil {
				return err
			}
			name := cmp.Or(tag, c.Image.Name)
			if err := sources.LocalStore.Add(cmd.Context(), name, c); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Loaded %s %s\n", name, c.Image.Root.Digest)
			return nil
		}),
	}
	cmd.Flags().VarP(nonEmptyFlag{&tag}, "tag", "t", "save the image under this `name` (default the name in the archive)")
	bindPublicKey(cmd, sources)
	return cmd
}
