package yurtadm

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image/sign"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

// passwordVariable is the environment variable with the private key's password. It is the same as cosign's, so that one
// setting works for both programs.
const passwordVariable = "COSIGN_PASSWORD"

func newImageSignCommand(sources *source.Options) *cobra.Command {
	var keyPath string
	cmd := &cobra.Command{
		Use:   "sign IMAGE --key FILE",
		Short: "Sign an image with a private key in cosign's format",
		Long: `Sign an image in its archive or in the local store. The signature is included when the image is
saved, loaded or pushed. The key's password is read from $` + passwordVariable + ", or from a prompt.",
		Example: "  yurtadm image sign site-v2.tar --key cosign.key",
		Args:    cobra.ExactArgs(1),
		RunE: withImage(sources, func(cmd *cobra.Command, c *source.ClusterImage, args []string) error {
			key, err := textfile.Read(keyPath)
			if err != nil {
				return err
			}
			password, err := keyPassword(cmd, "Password for "+keyPath)
			if err != nil {
				return err
			}
			signer, err := sign.ParsePrivateKey(key, password)
			if err != nil {
				return fmt.Errorf("%s: %w", keyPath, err)
			}
			if err := c.Sign(cmd.Context(), signer, sources.LocalStore); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Signed %s %s\n", args[0], c.Image.Root.Digest)
			if c.Archive == "" && source.IsRemote(args[0]) {
				fmt.Fprintf(cmd.OutOrStdout(), "To upload the signature to the registry, run: yurtadm image push %s\n", args[0])
			}
			return nil
		}),
		PreRunE: func(cmd *cobra.Command, _ []string) error { return requireFlags(cmd, "key") },
	}
	cmd.Flags().Var(pathFlag{&keyPath}, "key", "the private key")
	return cmd
}

func keyPassword(cmd *cobra.Command, prompt string) ([]byte, error) {
	if password, set := os.LookupEnv(passwordVariable); set {
		return []byte(password), nil
	}
	terminal := host.NewTerminalPrompter(os.Stdin, cmd.ErrOrStderr())
	if terminal == nil {
		return nil, errors.New("cannot prompt for the key's password without a terminal: set " + passwordVariable + ", which may be empty")
	}
	password, err := terminal.Secret(cmd.Context(), prompt)
	return []byte(password), err
}
