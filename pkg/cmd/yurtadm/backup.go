package yurtadm

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newBackupCommand() *cobra.Command {
	var (
		t                    target
		file, passphraseFile string
		encryption           backup.Encryption
	)
	cmd := &cobra.Command{
		Use:   "backup -o FILE",
		Short: "Save the cluster's data, keys, spec and added images in one file",
		Long: `Save the cluster's data, keys, spec and added images in one file.

Whoever can read a backup that is not encrypted controls the cluster.`,
		Example: `  yurtadm backup -o shops.backup
  yurtadm backup -o shops.backup --recipient age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p`,
		Args: cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if passphraseFile != "" {
				if encryption.Passphrase, err = readSecret(passphraseFile); err != nil {
					return err
				}
			}
			return errors.Join(required(cmd, "output"), encryption.Check())
		},
		RunE: t.run(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			return cluster.Backup(cmd.Context(), c, file, encryption)
		}),
	}
	flags := cmd.Flags()
	flags.VarP(path{&file}, "output", "o", "the `file` to write")
	flags.StringArrayVar(&encryption.Recipients, "recipient", nil, "encrypt it to this age public `key`; may be repeated")
	flags.Var(path{&passphraseFile}, "passphrase-file", "encrypt it with the passphrase in this `file`")
	bindSSH(flags, &t.SSH)
	t.bind(cmd)
	cmd.MarkFlagsMutuallyExclusive("recipient", "passphrase-file")
	return cmd
}

func newRestoreCommand() *cobra.Command {
	var (
		o                    cluster.RestoreOptions
		file, passphraseFile string
		planes               []string
		y                    yes
	)
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make the control planes anew from a backup",
		Long: `Make the control planes anew from a backup. Every later change is lost.

It works on the same hosts after etcd has lost its quorum, and with --image on new ones.
Nodes return by themselves if one old address, or the control-plane endpoint, still works.`,
		Example: `  yurtadm restore shops.backup
  yurtadm restore shops.backup --image edge-v1.36.tar --control-plane 10.0.0.11,10.0.0.22,10.0.0.23`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			o.Path, o.Confirm = args[0], y.confirm(cmd)
			if passphraseFile != "" {
				o.Keys.Passphrase = func() (string, error) { return readSecret(passphraseFile) }
			}
			if planes != nil {
				if o.ControlPlanes, err = clusterfile.ParseAddresses(planes); err != nil {
					return fmt.Errorf("--control-plane: %w", err)
				}
			}
			return operate(cmd, func(home session.Home, out *ui.Progress) (err error) {
				if file != "" {
					if o.File, err = session.ReadClusterfile(file, out); err != nil {
						return err
					}
				}
				return cluster.Restore(cmd.Context(), home, o, out)
			})
		},
	}
	flags := cmd.Flags()
	flags.Var(imageRef{filled{&o.Image}}, "image", "the cluster's `image`, for hosts that lack it")
	flags.VarP(path{&file}, "file", "f", "take the control planes and their logins from this `Clusterfile`")
	flags.StringArrayVar(&planes, "control-plane", nil, "the control planes' `addresses` (default: those in the backup)")
	flags.BoolVar(&o.StrandNodes, "strand-nodes", false, "go on although no node will find the new control planes")
	flags.Var(paths{&o.Keys.IdentityFiles}, "identity", "decrypt it with the age key in this `file`")
	flags.Var(path{&passphraseFile}, "passphrase-file", "decrypt it with the passphrase in this `file`")
	bindIgnore(flags, &o.Ignore)
	bindSSH(flags, &o.SSH)
	y.bind(cmd)
	return cmd
}
