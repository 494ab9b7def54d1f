package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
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

// lock is a session's part of the cluster lock, which is a file lock on each control plane, and a Lease.
type lock struct {
	mu     sync.Mutex
	holder string
	held   []heldLock
	lease  *lease
	// cancels cancel the contexts that Lock has returned, with lostErr as the cause.
	cancels []context.CancelCauseFunc
	lostErr error
}

// heldLock is the file lock on one control plane.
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
	return l.lostErr
}

func (l *lock) markLost(where string, cause error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lostErr == nil {
		l.lostErr = &failure.UnfinishedError{List: failure.List{
			Headline: "This run lost the cluster lock and stopped. Run the same command again to resume.",
			Problems: []failure.Problem{{Where: where, Text: cause.Error()}},
		}}
	}
	for _, cancel := range l.cancels {
		cancel(l.lostErr)
	}
	return l.lostErr
}

// LockHolder returns the description of this run that other runs show when they find the cluster locked.
func LockHolder() string {
	username := "somebody"
	if current, err := user.Current(); err == nil {
		username = current.Username
	}
	hostname, _ := os.Hostname()
	return fmt.Sprintf("%s on %s, process %d, since %s", username, hostname, os.Getpid(), time.Now().Format(time.RFC3339))
}

// newContext returns a context that is cancelled if the lock is lost.
func (l *lock) newContext(ctx context.Context) context.Context {
	locked, cancel := context.WithCancelCause(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holder, l.cancels = cmp.Or(l.holder, LockHolder()), append(l.cancels, cancel)
	return locked
}

// NewLockedError returns the error for a cluster lock that another run holds.
func NewLockedError(holder string) error {
	return failure.Permanent(fmt.Errorf("another run is changing this cluster: %s\nwait for it to finish; if it was killed, its lock expires within a minute", holder))
}

// Lock prevents other runs from changing the cluster until Unlock or Close. Two runs that each reach a
// majority of the control planes overlap on at least one. The returned context is cancelled if the lock is
// lost on any control plane.
func (s *Session) Lock(ctx context.Context, controlPlanes []*Host) (context.Context, error) {
	l := &s.lock
	locked := l.newContext(ctx)
	for _, h := range Reachable(controlPlanes) {
		if h.Observed.BelongsToOtherCluster(s.Cluster.CACertHash) || slices.Contains(l.hosts(), h) {
			continue
		}
		release, err := s.acquireHostLock(ctx, h)
		lockedErr, isLocked := errors.AsType[*host.LockedError](err)
		switch {
		case isLocked && lockedErr.Holder == l.holder: // This run already locked the host through another address.
			continue
		case isLocked:
			return nil, NewLockedError(lockedErr.Holder)
		case err != nil:
			return nil, fmt.Errorf("%s: acquire the lock: %w", h.Address, err)
		}
		l.mu.Lock()
		l.held = append(l.held, heldLock{h, release})
		l.mu.Unlock()
	}
	if s.recordSecret != nil { // The API server was up a moment ago.
		if err := s.lockLeaseAndReadRecord(ctx, leaseOptions{withSSH: true, hasMajority: CheckMajority(controlPlanes) == nil}); err != nil {
			return nil, err
		}
	}
	return locked, l.lost()
}

// acquireHostLock acquires the lock on one host. It waits if yurt-maintenance, the service for backups and
// certificate renewal, has the lock, because the user cannot predict when that runs.
func (s *Session) acquireHostLock(ctx context.Context, h *Host) (release func(), err error) {
	var waiting *ui.Task
	for start := time.Now(); ; {
		release, err = host.AcquireLock(ctx, h.Conn, nodeconfig.LockFile, s.lock.holder, func(err error) { _ = s.lock.markLost(h.Address, err) })
		lockedErr, isLocked := errors.AsType[*host.LockedError](err)
		if !isLocked || !maintenance.IsHeldByMaintenance(lockedErr) || time.Since(start) > maintenance.LockTimeout {
			return release, err
		}
		if waiting == nil {
			waiting = s.Out.StartTask(ui.ClusterTarget, stepid.WaitLock.Named("wait for lock held by "+lockedErr.Holder))
			defer waiting.End()
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(time.Second):
		}
	}
}

// CheckLock verifies on each locked host that this run still holds the lock. Call it just before a destructive
// action, because a lost lock can otherwise go unnoticed for a minute.
func (s *Session) CheckLock(ctx context.Context) error {
	for _, h := range s.lock.hosts() {
		// After a reconnect, it takes a moment to acquire the lock again.
		err := await.Until(ctx, "the lock", 10*time.Second, func(ctx context.Context) error {
			err := host.CheckLock(ctx, h.Conn, nodeconfig.LockFile, s.lock.holder)
			if _, isLocked := errors.AsType[*host.LockedError](err); isLocked {
				return await.Permanent(err)
			}
			return err
		})
		if err != nil && ctx.Err() == nil {
			return s.lock.markLost(h.Address, err)
		}
	}
	if err := s.checkLease(ctx); err != nil {
		return err
	}
	return context.Cause(ctx)
}

// Unlock releases the lock.
func (s *Session) Unlock() {
	s.releaseLease()
	s.unlock(func(*Host) bool { return true })
}

// UnlockHost releases the lock on a control plane that has left the cluster.
func (s *Session) UnlockHost(removed *Host) {
	s.unlock(func(h *Host) bool { return h.Observed.IsSameMachine(removed.Observed) })
}

func (s *Session) unlock(matches func(*Host) bool) {
	l := &s.lock
	l.mu.Lock()
	releasing := lists.Filter(l.held, func(held heldLock) bool { return matches(held.host) })
	l.held = lists.Filter(l.held, func(held heldLock) bool { return !matches(held.host) })
	l.mu.Unlock()
	for _, held := range releasing {
		held.release()
	}
}

// LockCluster logs in to the control planes in the cluster record, acquires the lock and reads the record
// again. It returns the lock's context, and the reachable, installed control planes.
func (s *Session) LockCluster(ctx context.Context) (context.Context, []*Host, error) {
	if err := s.RequireRecord(); err != nil {
		return nil, nil, err
	}
	controlPlanes, err := s.LogInControlPlanes(ctx, s.StoredRecord.Spec)
	if err == nil {
		err = CheckMajority(controlPlanes)
	}
	if err == nil {
		ctx, err = s.Lock(ctx, controlPlanes)
	}
	if err != nil {
		return nil, nil, err
	}
	s.WarnSkipped(controlPlanes...)
	if err := cmp.Or(s.ReadRecord(ctx), s.RequireRecord()); err != nil {
		return nil, nil, err
	}
	installed := s.FilterInstalledControlPlanes(controlPlanes)
	if len(installed) == 0 {
		return nil, nil, failure.Refuse("none of the addresses in the cluster record is a control plane of this cluster", "correct them in the Clusterfile, and run yurtadm apply")
	}
	return ctx, installed, nil
}

// CheckMajority requires a majority of the control planes to be reachable. With fewer, the lock cannot exclude
// another run.
func CheckMajority(controlPlanes []*Host) error {
	if reachable := len(Reachable(controlPlanes)); reachable <= len(controlPlanes)/2 {
		return &failure.List{
			Headline: fmt.Sprintf("%d of %d control planes are reachable, but a change requires %d. Nothing was changed.", reachable, len(controlPlanes), len(controlPlanes)/2+1),
			Problems: LoginProblems(controlPlanes),
		}
	}
	return nil
}
