package share

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync/atomic"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/blobcache"
	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/node/peers"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	syncPeriod = 2 * time.Second
	trimPeriod = time.Minute
)

// Service keeps a Sharer's port open while the node has a site and is on its LAN, and trims the cache.
type Service struct {
	Sharer *Sharer
	TLS    trust.BetweenNodes
	Port   uint16
	// LAN returns the node's address and subnet, or the zero value while it is not connected.
	LAN func() netip.Prefix
	// KnownPeers returns the addresses of the site's nodes. It is not called concurrently.
	KnownPeers   func() []netip.Addr
	CheckRevoked func(context.Context, *x509.Certificate) error

	listening   lanAndSite
	stop        func()
	portProblem atomic.Pointer[condition.Problem]
}

// lanAndSite is where a node shares. It is the zero value for nowhere.
type lanAndSite struct {
	lan  netip.Prefix
	site string
}

// Start opens the port before it returns, so that the first download is shared. The service ends with ctx.
func (s *Service) Start(ctx context.Context) {
	s.sync(ctx)
	go func() {
		defer s.close()
		for syncs, trims := time.Tick(syncPeriod), time.Tick(trimPeriod); ; {
			select {
			case <-ctx.Done():
				return
			case <-syncs:
				s.sync(ctx)
			case <-trims:
				if s.Sharer.Cache.Trim() == nil {
					s.Sharer.diskFull.Store(false)
				}
			}
		}
	}()
}

// Problem returns the reason why this node does not share its downloads, if any.
func (s *Service) Problem() condition.Problem {
	if s.Sharer.diskFull.Load() && s.Sharer.discovery.Load() != nil {
		return condition.Problem{Reason: nodeconfig.ShareDiskFull, Cause: "cannot keep blobs in " + s.Sharer.Cache.Dir + ": " + blobcache.ErrNoRoom.Error()}
	}
	return *cmp.Or(s.portProblem.Load(), &condition.Problem{})
}

func (s *Service) sync(ctx context.Context) {
	var wanted lanAndSite
	// Discovery needs a broadcast address, which IPv6 and the subnets /31 and /32 do not have.
	if site := s.Sharer.Settings().Site; site != "" {
		if lan := s.LAN(); lan.Addr().Is4() && lan.Bits() <= 30 {
			wanted = lanAndSite{lan, site}
		}
	}
	var err error
	if wanted != s.listening {
		if s.close(); wanted.site != "" {
			err = s.listen(ctx, wanted)
		}
	}
	if err == nil {
		s.portProblem.Store(nil)
	} else if s.portProblem.Swap(&condition.Problem{Reason: nodeconfig.SharePortFailed, Cause: err.Error()}) == nil {
		s.Sharer.Log.Error("cannot share downloads with the site's nodes", "cause", err)
	}
}

func (s *Service) listen(ctx context.Context, at lanAndSite) error {
	ca, err := os.ReadFile(s.TLS.CAFile)
	if err != nil {
		return err
	}
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", netip.AddrPortFrom(at.lan.Addr(), s.Port).String())
	if err != nil {
		return fmt.Errorf("listen on TCP port %d: %w", s.Port, err)
	}
	group := peers.Group{LAN: at.lan, Port: s.Port, ID: peers.GroupID(ca, at.site)}
	discovery, err := peers.Listen(ctx, group, func() nodeconfig.RateLimit { return s.Sharer.Settings().RateLimit }, s.KnownPeers)
	if err != nil {
		return errors.Join(fmt.Errorf("listen on UDP port %d: %w", s.Port, err), listener.Close())
	}
	server := &http.Server{
		Handler: s.Sharer.PeerHandler(s.CheckRevoked), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 8 << 10,
		// Any device on the LAN can cause failed handshakes, which must not fill the journal.
		ErrorLog: slog.NewLogLogger(s.Sharer.Log.Handler(), slog.LevelDebug),
	}
	go func() { _ = server.Serve(tls.NewListener(listener, s.TLS.ServerConfig())) }()
	s.Sharer.discovery.Store(discovery)
	s.listening, s.stop = at, func() {
		s.Sharer.discovery.Store(nil)
		_ = errors.Join(discovery.Close(), server.Close(), listener.Close()) // Serve may not have started.
	}
	return nil
}

func (s *Service) close() {
	if s.stop != nil {
		s.stop()
	}
	s.listening, s.stop = lanAndSite{}, nil
}
