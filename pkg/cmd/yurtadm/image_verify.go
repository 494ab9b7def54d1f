package yurtadm

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

func newImageVerifyCommand(sources *source.Options) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "verify IMAGE",
		Short:   "Verify an image's content against its digests, and with --key its signature",
		Example: "  yurtadm image verify site-v2.tar --key cosign.pub",
		Args:    cobra.ExactArgs(1),
		RunE: withImage(sources, func(cmd *cobra.Command, c *source.ClusterImage, args []string) error {
			if err := c.VerifyFiles(cmd.Context()); err != nil {
				return err
			}
			signed := "is signed by the key"
			if sources.Key == nil {
				signed = "was not checked for a signature: use --key for that"
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s is intact, has the digest %s, and %s.\n", args[0], c.Image.Root.Digest, signed)
			return nil
		}),
	}
	bindPublicKey(cmd, sources)
	return cmd
}
