package serve

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/migrate"
	"github.com/yurtadm/yurtadm/pkg/internal/node/portguard"
)

// Protect reserves this machine's loopback ports and updates its files, and keeps both so until ctx ends.
// It comes before Run, as yurthub, the kubelet and containerd wait for yurt-node at boot.
func Protect(ctx context.Context, log *slog.Logger) error {
	var guard portguard.Guard
	if err := guard.Ensure(); err != nil {
		return fmt.Errorf("reserve the loopback ports for root: %w", err)
	}
	host, migrated, last := migrate.Local(), false, ""
	// A full disk must not keep the node from its cluster, so a failure is only tried again.
	repair := func() {
		var err error
		if !migrated {
			err = host.Run(ctx)
			migrated = err == nil
		}
		switch err = errors.Join(err, guard.Ensure(), host.UpdateAdminKubeconfigs()); {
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
	return nil
}
