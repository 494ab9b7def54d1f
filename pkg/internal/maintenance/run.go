package maintenance

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/staticpod"
)

const (
	// tick is how often a task that is due asks for the locks.
	tick = 5 * time.Second
	// startDelay lets a yurtadm whose connection a reboot has cut take its lock again first.
	startDelay = 20 * time.Second
	// A task that fails is tried again after firstRetry, and then ever less often.
	firstRetry, lastRetry = 15 * time.Second, 15 * time.Minute
	taskLimit             = 30 * time.Minute
)

// errBusy says that yurtadm, or another control plane, is at work.
var errBusy = errors.New("the cluster is locked")

// agent does the tasks on one control plane.
type agent struct {
	Settings
	host host.Host
	log  *slog.Logger
}

func (a agent) pods() staticpod.ControlPlane {
	return staticpod.ControlPlane{Conn: a.host, Name: a.Node, IP: a.Address}
}

// job is a task and its timing, which goes by the monotonic clock.
type job struct {
	task Task
	// run does the task if it is due, and is called once in every interval.
	run      func(context.Context) error
	interval time.Duration

	next  time.Time
	retry time.Duration
}

// finish sets the time of the next run.
func (j *job) finish(now time.Time, err error) {
	switch {
	case errors.Is(err, errBusy):
		j.next = now
	case err != nil:
		j.retry = min(max(2*j.retry, firstRetry), lastRetry)
		j.next = now.Add(j.retry)
	default:
		j.next, j.retry = now.Add(j.interval), 0
	}
}

// Run looks after this machine until ctx ends.
func Run(ctx context.Context, settings Settings, log *slog.Logger) {
	a := agent{settings, host.Local(), log}
	start, failures := time.Now().Add(startDelay), &failureLog{log: log}
	failures.save()
	jobs := []*job{
		{task: RenewCertificates, run: a.renewCertificates, interval: min(a.Certificates.Validity.Duration/50, 10*time.Minute), next: start},
		{task: BackUp, run: a.backUp, interval: time.Minute, next: start},
		{task: DefragmentEtcd, run: a.defragment, interval: time.Minute, next: start},
	}
	for ticks := time.Tick(tick); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		for _, j := range jobs {
			if time.Now().Before(j.next) {
				continue
			}
			limited, cancel := context.WithTimeout(ctx, taskLimit)
			err := j.run(limited)
			cancel()
			if j.finish(time.Now(), err); ctx.Err() == nil && !errors.Is(err, errBusy) {
				failures.record(j.task, err)
			}
		}
	}
}

// withHostLock keeps yurtadm away during work. yurtadm waits for this holder.
func (a agent) withHostLock(ctx context.Context, task Task, work func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	unlock, err := host.Hold(ctx, a.host, nodeconfig.LockFile, fmt.Sprintf("%s (%s) on %s", Name, task, a.Node), cancel)
	if _, taken := errors.AsType[*host.LockedError](err); taken {
		return errBusy
	} else if err != nil {
		return err
	}
	defer unlock()
	return work(ctx)
}

// lockCluster keeps the other control planes from doing maintenance.
func (a agent) lockCluster(ctx context.Context) (unlock func(), err error) {
	unlock, err = etcd.TryLock(ctx, a.host)
	if errors.Is(err, etcd.ErrLocked) {
		return nil, errBusy
	} else if err != nil {
		return nil, fmt.Errorf("take the maintenance lock in etcd: %w", err)
	}
	return unlock, nil
}
