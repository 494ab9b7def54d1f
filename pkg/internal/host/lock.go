package host

import (
	"bufio"
	"context"
	"io"
	"time"
)

// lockScript holds a lock for as long as lines keep coming, so that it outlives neither a killed
// holder nor one whose link is gone.
const lockScript = `exec 9>>"$1"
flock -n 9 || { cat "$1" >&2; exit 75; }
printf '%s\n' "$2" >"$1"
echo
while timeout 60 sh -c 'read -r beat'; do :; done`

// LockedError says that somebody else holds a lock.
type LockedError struct{ Holder string }

func (e *LockedError) Error() string { return "locked by " + e.Holder }

// Lock takes the lock on a file without waiting, and tells those who try meanwhile who holder is.
func Lock(ctx context.Context, h Host, path, holder string) (unlock func(), err error) {
	const held = 75
	beats, beat := io.Pipe()
	answers, answer := io.Pipe()
	cmd := Script(lockScript, path, holder)
	cmd.Stdin, cmd.Stdout = beats, answer
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		err := h.Run(ctx, cmd)
		if exit, ok := err.(*ExitError); ok && exit.Status == held { //nolint:errorlint // Run does not wrap it.
			err = &LockedError{Holder: exit.Stderr}
		}
		answer.CloseWithError(err)
		beats.Close()
	}()
	if _, err := bufio.NewReader(answers).ReadByte(); err != nil {
		return nil, err
	}
	go func() {
		for range time.Tick(10 * time.Second) {
			if _, err := io.WriteString(beat, "\n"); err != nil {
				return
			}
		}
	}()
	return func() {
		beat.Close()
		<-ended
	}, nil
}
