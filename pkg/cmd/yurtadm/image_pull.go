package yurtadm

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

func newImagePullCommand(sources *source.Options) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "pull REFERENCE",
		Short:   "Download an image and its signatures to the local store",
		Example: "  yurtadm image pull registry.example.com/site:v2 --key cosign.pub",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := source.Pull(cmd.Context(), args[0], *sources)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Pulled %s %s\n", args[0], c.Image.Root.Digest)
			return c.Close()
		},
	}
	bindPublicKey(cmd, sources)
	return cmd
}
