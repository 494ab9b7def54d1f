package host

import (
	"fmt"
	"net"
	"sync/atomic"
	"time"
)

// watched is a stream that closes itself when the other side stays silent.
type watched struct {
	net.Conn
	limit  time.Duration
	timer  *time.Timer
	failed atomic.Pointer[error]
	// waits counts the questions to the user that are open, and paused says that there was one.
	waits  atomic.Int32
	paused atomic.Bool
}

func watch(conn net.Conn, limit time.Duration) *watched {
	w := &watched{Conn: conn, limit: limit}
	w.timer = time.AfterFunc(limit, func() {
		if w.waits.Load() == 0 {
			w.fail(fmt.Errorf("the host said nothing for %s", limit))
		}
	})
	return w
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	if err != nil {
		w.fail(err)
	} else {
		w.timer.Reset(w.limit)
	}
	return n, err
}

func (w *watched) Close() error {
	w.timer.Stop()
	w.fail(net.ErrClosed)
	return nil
}

func (w *watched) fail(cause error) {
	if w.failed.CompareAndSwap(nil, &cause) {
		w.Conn.Close()
	}
}

// failure returns why the stream ended, or nil if it has not.
func (w *watched) failure() error {
	if cause := w.failed.Load(); cause != nil {
		return *cause
	}
	return nil
}

// pause stops the clock while it is the user who is silent.
func (w *watched) pause() (resume func()) {
	w.paused.Store(true)
	w.waits.Add(1)
	return func() {
		w.timer.Reset(w.limit)
		w.waits.Add(-1)
	}
}
