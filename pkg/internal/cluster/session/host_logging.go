package session

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// loggingHost logs each command and file write. It omits input and file content, which may contain secrets.
type loggingHost struct {
	host.Host
	Address string
	Out     *ui.Progress
}

func (h loggingHost) Run(ctx context.Context, cmd host.Command) error {
	end := h.Out.StartDebugLog(h.Address, cmd.String())
	err := h.Host.Run(ctx, cmd)
	end(err)
	return err
}

func (h loggingHost) Write(ctx context.Context, files ...host.File) error {
	if len(files) == 0 {
		return nil
	}
	var names []string
	counted := slices.Clone(files)
	for i, file := range files {
		names = append(names, fmt.Sprintf("%s (%s)", file.Path, ui.Bytes(file.Size)))
		counted[i].OnSkip = ui.TaskFromContext(ctx).AddSkipped
		counted[i].Open = func() (io.ReadCloser, error) {
			content, err := file.Open()
			if err != nil {
				return nil, err
			}
			return ui.TaskFromContext(ctx).CountReads(content), nil
		}
	}
	end := h.Out.StartDebugLog(h.Address, "write "+strings.Join(names, ", "))
	err := h.Host.Write(ctx, counted...)
	end(err)
	return err
}

// prompter pauses the progress display during a prompt, which any new connection can trigger.
type prompter struct {
	host.Prompter
	out *ui.Progress
}

func (s *Session) prompter() host.Prompter {
	if terminal := host.NewTerminalPrompter(os.Stdin, os.Stderr); terminal != nil {
		return prompter{terminal, s.Out}
	}
	return nil
}

func (p prompter) Secret(ctx context.Context, question string) (string, error) {
	defer p.out.Pause()()
	return p.Prompter.Secret(ctx, question)
}

func (p prompter) Confirm(ctx context.Context, question string) (bool, error) {
	defer p.out.Pause()()
	return p.Prompter.Confirm(ctx, question)
}
