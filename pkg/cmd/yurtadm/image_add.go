package yurtadm

import (
	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster"
)

func newImageAddCommand() *cobra.Command {
	var t target
	cmd := &cobra.Command{
		Use:     "add ARCHIVE",
		Short:   "Put your own container images in the cluster's image store",
		Long:    "Put the container images of an OCI or Docker archive in the cluster's image store.\nPods then pull them by their usual names, with no internet.",
		Example: "  docker save example.com/shop:3.1 -o shop.tar\n  yurtadm image add shop.tar",
		Args:    cobra.ExactArgs(1),
		RunE: t.run(func(cmd *cobra.Command, c *cluster.Cluster, args []string) error {
			return c.AddImages(cmd.Context(), args[0])
		}),
	}
	bindSSH(cmd.Flags(), &t.SSH)
	t.bind(cmd)
	return cmd
}
