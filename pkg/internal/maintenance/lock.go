package maintenance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// LockTimeout is how long a task, such as a backup, can make others wait for the host lock.
const LockTimeout = 10 * time.Minute

// IsHeldByMaintenance reports whether yurt-maintenance is the holder of a host lock. Others then wait instead of failing, because a
// user cannot predict when its tasks run.
func IsHeldByMaintenance(locked *host.LockedError) bool {
	return strings.HasPrefix(locked.Holder, Name+" ")
}

// tryHostLock takes the host lock, which is this control plane's part of the cluster lock. The context ends if it is lost.
func tryHostLock(ctx context.Context, file string, task Task, node string) (_ context.Context, unlock func(), err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	release, err := host.AcquireLock(ctx, host.Local(), file, fmt.Sprintf("%s (%s) on %s", Name, task, node), cancel)
	if err != nil {
		cancel(nil)
		return nil, nil, err
	}
	return ctx, func() { release(); cancel(nil) }, nil
}

// AwaitHostLock takes the host lock for a request of the management API. It waits only for yurt-maintenance's own tasks.
func AwaitHostLock(ctx context.Context, file string, task Task, node string) (_ context.Context, unlock func(), err error) {
	for start := time.Now(); ; {
		locked, unlock, err := tryHostLock(ctx, file, task, node)
		if holder, isLocked := errors.AsType[*host.LockedError](err); !isLocked || !IsHeldByMaintenance(holder) || time.Since(start) > LockTimeout {
			return locked, unlock, err
		}
		select {
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		case <-time.After(time.Second):
		}
	}
}
