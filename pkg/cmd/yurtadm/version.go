package yurtadm

import (
	"fmt"
	"io"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/version"
)

type build struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func newVersionCommand() *cobra.Command {
	var f format
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print yurtadm's version",
		Example: "  yurtadm version -o json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			this := build{version.String(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return show(cmd, f, this, func(out io.Writer, b build) error {
				_, err := fmt.Fprintf(out, "yurtadm %s (%s, %s)\n", b.Version, b.Go, b.Platform)
				return err
			})
		},
	}
	f.bind(cmd)
	return cmd
}
