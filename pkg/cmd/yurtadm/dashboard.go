package yurtadm

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/dashboard"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
)

func newDashboardCommand() *cobra.Command {
	var (
		conn     connectionFlags
		address  = "127.0.0.1:8001"
		readOnly bool
	)
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Serve a web page that shows the pools, nodes and rollouts",
		Long: `Serve a web page that shows the pools, nodes and rollouts, until interrupted.

The page acts with your credentials, and its actions appear in yurtadm history. Open the address that
is printed: its token logs in one browser, and another address is then printed for the next.`,
		Example: "  yurtadm dashboard\n  yurtadm dashboard --kubeconfig victor.conf --listen 127.0.0.1:9000 --read-only",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			listener, err := dashboard.Listen(address)
			if err != nil {
				return fmt.Errorf("--listen %s: %w", address, err)
			}
			defer listener.Close()
			return conn.withSession(func(cmd *cobra.Command, s *session.Session, _ []string) error {
				// Each action gets an entry of its own in the cluster's history.
				return dashboard.Serve(history.WithoutRecording(cmd.Context()), listener, s, dashboard.Options{ReadOnly: readOnly})
			})(cmd, args)
		},
	}
	cmd.Flags().StringVar(&address, "listen", address, "listen on this loopback `address`; port 0 selects a free one")
	cmd.Flags().BoolVar(&readOnly, "read-only", false, "hide and refuse the actions that change rollouts")
	bindSSH(cmd.Flags(), &conn.SSH)
	conn.bind(cmd)
	return cmd
}
