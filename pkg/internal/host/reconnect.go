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

// ErrConnectionLost means that the connection broke during a call, which may or may not have taken effect. The next call
// reconnects, and returns an *UnreachableError if the host stays unreachable.
var ErrConnectionLost = errors.New("the SSH connection was lost")

// reconnector provides a connection, and reconnects on demand after it was lost. Callers share each attempt.
type reconnector struct {
	connect func(context.Context) (*connection, error)
	timeout time.Duration
	ctx     context.Context
	cancel  context.CancelFunc

	mu   sync.Mutex
	last *attempt
}

type attempt struct {
	done chan struct{}
	conn *connection
	err  error
}

func newReconnector(connect func(context.Context) (*connection, error), timeout time.Duration) *reconnector {
	ctx, cancel := context.WithCancel(context.Background())
	return &reconnector{connect: connect, timeout: timeout, ctx: ctx, cancel: cancel}
}

func (r *reconnector) get(ctx context.Context) (*connection, error) {
	a := r.current()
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

// current returns the attempt to wait for, or nil after close.
func (r *reconnector) current() *attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return nil
	}
	// Retry only right after a connection was lost, so that a host that stays down costs the timeout once.
	var timeout time.Duration
	if a := r.last; a != nil {
		select {
		case <-a.done:
		default:
			return a
		}
		switch {
		case a.err == nil && a.conn.isAlive():
			return a
		case a.err == nil:
			timeout = r.timeout
		case !isUnreachable(a.err):
			return a // Repeating a failed authentication can get the user banned.
		}
	}
	a := &attempt{done: make(chan struct{})}
	r.last = a
	go func() {
		defer close(a.done)
		a.conn, a.err = r.connectWithRetry(timeout)
	}()
	return a
}

func (r *reconnector) connectWithRetry(timeout time.Duration) (*connection, error) {
	deadline := time.Now().Add(timeout)
	delays := backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, Multiplier: 2, MaxInterval: 3 * time.Second}
	for {
		conn, err := r.connect(r.ctx)
		if !isUnreachable(err) || timeout == 0 {
			return conn, err
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("lost its connection, and after %s is still %w", timeout, err)
		}
		select {
		case <-r.ctx.Done():
			return nil, err
		case <-time.After(delays.NextBackOff()):
		}
	}
}

// close waits for the current attempt to end, because an attempt that is prompting must restore the terminal's echo.
func (r *reconnector) close() {
	r.mu.Lock()
	r.cancel()
	a := r.last
	r.mu.Unlock()
	if a == nil {
		return
	}
	if <-a.done; a.conn != nil {
		a.conn.close()
	}
}
