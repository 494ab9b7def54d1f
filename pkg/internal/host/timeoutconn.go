package host

import (
	"fmt"
	"net"
	"sync/atomic"
	"time"
)

// timeoutConn is a connection that closes itself when it receives no data for the timeout.
type timeoutConn struct {
	net.Conn
	timeout time.Duration
	timer   *time.Timer
	failed  atomic.Pointer[error]
	// activePrompts counts the prompts that wait for the user. wasPaused is true if there ever was one.
	activePrompts atomic.Int32
	wasPaused     atomic.Bool
}

func newTimeoutConn(conn net.Conn, timeout time.Duration) *timeoutConn {
	w := &timeoutConn{Conn: conn, timeout: timeout}
	w.timer = time.AfterFunc(timeout, func() {
		if w.activePrompts.Load() == 0 {
			w.fail(fmt.Errorf("timed out: no response from the host for %s", timeout))
		}
	})
	return w
}

func (w *timeoutConn) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	if err != nil {
		w.fail(err)
	} else {
		w.timer.Reset(w.timeout)
	}
	return n, err
}

func (w *timeoutConn) Close() error {
	w.timer.Stop()
	w.fail(net.ErrClosed)
	return nil
}

func (w *timeoutConn) fail(cause error) {
	if w.failed.CompareAndSwap(nil, &cause) {
		w.Conn.Close()
	}
}

// failure returns why the stream ended, or nil if it has not.
func (w *timeoutConn) failure() error {
	if cause := w.failed.Load(); cause != nil {
		return *cause
	}
	return nil
}

// suspendTimeout suspends the timeout while a prompt waits for the user.
func (w *timeoutConn) suspendTimeout() (resume func()) {
	w.wasPaused.Store(true)
	w.activePrompts.Add(1)
	return func() {
		w.timer.Reset(w.timeout)
		w.activePrompts.Add(-1)
	}
}
