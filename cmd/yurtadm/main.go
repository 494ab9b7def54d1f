// Command yurtadm builds edge Kubernetes clusters and keeps them current.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/yurtadm/yurtadm/pkg/cmd/yurtadm"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the program at once.
	context.AfterFunc(ctx, stop)
	if yurtadm.NewCommand().ExecuteContext(ctx) != nil {
		os.Exit(1)
	}
}
