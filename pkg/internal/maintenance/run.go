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
	// pollInterval is how often a task that is due tries to take the host lock and the maintenance lock in etcd.
	pollInterval = 5 * time.Second
	// startDelay gives a yurtadm run that was disconnected by a reboot time to take the cluster lock again first.
	startDelay = 20 * time.Second
	// A failed task is retried with exponential backoff between these delays.
	initialRetryDelay, maxRetryDelay = 15 * time.Second, 15 * time.Minute
	taskTimeout                      = 30 * time.Minute
)

// errLocked means that yurtadm holds the host lock, or another control plane holds the maintenance lock in etcd.
var errLocked = errors.New("the cluster is locked")

// agent runs the tasks on one control plane.
type agent struct {
	Settings
	host host.Host
	log  *slog.Logger
}

func (a agent) staticPods() staticpod.ControlPlane {
	return staticpod.ControlPlane{Conn: a.host, Name: a.Node, IP: a.Address}
}

// job is a task and its schedule, which uses the monotonic clock.
type job struct {
	task Task
	// run does the task if it is due, and is called once in every interval.
	run      func(context.Context) error
	interval time.Duration

	next       time.Time
	retryDelay time.Duration
}

// scheduleNext sets the time of the next run.
func (j *job) scheduleNext(now time.Time, err error) {
	switch {
	case errors.Is(err, errLocked):
		j.next = now
	case err != nil:
		j.retryDelay = min(max(2*j.retryDelay, initialRetryDelay), maxRetryDelay)
		j.next = now.Add(j.retryDelay)
	default:
		j.next, j.retryDelay = now.Add(j.interval), 0
	}
}

// Run runs the maintenance tasks on this host until ctx is cancelled.
func Run(ctx context.Context, settings Settings, log *slog.Logger) {
	a := agent{settings, host.Local(), log}
	start, failures := time.Now().Add(startDelay), &failureLog{log: log}
	failures.save()
	jobs := []*job{
		{task: RenewCertificates, run: a.renewCertificates, interval: min(a.Certificates.Validity.Duration/50, 10*time.Minute), next: start},
		{task: BackUp, run: a.backUp, interval: time.Minute, next: start},
		{task: DefragmentEtcd, run: a.defragment, interval: time.Minute, next: start},
	}
	for ticks := time.Tick(pollInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		for _, j := range jobs {
			if time.Now().Before(j.next) {
				continue
			}
			taskCtx, cancel := context.WithTimeout(ctx, taskTimeout)
			err := j.run(taskCtx)
			cancel()
			if j.scheduleNext(time.Now(), err); ctx.Err() == nil && !errors.Is(err, errLocked) {
				failures.record(j.task, err)
			}
		}
	}
}

// withHostLock runs work under the host lock, which is this control plane's part of the cluster lock.
func (a agent) withHostLock(ctx context.Context, task Task, work func(context.Context) error) error {
	ctx, unlock, err := tryHostLock(ctx, nodeconfig.LockFile, task, a.Node)
	if _, taken := errors.AsType[*host.LockedError](err); taken {
		return errLocked
	} else if err != nil {
		return err
	}
	defer unlock()
	return work(ctx)
}

// lockMaintenanceInEtcd keeps the other control planes from doing maintenance.
func (a agent) lockMaintenanceInEtcd(ctx context.Context) (unlock func(), err error) {
	unlock, err = etcd.TryLock(ctx, a.host)
	if errors.Is(err, etcd.ErrLocked) {
		return nil, errLocked
	} else if err != nil {
		return nil, fmt.Errorf("take the maintenance lock in etcd: %w", err)
	}
	return unlock, nil
}
