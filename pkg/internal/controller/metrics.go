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

// serveMetrics has the leader alone listen, so that two replicas fit on one host's network.
// A port that is taken is no reason to stop rolling out daemons.
func serveMetrics(mgr manager.Manager, address string) error {
	if address == Off {
		return nil
	}
	if _, _, err := net.SplitHostPort(address); err != nil {
		return fmt.Errorf("the metrics address is neither HOST:PORT nor %s: %w", Off, err)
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
