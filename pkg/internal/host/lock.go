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

// lockScript holds a lock for as long as lines keep coming, so that it outlives neither a killed
// holder nor one whose link is gone. Every holder writes its name, so one that comes back ($3) can
// tell whether another was there. It may have to wait for its own earlier self.
const lockScript = `exec 9>>"$1"
taken() { cat "$1" >&2; exit 75; }
ours() { [ ! -s "$1" ] || [ "$(cat "$1")" = "$2" ]; }
if [ "$3" = true ]; then
	ours "$@" && flock -w 90 9 && ours "$@" || taken "$1"
else
	flock -n 9 || taken "$1"
fi
printf '%s\n' "$2" >"$1"
echo
while timeout 60 sh -c 'read -r beat'; do :; done`

// LockedError says that somebody else holds a lock.
type LockedError struct{ Holder string }

func (e *LockedError) Error() string { return "locked by " + e.Holder }

// Lock is Hold for a caller that cannot be told: if the lock is lost it closes h, so that nothing
// more is done there.
func Lock(ctx context.Context, h Host, path, holder string) (unlock func(), err error) {
	return Hold(ctx, h, path, holder, func(error) { h.Close() })
}

// Hold takes the lock on a file without waiting, and tells those who try meanwhile who holder is.
// No two runs may use the same holder.
//
// After a broken connection it takes the lock again. If that fails it calls lost, with a
// *LockedError if somebody else had the lock in between, or an *UnreachableError. lost must not
// wait for unlock.
func Hold(ctx context.Context, h Host, path, holder string, lost func(error)) (unlock func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	current := startHolding(ctx, h, path, holder, false)
	select {
	case <-current.taken:
	case <-current.ended:
		if !current.wasTaken() {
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
				if current.beats.Close(); current.wasTaken() {
					<-current.ended
				}
				return
			case <-current.ended:
			}
			if ctx.Err() != nil {
				return
			}
			if !current.wasTaken() && !errors.Is(current.err, ErrLost) {
				lost(fmt.Errorf("the lock was lost: %w", current.err))
				return
			}
			current = startHolding(ctx, h, path, holder, true)
		}
	}()
	return sync.OnceFunc(func() {
		close(unlocking)
		<-done
	}), nil
}

// ErrLockNotHeld says that nobody holds a lock.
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

// CheckLock asks the host whether holder, as given to Hold, has the lock now. Hold may take up to a
// minute to notice a loss, so call this just before a destructive action. It returns a *LockedError
// if somebody else has or had the lock, and ErrLockNotHeld if the lock is free.
func CheckLock(ctx context.Context, h Host, path, holder string) error {
	const (
		held, free = 75, 76
		// After a broken connection, Hold needs a moment to take the lock again.
		attempts, pause = 10, 200 * time.Millisecond
	)
	for attempt := 1; ; attempt++ {
		err := h.Run(ctx, Script(checkLockScript, path, holder))
		switch exit, _ := errors.AsType[*ExitError](err); exitStatus(err) {
		case held:
			return &LockedError{Holder: exit.Stderr}
		case free:
			err = ErrLockNotHeld
		}
		if attempt == attempts || !errors.Is(err, ErrLockNotHeld) && !errors.Is(err, ErrLost) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// holding is one run of lockScript.
type holding struct {
	taken, ended chan struct{}
	beats        io.Closer
	err          error // set once ended
}

func startHolding(ctx context.Context, h Host, path, holder string, again bool) *holding {
	const held = 75
	beats, beat := io.Pipe()
	run := &holding{taken: make(chan struct{}), ended: make(chan struct{}), beats: beat}
	cmd := Script(lockScript, path, holder, fmt.Sprint(again))
	cmd.Stdin, cmd.Stdout = beats, onWrite(sync.OnceFunc(func() { close(run.taken) }))
	go func() {
		defer close(run.ended)
		defer beat.Close()
		run.err = cmp.Or(h.Run(ctx, cmd), io.ErrUnexpectedEOF)
		if exit, ok := errors.AsType[*ExitError](run.err); ok && exit.Status == held {
			run.err = &LockedError{Holder: exit.Stderr}
		}
	}()
	go func() {
		for range time.Tick(10 * time.Second) {
			if _, err := io.WriteString(beat, "\n"); err != nil {
				return
			}
		}
	}()
	return run
}

func (h *holding) wasTaken() bool {
	select {
	case <-h.taken:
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
