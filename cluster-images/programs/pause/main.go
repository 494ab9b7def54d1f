//go:build linux

// Pause holds the namespaces of a pod open until it is told to stop.
package main

import (
	"context"
	"os/signal"
	"syscall"
)

func main() {
	// As process 1 of a pod it inherits orphans. Ignoring their signal makes the kernel reap them.
	signal.Ignore(syscall.SIGCHLD)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	<-ctx.Done()
}
