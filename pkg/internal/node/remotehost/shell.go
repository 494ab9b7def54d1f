package remotehost

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os/exec"
	"sync"

	"github.com/yurtadm/yurtadm/pkg/internal/remote"
)

func (h Host) runShell(ctx context.Context, shell remote.Shell, input io.Reader, out *remote.Sender) error {
	cmd, noScope := h.shellCommand(ctx, shell.Command)
	if noScope != nil {
		fmt.Fprintf(out.Stderr(), "Warning: systemd-run --scope failed (%v), so processes that you start end when yurt-node restarts\r\n", noScope)
	}
	if shell.Terminal == nil {
		return runWithPipes(ctx, cmd, input, out)
	}
	cmd.Env = append(cmd.Env, "TERM="+cmp.Or(shell.Terminal.Type, "xterm"))
	return runWithTerminal(ctx, cmd, shell.Terminal.Size, input, out)
}

// runWithPipes returns, as sshd does, when the process has exited and nothing has its output open any more.
func runWithPipes(ctx context.Context, cmd *exec.Cmd, input io.Reader, out *remote.Sender) error {
	stdin, stdinErr := cmd.StdinPipe()
	stdout, stdoutErr := cmd.StdoutPipe()
	stderr, stderrErr := cmd.StderrPipe()
	if err := cmp.Or(stdinErr, stdoutErr, stderrErr); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _, _, _ = stdin.Close(), stdout.Close(), stderr.Close() })()
	go remote.ReceiveInput(input, stdin, func(remote.WindowSize) {})
	var copying sync.WaitGroup
	copying.Go(func() { _, _ = io.Copy(out.Stdout(), stdout) })
	copying.Go(func() { _, _ = io.Copy(out.Stderr(), stderr) })
	copying.Wait()
	return exitError(cmd.Wait())
}
