package maintenance

import (
	"context"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	rebootTask Task = "reboot"
	// rebootLockTimeout is short, because the pod of a PoolRun tries several times, and then reports the cause.
	rebootLockTimeout = time.Minute
)

// rebooter has what a control plane's reboot depends on.
type rebooter struct {
	node, lockFile string
	// reserve takes the maintenance lock in etcd, and checks the quorum.
	reserve func(context.Context) (release func(), err error)
	reboot  func(context.Context) error
}

// Reboot reboots this control plane once no command is changing the cluster, and etcd keeps its quorum without it. It
// returns when the shutdown ends ctx.
func Reboot(ctx context.Context, node string) error {
	const force = false
	r := rebooter{
		node: node, lockFile: nodeconfig.LockFile,
		reserve: func(ctx context.Context) (func(), error) { return etcd.ReserveReboot(ctx, host.Local(), node, force) },
		reboot: func(ctx context.Context) error {
			_, err := host.Output(ctx, host.Local(), host.Cmd("systemctl", "--no-block", "reboot"))
			return err
		},
	}
	var unlock func()
	err := await.Until(ctx, "the locks for a reboot", rebootLockTimeout, func(context.Context) (err error) {
		unlock, err = r.start(ctx) // The locks outlive the attempt.
		return err
	})
	if err != nil {
		return err
	}
	defer unlock()
	<-ctx.Done()
	return nil
}

// start begins the reboot, and returns the function that unlocks the host's lock file. The maintenance lock in etcd is
// left to expire, because the member looks healthy until late in the shutdown.
func (r rebooter) start(ctx context.Context) (unlock func(), err error) {
	lockCtx, unlock, err := tryHostLock(ctx, r.lockFile, rebootTask, r.node)
	if err != nil {
		return nil, err
	}
	release, err := r.reserve(lockCtx)
	if err != nil {
		unlock()
		return nil, err
	}
	if err := r.reboot(lockCtx); err != nil {
		if lockCtx.Err() == nil { // Otherwise the shutdown may be what has interrupted it.
			release()
		}
		unlock()
		return nil, err
	}
	return unlock, nil
}
