package yurtadm

import (
	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/remove"
)

func newNodeCommand() *cobra.Command {
	return newGroupCommand("node", "Manage individual nodes", newNodeLogsCommand(), newNodeShellCommand(), newNodeRebootCommand(), newNodeRemoveCommand())
}

func newNodeRemoveCommand() *cobra.Command {
	var (
		conn  connectionFlags
		force bool
	)
	cmd := &cobra.Command{
		Use:   "remove NODE...",
		Short: "Remove nodes from the cluster and revoke their credentials",
		Long: `Remove nodes from the cluster and revoke their credentials.

It does not connect to the nodes, so it works for a node that is broken, lost or stolen. Their pods are
deleted immediately. The host itself is not changed: use yurtadm reset to clean it up.`,
		Example: "  yurtadm node remove edge-7",
		Args:    cobra.MinimumNArgs(1),
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, names []string) error {
			return remove.Nodes(cmd.Context(), c, names, force)
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "revoke the credentials even if the node is no longer in the cluster")
	conn.bind(cmd)
	return cmd
}
