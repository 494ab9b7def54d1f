package serve

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"time"
)

// rebindableService is a service that listens on at most one address at a time.
type rebindableService struct {
	start func(context.Context, netip.Addr) (stop func(), err error)

	addr netip.Addr
	stop func()
}

// rebind stops the service if addr is the zero address.
func (m *rebindableService) rebind(ctx context.Context, addr netip.Addr) error {
	if addr == m.addr {
		return nil
	}
	m.close()
	if !addr.IsValid() {
		return nil
	}
	stop, err := m.start(ctx, addr)
	if err == nil {
		m.addr, m.stop = addr, stop
	}
	return err
}

func (m *rebindableService) close() {
	if m.addr.IsValid() {
		m.stop()
		m.addr = netip.Addr{}
	}
}

// listen works before the host has the address, so that nothing waits for the network at boot.
// Its connections send no TCP keepalives, which would cross a node's link every 15 s.
func listen(ctx context.Context, addr netip.AddrPort) (*net.TCPListener, error) {
	listener, err := (&net.ListenConfig{Control: freeBind, KeepAlive: -1}).Listen(ctx, "tcp", addr.String())
	tcp, _ := listener.(*net.TCPListener)
	return tcp, err
}

func freeBind(_, _ string, conn syscall.RawConn) error {
	var err error
	controlErr := conn.Control(func(fd uintptr) {
		err = syscall.SetsockoptInt(int(fd), syscall.SOL_IP, syscall.IP_FREEBIND, 1)
	})
	return errors.Join(controlErr, err)
}

func loopback(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
}

func (s *services) httpServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    32 << 10,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
}

func (s *services) serveHTTP(listener net.Listener, server *http.Server) (stop func()) {
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			s.log.Error("stopped serving", "address", listener.Addr(), "cause", err)
		}
	}()
	return func() {
		_ = server.Close()
		_ = listener.Close() // Serve may not have started
	}
}
