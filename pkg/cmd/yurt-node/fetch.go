package yurtnode

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/fetch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func newFetch() *cobra.Command {
	mirror := fetch.Mirror{URL: fmt.Sprintf("http://127.0.0.1:%d", nodeconfig.MirrorPort)}
	cmd := &cobra.Command{
		Use:   "fetch < FILES.json",
		Short: "Put a cluster image's files on this host, and print the paths that changed",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			files, err := fetch.ReadList(cmd.InOrStdin())
			if err != nil {
				return err
			}
			changed, err := mirror.Install(cmd.Context(), files)
			for _, path := range changed {
				fmt.Fprintln(cmd.OutOrStdout(), path)
			}
			return err
		},
	}
	cmd.Flags().DurationVar(&mirror.Wait, "wait", 30*time.Second, "how long to wait for an image store to come up")
	return cmd
}
