// Command yurt-node runs on every host of a cluster.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	yurtnode "github.com/yurtadm/yurtadm/pkg/cmd/yurt-node"
)

func main() {
	if yurtnode.IsCNIPlugin(os.Args[0]) {
		yurtnode.RunCNIPlugin()
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal terminates the program immediately.
	context.AfterFunc(ctx, stop)
	if yurtnode.NewCommand().ExecuteContext(ctx) != nil {
		os.Exit(1)
	}
}
