package yurtadm

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func newCertsCommand() *cobra.Command {
	return newGroupCommand("certs", "Manage the control planes' certificates", newCertsCheckCommand(), newCertsRenewCommand())
}

func newCertsCheckCommand() *cobra.Command {
	var f outputFormat
	conn := connectionFlags{ClusterSelection: session.ClusterSelection{AllowAPIDown: true}}
	cmd := &cobra.Command{
		Use:     "check",
		Short:   "Show when each certificate expires",
		Example: "  yurtadm certs check",
		Args:    cobra.NoArgs,
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			certs, err := status.Certificates(cmd.Context(), c)
			if err != nil {
				return err
			}
			return printResult(cmd, f, certs, func(out io.Writer, certs []status.Certificate) error {
				rows := [][]string{{"HOST", "CERTIFICATE", "EXPIRES", "LEFT"}}
				for _, cert := range certs {
					left := time.Until(cert.Expires.Time)
					rows = append(rows, []string{cert.Host, cert.File, cert.Expires.UTC().Format(time.DateOnly), ifElse(left > 0, fmt.Sprintf("%dd", int(left.Hours()/24)), "expired")})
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

func newCertsRenewCommand() *cobra.Command {
	conn := connectionFlags{ClusterSelection: session.ClusterSelection{AllowAPIDown: true}}
	cmd := &cobra.Command{
		Use:     "renew",
		Short:   "Renew the certificates, one control plane at a time, even if they have expired",
		Example: "  yurtadm certs renew",
		Args:    cobra.NoArgs,
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, _ []string) error {
			return cluster.RenewCertificates(cmd.Context(), c)
		}),
	}
	bindSSH(cmd.Flags(), &conn.SSH)
	conn.bind(cmd)
	return cmd
}
