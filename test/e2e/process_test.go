//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// process is a yurtadm command that runs in the background.
type process struct {
	*exec.Cmd
	outputFile string
	exited     chan struct{}
}

// start starts yurtadm in the background. When t ends, the process is killed and its output is logged.
func (s *testSetup) start(t *testing.T, args ...string) *process {
	return s.startWithInput(t, nil, args...)
}

// startOnTerminal is like start, with a pseudo-terminal as input so that yurtadm prompts for
// confirmation. Write the answer to the returned file.
func (s *testSetup) startOnTerminal(t *testing.T, args ...string) (*process, *os.File) {
	terminalInput, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { terminalInput.Close() })
	require.NoError(t, unix.IoctlSetPointerInt(int(terminalInput.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(terminalInput.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer terminal.Close()
	return s.startWithInput(t, terminal, args...), terminalInput
}

func (s *testSetup) startWithInput(t *testing.T, input *os.File, args ...string) *process {
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	defer output.Close()
	p := &process{s.command(t.Context(), repoPath(t, "bin", "yurtadm"), args...), output.Name(), make(chan struct{})}
	if p.Stdout, p.Stderr = output, output; input != nil {
		p.Stdin = input
	}
	require.NoError(t, p.Start())
	go func() {
		defer close(p.exited)
		_ = p.Wait() // awaitExit returns the exit status.
	}()
	t.Cleanup(func() {
		<-p.exited
		t.Logf("$ yurtadm %s &\n%s", strings.Join(args, " "), p.output(t))
	})
	return p
}

func (p *process) output(t *testing.T) string {
	text, err := os.ReadFile(p.outputFile)
	require.NoError(t, err)
	return string(text)
}

func (p *process) exitsWithin(limit time.Duration) bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(limit):
		return false
	}
}

// await waits until check returns nil, and fails immediately if yurtadm exits first.
func (p *process) await(t *testing.T, check func() error) {
	t.Helper()
	eventually(t, 3*time.Minute, func() error {
		err := check()
		require.False(t, err != nil && p.exitsWithin(time.Millisecond), "yurtadm exited too early: %v", err)
		return err
	})
}

func (p *process) awaitOutput(t *testing.T, text string) {
	t.Helper()
	p.await(t, func() error {
		if !strings.Contains(p.output(t), text) {
			return fmt.Errorf("yurtadm has not printed %q", text)
		}
		return nil
	})
}

// awaitExit waits for yurtadm to exit, and returns its exit status and combined output.
func (p *process) awaitExit(t *testing.T, limit time.Duration) (int, string) {
	t.Helper()
	require.True(t, p.exitsWithin(limit), "yurtadm is still running after %s", limit)
	return p.ProcessState.ExitCode(), p.output(t)
}

// exitStatus runs yurtadm, and returns its exit status and combined output.
func (s *testSetup) exitStatus(t *testing.T, args ...string) (int, string) {
	t.Helper()
	return s.start(t, args...).awaitExit(t, 8*time.Minute)
}
