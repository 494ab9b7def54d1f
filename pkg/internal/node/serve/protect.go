package serve

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/migrate"
	"github.com/yurtadm/yurtadm/pkg/internal/node/portguard"
)

// Protect reserves this machine's loopback ports and updates its files, and keeps both so until ctx ends.
// It comes before Run, as yurthub, the kubelet and containerd wait for yurt-node at boot. No failure may
// keep the node from its cluster, since nobody may be there to repair it. The result says, at any
// time, what is wrong with the ports.
func Protect(ctx context.Context, log *slog.Logger) func() portguard.Problem {
	guard, host, migrated, last := portguard.New(), migrate.Local(), false, ""
	var problem atomic.Pointer[portguard.Problem]
	problem.Store(&portguard.Problem{})
	repair := func() {
		if now := guard.Ensure(); *problem.Swap(&now) != now && now.Reason != "" {
			log.Error("the filter on the loopback ports is not complete", "reason", now.Reason, "cause", now.Cause)
		}
		var err error
		if !migrated {
			err = host.Run(ctx)
			migrated = err == nil
		}
		switch err = errors.Join(err, host.UpdateAdminKubeconfigs()); {
		case err == nil:
			last = ""
		case err.Error() != last:
			last = err.Error()
			log.Error("cannot protect the host", "cause", err)
		}
	}
	repair()
	go func() {
		for ticks := time.Tick(time.Second); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				repair()
			}
		}
	}()
	return func() portguard.Problem { return *problem.Load() }
}
