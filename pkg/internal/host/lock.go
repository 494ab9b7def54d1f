package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

// lockScript holds a lock while heartbeat lines arrive, so the lock is released when its holder is killed or
// disconnected. Every holder writes its name, so a holder that reconnects (argument $3 says so) can detect that another
// had the lock in between. Such a holder may have to wait for its own previous session to end.
const lockScript = `exec 9>>"$1"
fail_locked() { cat "$1" >&2; exit 75; }
is_ours() { [ ! -s "$1" ] || [ "$(cat "$1")" = "$2" ]; }
if [ "$3" = true ]; then
	is_ours "$@" && flock -w 90 9 && is_ours "$@" || fail_locked "$1"
else
	flock -n 9 || fail_locked "$1"
fi
printf '%s\n' "$2" >"$1"
echo
while timeout 60 sh -c 'read -r beat'; do :; done`

// LockedError means that another process holds a lock.
type LockedError struct{ Holder string }

func (e *LockedError) Error() string { return "locked by " + e.Holder }

// Lock is AcquireLock without a callback: if the lock is lost it closes h, so that no more commands run there.
func Lock(ctx context.Context, h Host, path, holder string) (unlock func(), err error) {
	return AcquireLock(ctx, h, path, holder, func(error) { h.Close() })
}

// AcquireLock acquires the lock on a file without waiting, and records holder so that other runs can report it. Each
// run must use a unique holder.
//
// After a broken connection it acquires the lock again. If that fails it calls onLost, with a *LockedError if
// another run had the lock in between, or an *UnreachableError. onLost must not wait for unlock.
func AcquireLock(ctx context.Context, h Host, path, holder string, onLost func(error)) (unlock func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	current := startLockSession(ctx, h, path, holder, false)
	select {
	case <-current.acquired:
	case <-current.ended:
		if !current.wasAcquired() {
			cancel()
			return nil, current.err
		}
	}

	unlocking, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		defer cancel()
		for {
			select {
			case <-unlocking:
				if current.heartbeats.Close(); current.wasAcquired() {
					<-current.ended
				}
				return
			case <-current.ended:
			}
			if ctx.Err() != nil {
				return
			}
			if !current.wasAcquired() && !errors.Is(current.err, ErrConnectionLost) {
				onLost(fmt.Errorf("the lock was lost: %w", current.err))
				return
			}
			current = startLockSession(ctx, h, path, holder, true)
		}
	}()
	return sync.OnceFunc(func() {
		close(unlocking)
		<-done
	}), nil
}

// ErrLockNotHeld means that a lock is free.
var ErrLockNotHeld = errors.New("the lock is no longer held")

// checkLockScript reads the name last, since a new holder writes it after it has taken the lock.
const checkLockScript = `[ -e "$1" ] || exit 76
exec 9<"$1"
status=0
flock -n 9 || status=$?
exec 9<&-
[ "$status" -le 1 ] || exit "$status"
[ ! -s "$1" ] || [ "$(cat "$1")" = "$2" ] || { cat "$1" >&2; exit 75; }
[ "$status" = 1 ] && [ -s "$1" ] || exit 76`

// CheckLock checks on the host that holder has the lock now. AcquireLock may take up to a minute to notice a
// loss, so call this just before a destructive action. It returns a *LockedError if another run has or had the
// lock, and ErrLockNotHeld if the lock is free.
func CheckLock(ctx context.Context, h Host, path, holder string) error {
	const (
		held, free = 75, 76
		// After a broken connection, AcquireLock needs a moment to acquire the lock again.
		attempts, retryDelay = 10, 200 * time.Millisecond
	)
	for attempt := 1; ; attempt++ {
		err := h.Run(ctx, Script(checkLockScript, path, holder))
		switch exit, _ := errors.AsType[*ExitError](err); exitStatus(err) {
		case held:
			return &LockedError{Holder: exit.Stderr}
		case free:
			err = ErrLockNotHeld
		}
		if attempt == attempts || !errors.Is(err, ErrLockNotHeld) && !errors.Is(err, ErrConnectionLost) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(retryDelay):
		}
	}
}

// lockSession is one run of lockScript.
type lockSession struct {
	acquired, ended chan struct{}
	heartbeats      io.Closer
	err             error // set once ended
}

func startLockSession(ctx context.Context, h Host, path, holder string, reacquire bool) *lockSession {
	const held = 75
	stdin, heartbeatWriter := io.Pipe()
	run := &lockSession{acquired: make(chan struct{}), ended: make(chan struct{}), heartbeats: heartbeatWriter}
	cmd := Script(lockScript, path, holder, fmt.Sprint(reacquire))
	cmd.Stdin, cmd.Stdout = stdin, onWrite(sync.OnceFunc(func() { close(run.acquired) }))
	go func() {
		defer close(run.ended)
		defer heartbeatWriter.Close()
		run.err = cmp.Or(h.Run(ctx, cmd), io.ErrUnexpectedEOF)
		if exit, ok := errors.AsType[*ExitError](run.err); ok && exit.Status == held {
			run.err = &LockedError{Holder: exit.Stderr}
		}
	}()
	go func() {
		for range time.Tick(10 * time.Second) {
			if _, err := io.WriteString(heartbeatWriter, "\n"); err != nil {
				return
			}
		}
	}()
	return run
}

func (h *lockSession) wasAcquired() bool {
	select {
	case <-h.acquired:
		return true
	default:
		return false
	}
}

type onWrite func()

func (f onWrite) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}
