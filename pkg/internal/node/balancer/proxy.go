package balancer

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/relay"
)

// Serve passes on the listener's connections until ctx ends.
func (b *Balancer) Serve(ctx context.Context, listener *net.TCPListener) {
	relay.Accept(ctx, listener, b.log, func(client net.Conn) { b.pass(ctx, client.(*net.TCPConn)) })
}

// session is a client's connection and the one that was made for it.
type session struct{ client, server *net.TCPConn }

func (s *session) close() {
	_ = s.client.Close()
	_ = s.server.Close()
}

func (b *Balancer) pass(ctx context.Context, client *net.TCPConn) {
	be, server := b.dial(ctx)
	if be == nil {
		return
	}
	s := &session{client: client, server: server}
	defer s.close()
	defer context.AfterFunc(ctx, s.close)()

	b.mu.Lock()
	be.sessions[s] = struct{}{}
	// A standby's next probe is far off.
	if len(be.sessions) == 1 && time.Since(be.probed) > b.timing.Answer {
		be.probeSoon()
	}
	b.mu.Unlock()

	var both sync.WaitGroup
	both.Go(func() { s.relay(server, client, func() { be.expectAnswer(b.timing.Answer) }) })
	s.relay(client, server, be.answered)
	// An API server that has finished sending reads nothing more.
	s.close()
	both.Wait()

	b.mu.Lock()
	delete(be.sessions, s)
	b.mu.Unlock()
}

// relay copies one direction, and calls seen for each piece.
func (s *session) relay(to, from *net.TCPConn, seen func()) {
	buffer := make([]byte, 16<<10)
	for {
		n, err := from.Read(buffer)
		if n > 0 {
			seen()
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

// dial connects to the best usable backend that accepts. It returns nil if none does.
func (b *Balancer) dial(ctx context.Context) (*backend, *net.TCPConn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type attempt struct {
		be   *backend
		conn net.Conn
	}
	done := make(chan attempt)
	try := func(be *backend) {
		dialer := net.Dialer{Timeout: 4 * b.timing.Probe, KeepAlive: time.Minute}
		conn, _ := dialer.DialContext(ctx, "tcp", be.addr.String())
		select {
		case done <- attempt{be, conn}:
		case <-ctx.Done():
			if conn != nil {
				_ = conn.Close()
			}
		}
	}
	waiting := b.usable()
	for running := 0; running > 0 || len(waiting) > 0; {
		var latest *backend
		var impatience <-chan time.Time
		if len(waiting) > 0 {
			latest, waiting = waiting[0], waiting[1:]
			impatience = time.After(b.timing.Stagger)
			running++
			go try(latest)
		}
		select {
		case result := <-done:
			if conn, ok := result.conn.(*net.TCPConn); ok {
				return result.be, conn
			}
			running--
			b.doubt(result.be)
		case <-impatience:
			b.doubt(latest)
		case <-ctx.Done():
			return nil, nil
		}
	}
	return nil, nil
}

// doubt has a backend probed that passes for ready and does not act so.
func (b *Balancer) doubt(be *backend) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if be.health == ready {
		be.probeSoon()
	}
}
