// Package relay passes connections on without looking into them.
package relay

import (
	"context"
	"io"
	"log/slog"
	"net"
	"time"
)

// Accept hands each of the listener's connections to handle, and then closes it, until ctx ends.
func Accept(ctx context.Context, listener net.Listener, log *slog.Logger, handle func(net.Conn)) {
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		case ctx.Err() != nil:
			return
		default:
			log.Warn("cannot accept a connection", "cause", err)
			time.Sleep(200 * time.Millisecond)
		}
	}
}

// Join copies both ways until either side or ctx ends, and then closes both.
func Join(ctx context.Context, a, b net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		cancel()
	}
	go pass(a, b)
	go pass(b, a)
	<-ctx.Done()
	_ = a.Close()
	_ = b.Close()
}

// ToSocket passes the listener's connections to a Unix socket until ctx ends. It dials the path
// each time, so the socket may be replaced.
func ToSocket(ctx context.Context, listener net.Listener, socket string, log *slog.Logger) {
	Accept(ctx, listener, log, func(client net.Conn) {
		server, err := (&net.Dialer{}).DialContext(ctx, "unix", socket)
		if err != nil {
			log.Warn("cannot reach the host's yurt-node: see systemctl status yurt-node there", "cause", err)
			return
		}
		Join(ctx, client, server)
	})
}
