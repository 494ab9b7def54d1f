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
		Short: "Make a key pair for signing images",
		Long: `Write NAME.key and NAME.pub in cosign's format. NAME defaults to "cosign". The private key's password
comes from $` + passwordVariable + ", or is asked for.",
		Example: "  yurtadm image keygen site",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			name := append(args, "cosign")[0]
			password, err := keyPassword(cmd, "Password for the new key")
			if err != nil {
				return err
			}
			if again, err := keyPassword(cmd, "The same again"); err != nil {
				return err
			} else if !bytes.Equal(password, again) {
				return errors.New("the passwords differ")
			}
			if err := sign.WriteKeyPair(name, password); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s.key, which signs, and %[1]s.pub, which verifies.\n", name)
			return nil
		},
	}
}
