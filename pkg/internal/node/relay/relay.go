// Package relay forwards connections without inspecting their data.
package relay

import (
	"context"
	"io"
	"log/slog"
	"net"
	"time"
)

// Accept calls handle for each of the listener's connections, and then closes the connection, until ctx is done.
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

// CopyBothWays copies in both directions until either side closes or ctx is done, and then closes both.
func CopyBothWays(ctx context.Context, a, b net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	forward := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		cancel()
	}
	go forward(a, b)
	go forward(b, a)
	<-ctx.Done()
	_ = a.Close()
	_ = b.Close()
}

// ToSocket forwards the listener's connections to a Unix socket until ctx is done. It dials the path
// each time, so the socket may be replaced.
func ToSocket(ctx context.Context, listener net.Listener, socket string, log *slog.Logger) {
	Accept(ctx, listener, log, func(client net.Conn) {
		server, err := (&net.Dialer{}).DialContext(ctx, "unix", socket)
		if err != nil {
			log.Warn("cannot reach the host's yurt-node: see systemctl status yurt-node there", "cause", err)
			return
		}
		CopyBothWays(ctx, client, server)
	})
}
