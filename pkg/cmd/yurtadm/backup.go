package yurtadm

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newBackupCommand() *cobra.Command {
	var (
		t              target
		file           backup.File
		passphraseFile string
		encryption     backup.Encryption
	)
	cmd := &cobra.Command{
		Use:   "backup -o FILE",
		Short: "Save the cluster's data, keys, spec and added images in one file",
		Long: `Save the cluster's data, keys, spec and added images in one file.

Whoever can read a backup that is not encrypted controls the cluster. With neither --recipient
nor --passphrase-file, it is encrypted to the recipients in spec.backup, if there are any.`,
		Example: `  yurtadm backup -o shops.backup
  yurtadm backup -o shops.backup --recipient age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p`,
		Args: cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if passphraseFile != "" {
				if encryption.Passphrase, err = readSecret(passphraseFile); err != nil {
					return err
				}
			}
			return errors.Join(required(cmd, "output"), encryption.Check(), file.Check())
		},
		RunE: t.run(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			return cluster.Backup(cmd.Context(), c, file, encryption)
		}),
	}
	flags := cmd.Flags()
	flags.VarP(path{&file.Path}, "output", "o", "the `file` to write")
	flags.BoolVar(&file.Overwrite, "overwrite", false, "replace the file if it exists")
	flags.StringArrayVar(&encryption.Recipients, "recipient", nil, "encrypt it to this age public `key`; may be repeated")
	flags.Var(path{&passphraseFile}, "passphrase-file", "encrypt it with the passphrase in this `file`")
	bindSSH(flags, &t.SSH)
	t.bind(cmd)
	cmd.MarkFlagsMutuallyExclusive("recipient", "passphrase-file")
	cmd.AddCommand(newBackupListCommand())
	return cmd
}

func newBackupListCommand() *cobra.Command {
	var f format
	t := target{Target: session.Target{AllowAPIDown: true}}
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the backups that the control planes keep, also if the API is down",
		Example: "  yurtadm backup list",
		Args:    cobra.NoArgs,
		RunE: t.run(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			backups, err := cluster.ListBackups(cmd.Context(), c)
			if err != nil {
				return err
			}
			return show(cmd, f, backups, func(out io.Writer, backups []cluster.StoredBackup) error {
				rows := [][]string{{"NAME", "TAKEN", "KUBERNETES", "SIZE", "ENCRYPTED", "HOSTS"}}
				for _, b := range backups {
					rows = append(rows, []string{b.Name, b.Time.Format(time.RFC3339), b.Kubernetes, ui.Bytes(b.Size), either(b.Encrypted, "yes", "no"), strings.Join(b.Hosts, ",")})
				}
				return ui.Table(out, rows)
			})
		}),
	}
	bindSSH(cmd.Flags(), &t.SSH)
	t.bind(cmd)
	f.bind(cmd)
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
		Use:   "restore FILE|NAME",
		Short: "Make the control planes anew from a backup",
		Long: `Make the control planes anew from a backup. Every later change is lost.

The backup is a file, or one that yurtadm backup list shows.
It works on the same hosts after etcd has lost its quorum, and with --image on new ones.
Nodes return by themselves if one old address, or the control-plane endpoint, still works.`,
		Example: `  yurtadm restore scheduled-20270105T031500Z-3f9c
  yurtadm restore shops.backup --yes
  yurtadm restore shops.backup --image edge-v1.36.tar --control-plane 10.0.0.11,10.0.0.22,10.0.0.23`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			o.Backup, o.Confirm = args[0], y.confirm(cmd)
			if passphraseFile != "" {
				o.Keys.Passphrase = func() (string, error) { return readStoredPassphrase(passphraseFile) }
			}
			if planes != nil {
				if o.ControlPlanes, err = clusterfile.ParseAddresses(planes); err != nil {
					return fmt.Errorf("--control-plane: %w", err)
				}
			}
			return operate(cmd, func(home session.Home, out *ui.Progress) (err error) {
				if file != "" {
					if o.File, err = readClusterfile(cmd, file, out); err != nil {
						return err
					}
				}
				return cluster.Restore(cmd.Context(), home, o, out)
			})
		},
	}
	flags := cmd.Flags()
	flags.Var(imageRef{filled{&o.Image}}, "image", "the cluster's `image`, for hosts that lack it")
	flags.VarP(pathOrStdin{&file}, "file", "f", "take the control planes and their logins from this `Clusterfile`, or - for standard input")
	flags.Var(filled{&o.Cluster}, "cluster", "the cluster's `name`, if you have several and give a backup's name")
	flags.StringArrayVar(&planes, "control-plane", nil, "the control planes' `addresses` (default: those in the backup)")
	flags.BoolVar(&o.StrandNodes, "strand-nodes", false, "go on although no node will find the new control planes")
	flags.Var(paths{&o.Keys.IdentityFiles}, "identity", "decrypt it with the age key in this `file`")
	flags.Var(path{&passphraseFile}, "passphrase-file", "decrypt it with the passphrase in this `file`")
	bindIgnore(flags, &o.Ignore)
	bindSSH(flags, &o.SSH)
	y.bind(cmd)
	cmd.MarkFlagsMutuallyExclusive("cluster", "file")
	return cmd
}
