// Command yurtadm builds edge Kubernetes clusters and keeps them current.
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
	// A second signal ends the program at once.
	context.AfterFunc(ctx, stop)
	err := yurtadm.NewCommand().ExecuteContext(ctx)
	if outcome, ok := errors.AsType[exitCoder](err); ok {
		os.Exit(outcome.YurtadmExitCode())
	} else if err != nil {
		os.Exit(1)
	}
}

// exitCoder is an error with a status of its own. The method's name keeps a child process's status out.
type exitCoder interface {
	error
	YurtadmExitCode() int
}
