package yurtadm

import (
	"fmt"
	"io"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/version"
)

type buildInfo struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func currentBuild() buildInfo {
	return buildInfo{version.String(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
}

func (b buildInfo) String() string {
	return fmt.Sprintf("yurtadm %s (%s, %s)", b.Version, b.Go, b.Platform)
}

func newVersionCommand() *cobra.Command {
	var f outputFormat
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print yurtadm's version",
		Example: "  yurtadm version -o json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return printResult(cmd, f, currentBuild(), func(out io.Writer, b buildInfo) error {
				_, err := fmt.Fprintln(out, b)
				return err
			})
		},
	}
	f.bind(cmd)
	return cmd
}
