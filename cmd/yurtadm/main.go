// Command yurtadm creates and upgrades edge Kubernetes clusters.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/yurtadm/yurtadm/pkg/cmd/yurtadm"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal terminates the program immediately.
	context.AfterFunc(ctx, stop)
	err := yurtadm.NewCommand().ExecuteContext(ctx)
	if exitErr, ok := errors.AsType[exitCoder](err); ok {
		os.Exit(exitErr.YurtadmExitCode())
	} else if err != nil {
		os.Exit(1)
	}
}

// exitCoder is an error with its own exit status. The method is not called ExitCode, so that the exit status
// of a child process does not match.
type exitCoder interface {
	error
	YurtadmExitCode() int
}
