package yurtadm

import (
	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/delegate"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

func newImageAddCommand(sources *source.Options) *cobra.Command {
	var (
		conn   connectionFlags
		arches []string
	)
	cmd := &cobra.Command{
		Use:     "add ARCHIVE|REFERENCE",
		Short:   "Add your own container images to the cluster's image store",
		Long:    "Add the container images of an OCI or Docker archive, or one from a registry, to the cluster's image store.\nPods then pull them by their usual names, without internet access.",
		Example: "  docker save example.com/shop:3.1 -o shop.tar\n  yurtadm image add shop.tar",
		Args:    cobra.ExactArgs(1),
		RunE: conn.withSession(func(cmd *cobra.Command, c *session.Session, args []string) error {
			return delegate.AddImages(cmd.Context(), c, args[0], *sources, arches)
		}),
	}
	cmd.Flags().StringSliceVar(&arches, "arch", nil, "add only these `architectures` (default: for an archive, all; for a registry, those of the nodes)")
	bindSSH(cmd.Flags(), &conn.SSH)
	conn.bind(cmd)
	return cmd
}
