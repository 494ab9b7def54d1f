package yurtadm

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/imagestore"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

func newImageRemoveCommand(sources *source.Options) *cobra.Command {
	var (
		store imageStoreFlag
		force bool
	)
	cmd := &cobra.Command{
		Use:     "rm IMAGE...",
		Short:   "Remove images from the local store, or added images from a cluster's image store",
		Example: "  yurtadm image rm site:v1\n  yurtadm image rm --store example.com/shop:3.1",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := sources.LocalStore.Remove(cmd.Context(), args...); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Removed %s\n", strings.Join(args, ", "))
			return nil
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "with --store, remove an image even if a workload uses it")
	store.bind(cmd, func(cmd *cobra.Command, c *session.Session, names []string) error {
		return imagestore.Remove(cmd.Context(), c, names, force)
	})
	return cmd
}
