// Package serve runs a host's API balancer, image mirror and image store from its settings file.
package serve

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/balancer"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/node/replica"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const reloadPeriod = 500 * time.Millisecond

// Host says where things are on a host.
type Host struct {
	ConfigFile, StoreDir                string
	CACert, ServingCert, ServingKey     string
	Kubelet                             trust.Kubelet
	BalancerPort, MirrorPort, StorePort uint16
}

// DefaultHost returns a host as yurtadm sets it up.
func DefaultHost() Host {
	return Host{
		ConfigFile:  nodeconfig.File,
		StoreDir:    nodeconfig.StoreDir,
		CACert:      nodeconfig.CACert,
		ServingCert: nodeconfig.APIServerCert,
		ServingKey:  nodeconfig.APIServerKey,
		Kubelet: trust.Kubelet{
			CertFile:            nodeconfig.KubeletCert,
			Kubeconfig:          nodeconfig.KubeletKubeconfig,
			BootstrapKubeconfig: nodeconfig.BootstrapKubeconfig,
		},
		BalancerPort: nodeconfig.BalancerPort,
		MirrorPort:   nodeconfig.MirrorPort,
		StorePort:    nodeconfig.StorePort,
	}
}

type services struct {
	host      Host
	log       *slog.Logger
	balancer  *balancer.Balancer
	transport *trust.Transport // as the kubelet

	applied   []byte     // the settings in force
	storeAddr netip.Addr // invalid while no store runs
	stopStore func()
}

// Run serves until ctx ends, and calls listening once every port is open.
func Run(ctx context.Context, host Host, log *slog.Logger, listening func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &services{
		host:      host,
		log:       log,
		balancer:  balancer.New(host.CACert, balancer.DefaultTiming(), log),
		transport: &trust.Transport{CAFile: host.CACert, Identity: host.Kubelet},
		stopStore: func() {},
	}
	defer func() { s.stopStore() }()
	if err := s.reload(ctx); err != nil {
		return err
	}

	api, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(loopback(host.BalancerPort)))
	if err != nil {
		return fmt.Errorf("start the API balancer: %w", err)
	}
	go s.balancer.Serve(ctx, api)

	mirror, err := net.Listen("tcp", loopback(host.MirrorPort).String())
	if err != nil {
		return fmt.Errorf("start the image mirror: %w", err)
	}
	// containerd gives up on a pull that makes no progress for five minutes.
	remote := &registry.Remote{Stores: s.stores, Transport: s.transport, Stall: 15 * time.Second, Patience: 5 * time.Minute, Log: log}
	defer s.serveHTTP(mirror, registry.Handler(log, registry.Layout(host.StoreDir), remote))()

	listening()
	s.follow(ctx)
	return nil
}

// follow keeps the last good settings while the file is bad.
func (s *services) follow(ctx context.Context) {
	var last string
	for ticks := time.Tick(reloadPeriod); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		switch err := s.reload(ctx); {
		case err == nil:
			last = ""
		case err.Error() != last:
			last = err.Error()
			s.log.Error("cannot apply the new settings", "cause", err)
		}
	}
}

func (s *services) reload(ctx context.Context) error {
	data, err := os.ReadFile(s.host.ConfigFile)
	if err != nil {
		return fmt.Errorf("read the settings that yurtadm writes: %w", err)
	}
	if s.applied != nil && bytes.Equal(data, s.applied) {
		return nil
	}
	config, err := nodeconfig.Parse(data)
	if err != nil {
		return fmt.Errorf("%s: %w", s.host.ConfigFile, err)
	}
	s.balancer.SetBackends(ctx, config.ControlPlanes, config.Address)
	var storeAddr netip.Addr
	if config.ServeStore {
		storeAddr = config.Address
	}
	if err := s.moveStore(ctx, storeAddr); err != nil {
		return err
	}
	s.applied = data
	s.log.Info("applied the settings", "controlPlanes", config.ControlPlanes, "serveStore", config.ServeStore)
	return nil
}

// moveStore has the image store run at addr, or nowhere if that is the zero address.
func (s *services) moveStore(ctx context.Context, addr netip.Addr) error {
	if addr == s.storeAddr {
		return nil
	}
	s.stopStore()
	s.storeAddr, s.stopStore = netip.Addr{}, func() {}
	if !addr.IsValid() {
		return nil
	}
	self := netip.AddrPortFrom(addr, s.host.StorePort)
	listener, err := (&net.ListenConfig{Control: freeBind}).Listen(ctx, "tcp", self.String())
	if err != nil {
		return fmt.Errorf("start the image store: %w", err)
	}
	listener = tls.NewListener(listener, trust.ServerConfig(s.host.CACert, s.host.ServingCert, s.host.ServingKey))
	guard := &registry.Guard{API: "https://" + loopback(s.host.BalancerPort).String(), Transport: s.transport, Log: s.log}
	stopServing := s.serveHTTP(listener, registry.StoreHandler(registry.Layout(s.host.StoreDir), guard))

	ctx, stopReplica := context.WithCancel(ctx)
	peers := func() []nodeconfig.Endpoint {
		return slices.DeleteFunc(s.stores(), func(store nodeconfig.Endpoint) bool { return store.String() == self.String() })
	}
	go (&replica.Replica{Dir: s.host.StoreDir, Peers: peers, Transport: s.transport, Log: s.log}).Run(ctx)

	s.storeAddr, s.stopStore = addr, func() { stopReplica(); stopServing() }
	return nil
}

func (s *services) stores() []nodeconfig.Endpoint {
	stores := s.balancer.Ranked()
	for i, api := range stores {
		stores[i] = api.Store()
	}
	return stores
}

func (s *services) serveHTTP(listener net.Listener, handler http.Handler) (stop func()) {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    32 << 10,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.log.Error("stopped serving", "address", listener.Addr(), "cause", err)
		}
	}()
	return func() { _ = server.Close() }
}

// freeBind lets the store listen at boot before the host has its address, so that the balancer and
// the kubelet need not wait for the network.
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
