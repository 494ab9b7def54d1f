package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/maintenance"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// lock is what a session holds of the cluster's lock.
type lock struct {
	mu     sync.Mutex
	holder string
	held   []heldLock
	// cancels end the contexts that Lock has returned, and loss says why.
	cancels []context.CancelCauseFunc
	loss    error
}

type heldLock struct {
	host    *Host
	release func()
}

func (l *lock) hosts() []*Host {
	l.mu.Lock()
	defer l.mu.Unlock()
	return lists.Map(l.held, func(held heldLock) *Host { return held.host })
}

func (l *lock) lost() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.loss
}

func (l *lock) lose(h *Host, cause error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.loss == nil {
		l.loss = &failure.UnfinishedError{List: failure.List{
			Headline: "This run lost the cluster's lock, and stopped. Run the same command again to go on from there.",
			Problems: []failure.Problem{{Where: h.Address, Text: cause.Error()}},
		}}
	}
	for _, cancel := range l.cancels {
		cancel(l.loss)
	}
	return l.loss
}

// LockHolder describes this run to those that find the lock taken.
func LockHolder() string {
	who := "somebody"
	if current, err := user.Current(); err == nil {
		who = current.Username
	}
	where, _ := os.Hostname()
	return fmt.Sprintf("%s on %s, process %d, since %s", who, where, os.Getpid(), time.Now().Format(time.RFC3339))
}

// Lock keeps other runs off the cluster until Unlock or Close. Two runs that each reach most control
// planes meet on at least one. The context that it returns is cancelled if the lock is lost on any.
func (s *Session) Lock(ctx context.Context, planes []*Host) (context.Context, error) {
	l := &s.lock
	locked, cancel := context.WithCancelCause(ctx)
	l.mu.Lock()
	l.holder, l.cancels = cmp.Or(l.holder, LockHolder()), append(l.cancels, cancel)
	l.mu.Unlock()
	for _, h := range Reached(planes) {
		if h.Has.Foreign(s.Cluster.CACertHash) || slices.Contains(l.hosts(), h) {
			continue
		}
		release, err := s.hold(ctx, h)
		other, taken := errors.AsType[*host.LockedError](err)
		switch {
		case taken && other.Holder == l.holder: // We hold it under another address of that host.
			continue
		case taken:
			return nil, fmt.Errorf("another run is changing this cluster: %s\nwait for it to end; if it died, its lock is gone within a minute", other.Holder)
		case err != nil:
			return nil, fmt.Errorf("%s: take the lock: %w", h.Address, err)
		}
		l.mu.Lock()
		l.held = append(l.held, heldLock{h, release})
		l.mu.Unlock()
	}
	return locked, l.lost()
}

// hold takes the lock on one host. It waits for yurt-maintenance, which nobody could have seen coming.
func (s *Session) hold(ctx context.Context, h *Host) (release func(), err error) {
	const limit = 10 * time.Minute
	var waiting *ui.Task
	for start := time.Now(); ; {
		release, err = host.Hold(ctx, h.Conn, nodeconfig.LockFile, s.lock.holder, func(err error) { _ = s.lock.lose(h, err) })
		other, taken := errors.AsType[*host.LockedError](err)
		if !taken || !strings.HasPrefix(other.Holder, maintenance.Name+" ") || time.Since(start) > limit {
			return release, err
		}
		if waiting == nil {
			waiting = s.Out.Begin(ui.InCluster, stepid.WaitLock.Named("wait for lock held by "+other.Holder))
			defer waiting.End()
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(time.Second):
		}
	}
}

// CheckLock asks each locked host whether the lock is still ours. Call it just before a destructive
// action, as a loss can take a minute to show by itself.
func (s *Session) CheckLock(ctx context.Context) error {
	for _, h := range s.lock.hosts() {
		// After a dropped link it takes a moment until the lock is held again.
		err := await.Until(ctx, "the lock", 10*time.Second, func(ctx context.Context) error {
			err := host.CheckLock(ctx, h.Conn, nodeconfig.LockFile, s.lock.holder)
			if _, taken := errors.AsType[*host.LockedError](err); taken {
				return await.GiveUp(err)
			}
			return err
		})
		if err != nil && ctx.Err() == nil {
			return s.lock.lose(h, err)
		}
	}
	return context.Cause(ctx)
}

// Unlock gives up the lock.
func (s *Session) Unlock() { s.unlock(func(*Host) bool { return true }) }

// UnlockHost gives up the lock on a control plane that has left the cluster.
func (s *Session) UnlockHost(left *Host) {
	s.unlock(func(h *Host) bool { return h.Has.SameMachine(left.Has) })
}

func (s *Session) unlock(on func(*Host) bool) {
	l := &s.lock
	l.mu.Lock()
	ending := lists.Filter(l.held, func(held heldLock) bool { return on(held.host) })
	l.held = lists.Filter(l.held, func(held heldLock) bool { return !on(held.host) })
	l.mu.Unlock()
	for _, held := range ending {
		held.release()
	}
}

// LockCluster logs in to the recorded control planes, takes the lock and reads the record again. It
// returns the lock's context, and the control planes that are there to work with.
func (s *Session) LockCluster(ctx context.Context) (context.Context, []*Host, error) {
	if err := s.NeedRecord(); err != nil {
		return nil, nil, err
	}
	planes, err := s.LogInControlPlanes(ctx, s.Stored.Spec)
	if err == nil {
		err = CheckMajority(planes)
	}
	if err == nil {
		ctx, err = s.Lock(ctx, planes)
	}
	if err != nil {
		return nil, nil, err
	}
	s.WarnSkipped(planes...)
	if err := cmp.Or(s.ReadRecord(ctx), s.NeedRecord()); err != nil {
		return nil, nil, err
	}
	installed := s.Installed(planes)
	if len(installed) == 0 {
		return nil, nil, failure.Refuse("none of the recorded addresses leads to a control plane of this cluster", "correct them in the Clusterfile, and run yurtadm apply")
	}
	return ctx, installed, nil
}

// CheckMajority refuses a change for which the lock could not keep another run away.
func CheckMajority(planes []*Host) error {
	if up := len(Reached(planes)); up <= len(planes)/2 {
		return &failure.List{
			Headline: fmt.Sprintf("%d of %d control planes can be reached, and a change needs %d. Nothing was changed.", up, len(planes), len(planes)/2+1),
			Problems: LoginProblems(planes),
		}
	}
	return nil
}
