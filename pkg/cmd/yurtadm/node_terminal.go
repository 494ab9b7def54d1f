package yurtadm

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/yurtadm/yurtadm/pkg/internal/remote"
)

// resizePollInterval replaces SIGWINCH, which Windows does not have.
const resizePollInterval = 200 * time.Millisecond

// localTerminal has the file descriptors of the user's terminal.
type localTerminal struct{ in, out int }

func findTerminal(cmd *cobra.Command) (_ localTerminal, isTerminal bool) {
	in, inIsFile := cmd.InOrStdin().(*os.File)
	out, outIsFile := cmd.OutOrStdout().(*os.File)
	if !inIsFile || !outIsFile {
		return localTerminal{}, false
	}
	t := localTerminal{int(in.Fd()), int(out.Fd())}
	return t, term.IsTerminal(t.in) && term.IsTerminal(t.out)
}

func (t localTerminal) size() remote.WindowSize {
	columns, rows, _ := term.GetSize(t.out) // Zero means unknown to the node too.
	return remote.WindowSize{Columns: uint16(columns), Rows: uint16(rows)}
}

// attach puts the terminal in raw mode, and makes a session follow its size.
func (t localTerminal) attach(shell *remote.Shell, streams *remote.Streams) (restore func(), err error) {
	before, err := term.MakeRaw(t.in)
	if err != nil {
		return nil, fmt.Errorf("put the terminal in raw mode: %w", err)
	}
	size, resizes, detached := t.size(), make(chan remote.WindowSize), make(chan struct{})
	shell.Terminal, streams.Resizes = &remote.Terminal{Type: os.Getenv("TERM"), Size: size}, resizes
	go func() {
		for ticks := time.Tick(resizePollInterval); ; {
			var changed chan<- remote.WindowSize
			now := t.size()
			if now != size {
				changed = resizes
			}
			select {
			case changed <- now:
				size = now
			case <-ticks:
			case <-detached:
				return
			}
		}
	}()
	return func() { close(detached); _ = term.Restore(t.in, before) }, nil
}
