package yurtnode

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/node/releases"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// newStage returns the command that stages a release: it downloads the release, which "yurt-node switch" then
// activates.
func newStage() *cobra.Command {
	var (
		attempt      string
		downloadOnly bool
	)
	cmd := &cobra.Command{
		Use:   "stage --attempt ID",
		Short: "Download a release of this host's programs, and wait until the host runs it or rejects it",
		Long:  "Download a release of this host's programs, and wait until the host runs it or rejects it.\nThe release is read from $" + release.EnvVar + ", or else from standard input.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if attempt == "" && !downloadOnly {
				return errors.New("--attempt requires an ID")
			}
			data := []byte(os.Getenv(release.EnvVar))
			if len(data) == 0 {
				if data, err = io.ReadAll(cmd.InOrStdin()); err != nil {
					return err
				}
			}
			multiArch, err := release.Parse[release.MultiArch](data)
			if err != nil {
				return err
			}
			r := multiArch.ForArch(runtime.GOARCH)
			if len(r.Files) == 0 {
				return fmt.Errorf("the release has no programs for %s: use a cluster image that was built for this architecture", runtime.GOARCH)
			}
			mirror := localMirror()
			mirror.RetryTimeout, mirror.Log = math.MaxInt64, logger(cmd)
			if downloadOnly {
				return releases.New("/", mirror.Log).Download(cmd.Context(), mirror, r)
			}
			if err := releases.New("/", mirror.Log).Stage(cmd.Context(), mirror, r, attempt); err != nil {
				return err
			}
			if err := reportSafetyFixes(cmd.Context(), r); err != nil {
				mirror.Log.Warn("cannot report the release's fixes", "cause", err)
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&attempt, "attempt", "", "the ID of this attempt; a rejected release is retried only with a new ID")
	cmd.Flags().BoolVar(&downloadOnly, "download-only", false, "do not request a switch to the release")
	cmd.MarkFlagsMutuallyExclusive("attempt", "download-only")
	return cmd
}
