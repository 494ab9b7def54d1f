package balancer

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/relay"
)

// Serve proxies the listener's connections until ctx is done.
func (b *Balancer) Serve(ctx context.Context, listener *net.TCPListener) {
	relay.Accept(ctx, listener, b.log, func(client net.Conn) { b.proxy(ctx, client.(*net.TCPConn)) })
}

// proxiedConn is a client connection and its connection to a backend.
type proxiedConn struct{ client, server *net.TCPConn }

func (s *proxiedConn) close() {
	_ = s.client.Close()
	_ = s.server.Close()
}

func (b *Balancer) proxy(ctx context.Context, client *net.TCPConn) {
	be, server := b.dial(ctx)
	if be == nil {
		return
	}
	s := &proxiedConn{client: client, server: server}
	defer s.close()
	defer context.AfterFunc(ctx, s.close)()

	b.mu.Lock()
	be.conns[s] = struct{}{}
	// The last probe of a server that had no connections may be old, and the next one is not due soon.
	if len(be.conns) == 1 && time.Since(be.lastProbe) > b.timing.ResponseTimeout {
		be.triggerProbe()
	}
	b.mu.Unlock()

	var wg sync.WaitGroup
	wg.Go(func() { s.relay(server, client, func() { be.expectResponse(b.timing.ResponseTimeout) }) })
	s.relay(client, server, be.recordResponse)
	// An API server that has finished sending does not read any more.
	s.close()
	wg.Wait()

	b.mu.Lock()
	delete(be.conns, s)
	b.mu.Unlock()
}

// relay copies one direction, and calls onData after each read.
func (s *proxiedConn) relay(to, from *net.TCPConn, onData func()) {
	buffer := make([]byte, 16<<10)
	for {
		n, err := from.Read(buffer)
		if n > 0 {
			onData()
			if _, err := to.Write(buffer[:n]); err != nil {
				return
			}
		}
		if err != nil {
			_ = to.CloseWrite()
			return
		}
	}
}

// dial connects to the best usable backend that accepts the connection. It returns nil if none does.
func (b *Balancer) dial(ctx context.Context) (*backend, *net.TCPConn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type attempt struct {
		be   *backend
		conn net.Conn
	}
	done := make(chan attempt)
	try := func(be *backend) {
		dialer := net.Dialer{Timeout: 4 * b.timing.ProbeTimeout, KeepAlive: time.Minute}
		conn, _ := dialer.DialContext(ctx, "tcp", be.addr.String())
		select {
		case done <- attempt{be, conn}:
		case <-ctx.Done():
			if conn != nil {
				_ = conn.Close()
			}
		}
	}
	waiting := b.usableBackends()
	for running := 0; running > 0 || len(waiting) > 0; {
		var latest *backend
		var fallback <-chan time.Time
		if len(waiting) > 0 {
			latest, waiting = waiting[0], waiting[1:]
			fallback = time.After(b.timing.FallbackDelay)
			running++
			go try(latest)
		}
		select {
		case result := <-done:
			if conn, ok := result.conn.(*net.TCPConn); ok {
				return result.be, conn
			}
			running--
			b.reprobeIfReady(result.be)
		case <-fallback:
			b.reprobeIfReady(latest)
		case <-ctx.Done():
			return nil, nil
		}
	}
	return nil, nil
}

// reprobeIfReady triggers a probe of a backend that is marked ready although a dial to it failed or is slow.
func (b *Balancer) reprobeIfReady(be *backend) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if be.health == ready {
		be.triggerProbe()
	}
}
