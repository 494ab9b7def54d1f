package yurtadm

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// stdinArgument is the file name that stands for standard input.
const stdinArgument = "-"

// pathOrStdinFlag is a pathFlag that also accepts standard input.
type pathOrStdinFlag struct{ dest *string }

func (p pathOrStdinFlag) Set(text string) error {
	if text == stdinArgument {
		*p.dest = text
		return nil
	}
	return pathFlag(p).Set(text)
}

func (p pathOrStdinFlag) String() string { return *p.dest }

func (pathOrStdinFlag) Type() string { return "file" }

// interruptibleReader lets Ctrl-C cancel a read that waits for input.
type interruptibleReader struct {
	ctx context.Context
	in  io.Reader
}

func stdin(cmd *cobra.Command) io.Reader { return interruptibleReader{cmd.Context(), cmd.InOrStdin()} }

func (r interruptibleReader) Read(p []byte) (int, error) {
	buffer := make([]byte, len(p)) // an interrupted read continues in the background, and must not write to p
	text, err := readInterruptibly(r.ctx, func() (string, error) {
		n, err := r.in.Read(buffer)
		return string(buffer[:n]), err
	})
	return copy(p, text), err
}

// loadClusterfile parses the Clusterfile from a pathOrStdinFlag.
func loadClusterfile(cmd *cobra.Command, file string) (*clusterfile.Cluster, []clusterfile.Warning, error) {
	if file == stdinArgument {
		return clusterfile.LoadStdin(stdin(cmd))
	}
	return clusterfile.Load(file)
}

// readClusterfile calls loadClusterfile and prints the warnings.
func readClusterfile(cmd *cobra.Command, file string, out *ui.Progress) (*clusterfile.Cluster, error) {
	spec, warnings, err := loadClusterfile(cmd, file)
	for _, warning := range warnings {
		out.Warn(warning.String())
	}
	return spec, err
}
