// Command yurt-maintenance runs on every control plane. It takes backups, renews certificates and defragments etcd.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	yurtmaintenance "github.com/yurtadm/yurtadm/pkg/cmd/yurt-maintenance"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	if yurtmaintenance.NewCommand().ExecuteContext(ctx) != nil {
		os.Exit(1)
	}
}
