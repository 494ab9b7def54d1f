package serve

import (
	"context"
	"crypto/tls"
	"net"
	"net/netip"

	"github.com/yurtadm/yurtadm/pkg/internal/node/hubproxy"
	"github.com/yurtadm/yurtadm/pkg/internal/node/migrate"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodelease"
	siteservices "github.com/yurtadm/yurtadm/pkg/internal/node/services"
	"github.com/yurtadm/yurtadm/pkg/internal/node/systemd"
	"github.com/yurtadm/yurtadm/pkg/internal/node/view"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
)

// listenForYurthub must come before the load balancer listens, or yurthub could connect to that instead. It returns nil
// after a failure, since the node also works without the proxy.
func (s *services) listenForYurthub(ctx context.Context) net.Listener {
	if s.host.Root == "" { // The host's files, such as yurthub's configuration, must be left alone.
		return nil
	}
	listener, err := listen(ctx, netip.AddrPortFrom(netip.MustParseAddr(hubproxy.Address), s.host.BalancerPort))
	if err != nil {
		s.log.Error("cannot start the proxy for yurthub", "cause", err)
		return nil
	}
	return listener
}

// startYurthubProxy takes the listener of listenForYurthub. The proxy limits yurthub to the cache's scope: the Services
// and EndpointSlices that this node needs.
func (s *services) startYurthubProxy(ctx context.Context, listener net.Listener, cache *siteservices.Cache) (stop func()) {
	if listener == nil {
		return func() {}
	}
	var config *tls.Config
	if s.edge.Load() {
		config = s.configureYurthub(ctx)
	}
	if config == nil {
		_ = listener.Close()
		return func() {}
	}
	go nodelease.TrimManagedFields(ctx, watch.Client{URL: s.api.URL, Transport: s.sharedTransport}, s.name)
	transport := nodelease.Observer{Next: s.sharedTransport, OnRenewal: s.balancer.ReportAPIWriteResult}
	api := view.Upstream{Scheme: "https", Host: loopback(s.host.BalancerPort).String(), Transport: transport}
	return s.serveHTTP(tls.NewListener(listener, config), s.httpServer(hubproxy.New(api, cache.Scope)))
}

// configureYurthub returns the proxy's TLS settings, or nil.
func (s *services) configureYurthub(ctx context.Context) *tls.Config {
	if err := (migrate.Host{Root: s.host.Root}).EnsureYurthubCertificate(); err != nil {
		s.log.Warn("cannot write yurthub's first certificate, so it waits for one from the cluster", "cause", err)
	}
	config, changed, err := hubproxy.Configure(s.host.Root, s.name)
	if changed {
		err = systemd.TryRestart(ctx, []string{systemd.Yurthub})
	}
	if err != nil {
		s.log.Error("cannot make yurthub use its proxy, so it receives the Services of all sites", "cause", err)
	}
	return config
}
