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
		conn           connectionFlags
		file           backup.OutputFile
		passphraseFile string
		encryption     backup.Encryption
	)
	cmd := &cobra.Command{
		Use:   "backup -o FILE",
		Short: "Back up the cluster's etcd data, keys, spec and added images to one file",
		Long: `Back up the cluster's etcd data, keys, spec and added images to one file.

Anyone who can read an unencrypted backup has full access to the cluster. Without --recipient
or --passphrase-file, the backup is encrypted to the recipients in spec.backup, if there are any.`,
		Example: `  yurtadm backup -o shops.backup
  yurtadm backup -o shops.backup --recipient age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p`,
		Args: cobra.NoArgs,
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if passphraseFile != "" {
				if encryption.Passphrase, err = readSecret(passphraseFile); err != nil {
					return err
				}
			}
			return errors.Join(requireFlags(cmd, "output"), encryption.Check(), file.Check())
		},
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			return cluster.Backup(cmd.Context(), c, file, encryption)
		}),
	}
	flags := cmd.Flags()
	flags.VarP(pathFlag{&file.Path}, "output", "o", "the `file` to write")
	flags.BoolVar(&file.Overwrite, "overwrite", false, "replace the file if it exists")
	flags.StringArrayVar(&encryption.Recipients, "recipient", nil, "encrypt the backup to this age public `key`; may be repeated")
	flags.Var(pathFlag{&passphraseFile}, "passphrase-file", "encrypt the backup with the passphrase in this `file`")
	bindSSH(flags, &conn.SSH)
	conn.bind(cmd)
	cmd.MarkFlagsMutuallyExclusive("recipient", "passphrase-file")
	cmd.AddCommand(newBackupListCommand())
	return cmd
}

func newBackupListCommand() *cobra.Command {
	var f outputFormat
	conn := connectionFlags{ClusterSelection: session.ClusterSelection{AllowAPIDown: true}}
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the backups stored on the control planes, even if the Kubernetes API is down",
		Example: "  yurtadm backup list",
		Args:    cobra.NoArgs,
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			backups, err := cluster.ListBackups(cmd.Context(), c)
			if err != nil {
				return err
			}
			return printResult(cmd, f, backups, func(out io.Writer, backups []cluster.StoredBackup) error {
				rows := [][]string{{"NAME", "TAKEN", "KUBERNETES", "SIZE", "ENCRYPTED", "HOSTS"}}
				for _, b := range backups {
					rows = append(rows, []string{b.Name, b.Time.Format(time.RFC3339), b.Kubernetes, ui.Bytes(b.Size), ifElse(b.Encrypted, "yes", "no"), strings.Join(b.Hosts, ",")})
				}
				return ui.Table(out, rows)
			})
		}),
	}
	bindSSH(cmd.Flags(), &conn.SSH)
	conn.bind(cmd)
	f.bind(cmd)
	return cmd
}

func newRestoreCommand() *cobra.Command {
	var (
		o                    cluster.RestoreOptions
		file, passphraseFile string
		controlPlanes        []string
		y                    yesFlag
	)
	cmd := &cobra.Command{
		Use:   "restore FILE|NAME",
		Short: "Restore the control planes from a backup",
		Long: `Restore the control planes from a backup. All changes made after the backup are lost.

The backup is a file, or a name from yurtadm backup list.
It works on the same hosts after etcd has lost its quorum, and on new hosts with --image.
Nodes reconnect automatically if one old address, or the control plane endpoint, is still reachable.`,
		Example: `  yurtadm restore scheduled-20270105T031500Z-3f9c
  yurtadm restore shops.backup --yes
  yurtadm restore shops.backup --image edge-v1.36.tar --control-plane 10.0.0.11,10.0.0.22,10.0.0.23`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			o.Backup, o.Confirm = args[0], y.confirm(cmd)
			if passphraseFile != "" {
				o.Keys.Passphrase = func() (string, error) { return readStoredPassphrase(passphraseFile) }
			}
			if controlPlanes != nil {
				if o.ControlPlanes, err = clusterfile.ParseAddresses(controlPlanes); err != nil {
					return fmt.Errorf("--control-plane: %w", err)
				}
			}
			return runWithHome(cmd, func(home session.Home, out *ui.Progress) (err error) {
				if file != "" {
					if o.Clusterfile, err = readClusterfile(cmd, file, out); err != nil {
						return err
					}
				}
				return cluster.Restore(cmd.Context(), home, o, out)
			})
		},
	}
	flags := cmd.Flags()
	flags.Var(imageFlag{nonEmptyFlag{&o.Image}}, "image", "the cluster `image`, for hosts that do not have it")
	flags.VarP(pathOrStdinFlag{&file}, "file", "f", "read the control planes and their SSH settings from this `Clusterfile`, or - for standard input")
	flags.Var(nonEmptyFlag{&o.Cluster}, "cluster", "the cluster's `name`, if you have several and give a backup's name")
	flags.StringArrayVar(&controlPlanes, "control-plane", nil, "the control planes' `addresses` (default: those in the backup)")
	flags.BoolVar(&o.StrandNodes, "strand-nodes", false, "continue even though no node will be able to reach the new control planes")
	flags.Var(pathListFlag{&o.Keys.IdentityFiles}, "identity", "decrypt the backup with the age key in this `file`")
	flags.Var(pathFlag{&passphraseFile}, "passphrase-file", "decrypt the backup with the passphrase in this `file`")
	bindIgnorePreflight(flags, &o.IgnoredChecks)
	bindSSH(flags, &o.SSH)
	y.bind(cmd)
	cmd.MarkFlagsMutuallyExclusive("cluster", "file")
	return cmd
}
