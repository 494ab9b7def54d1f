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

// Harden reserves this host's unauthenticated loopback ports for root, with a port filter, and updates the
// configuration files that an earlier yurtadm wrote. It repeats both until ctx ends. Call Harden before Run,
// because yurthub, the kubelet and containerd wait for yurt-node at boot. A failure must not disconnect the node
// from its cluster, since nobody may be on site to repair it. The returned function reports the current problem
// with the port filter.
func Harden(ctx context.Context, log *slog.Logger) func() portguard.Problem {
	guard, host, migrated, last := portguard.New(), migrate.Local(), false, ""
	var problem atomic.Pointer[portguard.Problem]
	problem.Store(&portguard.Problem{})
	repair := func() {
		if now := guard.Ensure(); *problem.Swap(&now) != now && now.Reason != "" {
			log.Error("the loopback port filter is incomplete", "reason", now.Reason, "cause", now.Cause)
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
			log.Error("cannot migrate the host's configuration files", "cause", err)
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
