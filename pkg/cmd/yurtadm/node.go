package yurtadm

import (
	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/remove"
)

func newNodeCommand() *cobra.Command {
	return group("node", "Manage single nodes", newNodeRemoveCommand())
}

func newNodeRemoveCommand() *cobra.Command {
	var (
		t     target
		force bool
	)
	cmd := &cobra.Command{
		Use:   "remove NODE...",
		Short: "Take nodes out of the cluster and end their credentials",
		Long: `Take nodes out of the cluster and end their credentials.

It needs no contact with them, so it suits a node that is dead, lost or stolen. Their pods are
deleted at once. The host itself is not touched: yurtadm reset cleans it.`,
		Example: "  yurtadm node remove till-7",
		Args:    cobra.MinimumNArgs(1),
		RunE: t.run(func(cmd *cobra.Command, c *session.Session, names []string) error {
			return remove.Nodes(cmd.Context(), c, names, force)
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "end the credentials of a name that the cluster no longer knows")
	t.bind(cmd)
	return cmd
}
