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

// pathOrStdin is path for a file that may also come from standard input.
type pathOrStdin struct{ to *string }

func (p pathOrStdin) Set(text string) error {
	if text == stdinArgument {
		*p.to = text
		return nil
	}
	return path(p).Set(text)
}

func (p pathOrStdin) String() string { return *p.to }

func (pathOrStdin) Type() string { return "file" }

// interruptibleReader lets Ctrl-C end a read that waits for input.
type interruptibleReader struct {
	ctx context.Context
	in  io.Reader
}

func stdin(cmd *cobra.Command) io.Reader { return interruptibleReader{cmd.Context(), cmd.InOrStdin()} }

func (r interruptibleReader) Read(p []byte) (int, error) {
	buffer := make([]byte, len(p)) // an interrupted read goes on, and must not write to p
	text, err := interruptible(r.ctx, func() (string, error) {
		n, err := r.in.Read(buffer)
		return string(buffer[:n]), err
	})
	return copy(p, text), err
}

// loadClusterfile parses the Clusterfile that a pathOrStdin names.
func loadClusterfile(cmd *cobra.Command, file string) (*clusterfile.Cluster, []clusterfile.Warning, error) {
	if file == stdinArgument {
		return clusterfile.LoadStdin(stdin(cmd))
	}
	return clusterfile.Load(file)
}

// readClusterfile is loadClusterfile that prints the warnings.
func readClusterfile(cmd *cobra.Command, file string, out *ui.Progress) (*clusterfile.Cluster, error) {
	spec, warnings, err := loadClusterfile(cmd, file)
	for _, warning := range warnings {
		out.Warn(warning.String())
	}
	return spec, err
}
