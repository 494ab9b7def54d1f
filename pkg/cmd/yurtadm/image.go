package yurtadm

import (
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

func newImageCommand() *cobra.Command {
	// sources are the local store, the registry options and the image key that all subcommands open images with.
	sources := &source.Options{}
	cmd := newGroupCommand("image", "Build, sign, transfer and inspect cluster images",
		newImageBuildCommand(sources),
		newImageLockCommand(sources),
		newImageListCommand(sources),
		newImageInspectCommand(sources),
		newImageDiffCommand(sources),
		newImageVerifyCommand(sources),
		newImageKeygenCommand(),
		newImageSignCommand(sources),
		newImageSaveCommand(sources),
		newImageLoadCommand(sources),
		newImagePushCommand(sources),
		newImagePullCommand(sources),
		newImageRemoveCommand(sources),
		newImageAddCommand(sources),
	)
	cmd.Long = `A cluster image contains all the software of a cluster. In these commands, IMAGE is the path of
an archive, a name in the local store, or a registry reference.`
	bindRegistry(cmd.PersistentFlags(), &sources.Registry)
	return cmd
}

// withImage opens and verifies the image in the first argument, and runs body with it.
func withImage(sources *source.Options, body func(*cobra.Command, *source.ClusterImage, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := source.Open(cmd.Context(), args[0], *sources)
		if err != nil {
			return err
		}
		defer c.Close()
		return body(cmd, c, args)
	}
}

func bindPublicKey(cmd *cobra.Command, sources *source.Options) {
	cmd.Flags().Func("key", "require a signature on the image that matches the public key in this `file`", func(name string) (err error) {
		sources.Key, err = textfile.Read(name)
		return err
	})
}

func shortDigest(digest v1.Hash) string { return digest.Hex[:min(12, len(digest.Hex))] }
