package host

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// Local returns this machine as a Host. It acts as the user of this process, who should be root.
func Local() Host { return localHost{} }

type localHost struct{}

func (localHost) Run(ctx context.Context, cmd Command) error {
	line, err := commandLine(cmd.Args)
	if err != nil {
		return err
	}
	var stderr tailBuffer
	// As over SSH, sh reads line from its input. It prints a marker before the output, which the filter removes.
	process := exec.CommandContext(ctx, "/bin/sh", "-c", readAndRun)
	// A command sees as little of the caller's environment as it would over SSH.
	process.Env = []string{"HOME=" + cmp.Or(os.Getenv("HOME"), "/root")}
	process.Stdout = &shellStartupOutputFilter{to: cmp.Or(cmd.Stdout, io.Discard)}
	process.Stderr = &stderr
	process.Cancel = func() error { return process.Process.Signal(syscall.SIGTERM) }
	process.WaitDelay = 5 * time.Second
	// With process.Stdin set, Wait would block on input that a finished command does not read.
	stdin, err := process.StdinPipe()
	if err != nil {
		return err
	}
	if err := process.Start(); err != nil {
		return err
	}
	inputErr := copyInput(stdin, strings.NewReader(line), cmd.Stdin)
	err = process.Wait()
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status := exit.ExitCode()
		if wait, ok := exit.Sys().(syscall.WaitStatus); ok && wait.Signaled() {
			status = 128 + int(wait.Signal())
		}
		err = &ExitError{Program: cmd.Args[0], Status: status, Stderr: stderr.String()}
	}
	return cmp.Or(inputErr(), err)
}

func (h localHost) Write(ctx context.Context, files ...File) error { return write(ctx, h, files) }

func (localHost) Dial(ctx context.Context, address string) (net.Conn, error) {
	return (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
}

func (localHost) Close() error { return nil }
