package remotehost

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/remote"
)

const (
	// commandVariable holds the script that starts a command. As arguments of systemd-run, the words would be subject
	// to its expansion of variables, which differs between versions.
	commandVariable = "YURTADM_COMMAND"
	evalCommand     = "eval \"`printenv " + commandVariable + "`\""
	scopeTimeout    = 5 * time.Second
)

// command returns a process in a session of its own, with none of yurt-node's environment. It is killed when ctx ends.
func (h Host) command(ctx context.Context, words []string) *exec.Cmd {
	// The shell finds the program in h.Path. It also gives up yurt-node's protection from the OOM killer.
	const script = `{ echo 0 >/proc/self/oom_score_adj; } 2>/dev/null; exec "$@"`
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", script, "sh"}, words...)...)
	cmd.Env = []string{"PATH=" + h.Path, "HOME=/root", "USER=root", "LOGNAME=root", "LANG=C.UTF-8"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// shellCommand returns a process in a systemd scope of its own, so that what it starts outlives the session and
// yurt-node, as over SSH. If systemd creates none, it returns why, and a process in yurt-node's cgroup: a broken
// systemd is a reason to need a shell. The process gets SIGHUP when ctx ends.
func (h Host) shellCommand(ctx context.Context, words []string) (cmd *exec.Cmd, noScope error) {
	scope := []string{"systemd-run", "--scope", "--quiet", "--collect", "--description=yurtadm node shell", "--property=SendSIGHUP=yes", "--"}
	probeCtx, cancel := context.WithTimeout(ctx, scopeTimeout)
	defer cancel()
	if noScope = h.command(probeCtx, append(scope, "true")).Run(); noScope != nil {
		scope = nil
	}
	cmd = h.command(ctx, append(scope, "/bin/sh", "-c", evalCommand))
	cmd.Env = append(cmd.Env, commandVariable+"="+startScript(words))
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGHUP) }
	return cmd, noScope
}

func startScript(words []string) string {
	var script strings.Builder
	script.WriteString("unset " + commandVariable + `; cd 2>/dev/null; export SHELL="$(command -v bash || echo /bin/sh)"; exec`)
	if len(words) == 0 {
		script.WriteString(` "$SHELL" -l`)
	}
	for _, word := range words {
		script.WriteString(" '" + strings.ReplaceAll(word, "'", `'\''`) + "'")
	}
	return script.String()
}

// exitError turns the result of a process that has run into a *remote.ExitError.
func exitError(err error) error {
	failed, hasRun := errors.AsType[*exec.ExitError](err)
	if !hasRun {
		return err
	}
	if status, ok := failed.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return &remote.ExitError{Status: 128 + int(status.Signal())}
	}
	return &remote.ExitError{Status: failed.ExitCode()}
}
