package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// ErrLost says that the connection broke during a call, which may or may not have taken effect. The
// next call dials again, and gives an *UnreachableError if the host stays away.
var ErrLost = errors.New("the SSH connection was lost")

// link is a connection that is made again when it is needed and gone. Callers share each attempt.
type link struct {
	connect  func(context.Context) (*connection, error)
	patience time.Duration
	life     context.Context
	end      context.CancelFunc

	mu   sync.Mutex
	last *attempt
}

type attempt struct {
	done chan struct{}
	conn *connection
	err  error
}

func newLink(connect func(context.Context) (*connection, error), patience time.Duration) *link {
	life, end := context.WithCancel(context.Background())
	return &link{connect: connect, patience: patience, life: life, end: end}
}

func (l *link) get(ctx context.Context) (*connection, error) {
	a := l.current()
	if a == nil {
		return nil, fmt.Errorf("SSH: %w", net.ErrClosed)
	}
	select {
	case <-a.done:
		return a.conn, a.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// current returns the attempt to wait for, or nil once the link is closed.
func (l *link) current() *attempt {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.life.Err() != nil {
		return nil
	}
	// Only a host that was just lost is waited for, so one that is gone costs that time once.
	var patience time.Duration
	if a := l.last; a != nil {
		select {
		case <-a.done:
		default:
			return a
		}
		switch {
		case a.err == nil && a.conn.alive():
			return a
		case a.err == nil:
			patience = l.patience
		case !isUnreachable(a.err):
			return a // Repeating a refused login gets the user banned.
		}
	}
	a := &attempt{done: make(chan struct{})}
	l.last = a
	go func() {
		defer close(a.done)
		a.conn, a.err = l.persist(patience)
	}()
	return a
}

func (l *link) persist(patience time.Duration) (*connection, error) {
	deadline := time.Now().Add(patience)
	pauses := backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, Multiplier: 2, MaxInterval: 3 * time.Second}
	for {
		conn, err := l.connect(l.life)
		if !isUnreachable(err) || patience == 0 {
			return conn, err
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("went away, and after %s is still %w", patience, err)
		}
		select {
		case <-l.life.Done():
			return nil, err
		case <-time.After(pauses.NextBackOff()):
		}
	}
}

// close waits for an attempt to end, as that may have a terminal to restore.
func (l *link) close() {
	l.mu.Lock()
	l.end()
	a := l.last
	l.mu.Unlock()
	if a == nil {
		return
	}
	if <-a.done; a.conn != nil {
		a.conn.close()
	}
}
