//go:build linux && (amd64 || arm64)

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPauseHasOneThreadIgnoresChildrenAndExitsCleanly(t *testing.T) {
	program := filepath.Join(t.TempDir(), "pause")
	out, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags", "-E main.pause", "-o", program, ".").CombinedOutput()
	require.NoError(t, err, "%s", out)

	for _, stop := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		cmd := exec.CommandContext(t.Context(), program)
		require.NoError(t, cmd.Start())
		awaitState := func(state string) (status string) {
			require.Eventually(t, func() bool {
				text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
				status = string(text)
				return strings.Contains(status, "State:\t"+state)
			}, time.Minute, time.Millisecond)
			return status
		}
		awaitState("S")
		require.NoError(t, cmd.Process.Signal(syscall.SIGSTOP))
		awaitState("T")
		require.NoError(t, cmd.Process.Signal(syscall.SIGCONT))
		status := awaitState("S")
		require.Contains(t, status, "Threads:\t1\n")
		require.Regexp(t, `SigIgn:\t\w{11}[13579bdf]\w{4}\n`, status, "SIGCHLD is not ignored")

		require.NoError(t, cmd.Process.Signal(stop))
		require.NoError(t, cmd.Wait())
	}
}
