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

// process is a run of yurtadm that goes on beside the test.
type process struct {
	*exec.Cmd
	outputFile string
	ended      chan struct{}
}

// start starts yurtadm. The end of t kills it, and logs what it printed.
func (s *site) start(t *testing.T, args ...string) *process { return s.startWithInput(t, nil, args...) }

// startOnTerminal is start for a command that is to ask before it acts. It also returns the keyboard.
func (s *site) startOnTerminal(t *testing.T, args ...string) (*process, *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { keyboard.Close() })
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer terminal.Close()
	return s.startWithInput(t, terminal, args...), keyboard
}

func (s *site) startWithInput(t *testing.T, input *os.File, args ...string) *process {
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	defer output.Close()
	p := &process{s.command(t.Context(), checkout(t, "bin", "yurtadm"), args...), output.Name(), make(chan struct{})}
	if p.Stdout, p.Stderr = output, output; input != nil {
		p.Stdin = input
	}
	require.NoError(t, p.Start())
	go func() {
		defer close(p.ended)
		_ = p.Wait() // finish returns the exit status.
	}()
	t.Cleanup(func() {
		<-p.ended
		t.Logf("$ yurtadm %s &\n%s", strings.Join(args, " "), p.output(t))
	})
	return p
}

func (p *process) output(t *testing.T) string {
	text, err := os.ReadFile(p.outputFile)
	require.NoError(t, err)
	return string(text)
}

func (p *process) endsWithin(limit time.Duration) bool {
	select {
	case <-p.ended:
		return true
	case <-time.After(limit):
		return false
	}
}

// await waits until check returns nil, and fails at once if yurtadm ends first.
func (p *process) await(t *testing.T, check func() error) {
	t.Helper()
	eventually(t, 3*time.Minute, func() error {
		err := check()
		require.False(t, err != nil && p.endsWithin(time.Millisecond), "yurtadm ended too early: %v", err)
		return err
	})
}

func (p *process) awaitOutput(t *testing.T, text string) {
	t.Helper()
	p.await(t, func() error {
		if !strings.Contains(p.output(t), text) {
			return fmt.Errorf("it has not printed %q", text)
		}
		return nil
	})
}

// finish waits for the end, and returns the exit status and all that yurtadm printed.
func (p *process) finish(t *testing.T, limit time.Duration) (int, string) {
	t.Helper()
	require.True(t, p.endsWithin(limit), "yurtadm still runs after %s", limit)
	return p.ProcessState.ExitCode(), p.output(t)
}

// exitStatus runs yurtadm, and returns its exit status and all that it printed.
func (s *site) exitStatus(t *testing.T, args ...string) (int, string) {
	t.Helper()
	return s.start(t, args...).finish(t, 8*time.Minute)
}
