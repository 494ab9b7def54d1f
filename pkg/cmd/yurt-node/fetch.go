package yurtnode

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/fetch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func localMirror() fetch.Mirror {
	return fetch.Mirror{URL: fmt.Sprintf("http://127.0.0.1:%d", nodeconfig.MirrorPort), ReleaseRootDir: release.Dir, AskPeers: true}
}

func newFetch() *cobra.Command {
	mirror, check := localMirror(), false
	cmd := &cobra.Command{
		Use:   "fetch < FILES.json",
		Short: "Download a cluster image's files to this host, and print the paths that changed",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			files, err := fetch.ReadList(cmd.InOrStdin())
			if err != nil {
				return err
			}
			if check {
				return fetch.CheckInstalled(files)
			}
			mirror.Log = logger(cmd)
			changed, err := mirror.Install(cmd.Context(), files)
			for _, path := range changed {
				fmt.Fprintln(cmd.OutOrStdout(), path)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&check, "check", false, "change nothing, and fail if a file differs")
	cmd.Flags().DurationVar(&mirror.RetryTimeout, "wait", 30*time.Second, "how long to retry while the image store is unreachable")
	cmd.Flags().StringVar(&mirror.ReleaseRootDir, "dir", mirror.ReleaseRootDir, "the directory for this host's releases and partial downloads")
	return cmd
}
