package yurtadm

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/image/sign"
)

func newImageKeygenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "keygen [NAME]",
		Short: "Generate a key pair for signing images",
		Long: `Write NAME.key and NAME.pub in cosign's format. NAME defaults to "cosign". The private key's password
is read from $` + passwordVariable + ", or from a prompt.",
		Example: "  yurtadm image keygen site",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			name := append(args, "cosign")[0]
			password, err := keyPassword(cmd, "Password for the new key")
			if err != nil {
				return err
			}
			if again, err := keyPassword(cmd, "Repeat the password"); err != nil {
				return err
			} else if !bytes.Equal(password, again) {
				return errors.New("the passwords do not match")
			}
			if err := sign.WriteKeyPair(name, password); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Wrote the private key %s.key and the public key %[1]s.pub.\n", name)
			return nil
		},
	}
}
