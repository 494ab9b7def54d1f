package yurtadm

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

func newImageRemoveCommand(sources *source.Options) *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME...",
		Short:   "Remove images from the local store",
		Example: "  yurtadm image rm site:v1",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := sources.Store.Remove(cmd.Context(), args...); err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Removed %s\n", strings.Join(args, ", "))
			return nil
		},
	}
}
