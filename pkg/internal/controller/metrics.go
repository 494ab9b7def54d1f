package controller

import (
	"context"
	"fmt"
	"net"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// serveMetrics listens only on the leader, so that two replicas can share one host's network. If the
// port is in use, rollouts continue.
func serveMetrics(mgr manager.Manager, address string) error {
	if address == Disabled {
		return nil
	}
	if _, _, err := net.SplitHostPort(address); err != nil {
		return fmt.Errorf("invalid metrics address, expected HOST:PORT or %s: %w", Disabled, err)
	}
	server, err := metricsserver.NewServer(metricsserver.Options{BindAddress: address}, mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := server.Start(ctx); err != nil {
				mgr.GetLogger().Error(err, "Cannot serve metrics", "address", address)
			}
		}, 30*time.Second)
		return nil
	}))
}
