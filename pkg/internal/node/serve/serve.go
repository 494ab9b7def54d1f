// Package serve runs yurt-node's services on a host, as configured in its settings file.
package serve

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/balancer"
	"github.com/yurtadm/yurtadm/pkg/internal/node/bookmarks"
	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/node/deltastore"
	"github.com/yurtadm/yurtadm/pkg/internal/node/hostdns"
	"github.com/yurtadm/yurtadm/pkg/internal/node/hostnet"
	"github.com/yurtadm/yurtadm/pkg/internal/node/hostsmount"
	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/node/podroute"
	"github.com/yurtadm/yurtadm/pkg/internal/node/policy"
	"github.com/yurtadm/yurtadm/pkg/internal/node/portguard"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/node/revocation"
	"github.com/yurtadm/yurtadm/pkg/internal/node/ruleset"
	"github.com/yurtadm/yurtadm/pkg/internal/node/sandbox"
	"github.com/yurtadm/yurtadm/pkg/internal/node/site"
	"github.com/yurtadm/yurtadm/pkg/internal/node/systemd"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/node/tunnel"
	"github.com/yurtadm/yurtadm/pkg/internal/node/view"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

type services struct {
	host      Host
	log       *slog.Logger
	balancer  *balancer.Balancer
	transport *trust.Transport // as the kubelet
	// sharedTransport also acts as the kubelet. It carries yurthub's requests and this program's watches on one connection.
	sharedTransport   http.RoundTripper
	api               watch.Client
	adminAPI          watch.Client        // works only on a control plane
	tunnelAgentProxy  *tunnel.AgentProxy  // forwards this host's tunnels to the control planes
	tunnelServerProxy *tunnel.ServerProxy // accepts tunnels on a control plane
	revokedNodes      *revocation.List

	edge      atomic.Bool
	criSocket atomic.Pointer[string]
	// runtimeFromYurtadm is true if yurtadm has installed the container runtime.
	runtimeFromYurtadm atomic.Bool
	// membership is nil until startAddressWatchAndGossip has run, and on a control plane.
	membership atomic.Pointer[site.Membership]
	// ownImageStore is the address of this host's image store, or nil.
	ownImageStore atomic.Pointer[netip.AddrPort]
	// pendingControlPlanes is the cluster's list of control planes, until it is saved in the settings file.
	pendingControlPlanes atomic.Pointer[[]nodeconfig.Endpoint]

	// settingsLock is held while the settings file is edited.
	settingsLock sync.Mutex
	address      atomic.Pointer[netip.Addr] // the node's

	name             string // the node's
	appliedSettings  []byte // the current settings
	stopClusterWatch func() // nil unless the cluster's list of control planes is watched
	// controlPlaneServer serves the image store, the tunnels and the authorization webhook that denies revoked nodes.
	// podBalancer is the API load balancer for pods.
	controlPlaneServer, podBalancer rebindableService
}

func newServices(host Host, log *slog.Logger) *services {
	s := &services{
		host:         host,
		log:          log,
		balancer:     balancer.New(host.CACert, balancer.DefaultTiming(), log),
		transport:    &trust.Transport{CAFile: host.CACert, Identity: host.KubeletIdentity},
		revokedNodes: &revocation.List{File: host.RevokedNodesFile},
	}
	// An edge node's Lease keeps this connection busy, so it sends a ping only in an outage.
	s.sharedTransport = &bookmarks.Transport{Next: &trust.Transport{CAFile: host.CACert, Identity: host.KubeletIdentity, HTTP2: true, PingAfter: 15 * time.Second}}
	s.api = watch.Client{URL: "https://" + loopback(host.BalancerPort).String(), Transport: s.transport, Log: log}
	s.tunnelAgentProxy = &tunnel.AgentProxy{IsUnreachable: s.balancer.IsUnreachable, Log: log}
	s.tunnelServerProxy = &tunnel.ServerProxy{
		Server:                 "https://" + loopback(host.TunnelServerPort).String(),
		Transport:              &trust.Transport{CAFile: host.CACert, Identity: host.KubeletIdentity, HTTP2: true},
		CheckRevoked:           s.revokedNodes.Check,
		CloseOlderTunnelsAfter: 3 * time.Second,
		Log:                    log,
	}
	s.adminAPI = watch.Client{URL: s.api.URL, Transport: &trust.Transport{CAFile: host.CACert, Identity: host.AdminKubeconfig}, Log: log}
	s.tunnelServerProxy.Pods = &podroute.Router{API: s.adminAPI, Site: network.NodesFile{Dir: host.PodNetworkStateDir}, HasTunnel: s.tunnelServerProxy.HasTunnel}
	s.controlPlaneServer.start, s.podBalancer.start = s.startControlPlane, s.startPodBalancer
	return s
}

// Run serves until ctx ends, and calls listening once every port is open. portFilterProblem is the function that
// Harden returned, which reports any problem with the filter that reserves loopback ports for root. Tests pass nil,
// and Run then leaves the machine's network configuration alone.
func Run(ctx context.Context, host Host, log *slog.Logger, portFilterProblem func() portguard.Problem, listening func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := newServices(host, log)
	defer s.controlPlaneServer.close()
	defer s.podBalancer.close()

	yurthubListener := s.listenForYurthub(ctx)
	api, err := listen(ctx, loopback(host.BalancerPort))
	if err != nil {
		return fmt.Errorf("start the API balancer: %w", err)
	}
	if err := s.reload(ctx); err != nil {
		_ = api.Close()
		return err
	}
	go s.balancer.Serve(ctx, api)

	// The image proxy serves the kubelet's CRI image service, so that imagePullPolicy: Always works offline.
	images, stopImages, err := s.startImageProxy(ctx)
	if err != nil {
		return fmt.Errorf("start the image proxy: %w", err)
	}
	defer stopImages()
	s.startCertAndCacheCleanup(ctx)
	s.startHostSettings(ctx)
	s.configureMemory(ctx)

	mirror, err := listen(ctx, loopback(host.MirrorPort))
	if err != nil {
		return fmt.Errorf("start the image mirror: %w", err)
	}
	// containerd gives up on a pull that makes no progress for five minutes.
	remote := &registry.Remote{Stores: s.imageStoreEndpoints, Transport: s.transport, StallTimeout: 15 * time.Second, RetryTimeout: 5 * time.Minute, Log: log}
	upstream := s.startDownloads(ctx, remote)
	blobs := registry.Handler(log, registry.OCILayout(host.StoreDir), deltastore.Local(host.StoreDir), upstream)
	defer s.serveHTTP(s.withMirrorTLS(mirror), s.httpServer(upstream.WrapMirror(images.ObserveMirror(blobs))))()

	agents, err := listen(ctx, loopback(host.TunnelPort))
	if err != nil {
		return fmt.Errorf("start the tunnel: %w", err)
	}
	go s.tunnelAgentProxy.Serve(ctx, agents)

	serviceCache, stopCache := s.startSiteServices(ctx)
	defer stopCache()
	defer s.startYurthubProxy(ctx, yurthubListener, serviceCache)()
	stopView, err := s.startView(ctx, serviceCache)
	if err != nil {
		return fmt.Errorf("start the API view: %w", err)
	}
	defer stopView()

	if socket, err := view.Listen(hostdns.Socket(host.ViewSocket)); err != nil {
		log.Error("cannot forward DNS queries to the host's resolvers", "cause", err) // Most hosts do not need it.
	} else {
		defer s.serveHTTP(socket, s.httpServer(&hostdns.Forwarder{KubeletConfig: host.KubeletConfig, Port: hostdns.Port}))()
	}

	// This stops the pod sandboxes whose addresses are outside the node's pod CIDR.
	sandboxes := &sandbox.Reconciler{CNIConfig: host.CNIConfig, IPAMDir: host.IPAMDir, Socket: func() string { return *s.criSocket.Load() }, Log: log}
	go sandboxes.Run(ctx)
	s.startAddressWatchAndGossip(ctx)
	go s.keepRemoteLink(ctx)
	// This reports problems with enforcing NetworkPolicies.
	go policy.ReportProblems(ctx, s.api, s.name, host.PodNetworkStateDir)

	if portFilterProblem != nil {
		go condition.Report(ctx, s.api, s.name, nodeconfig.PortFilterCondition, func() condition.Problem { return condition.Problem(portFilterProblem()) })
		// Like Harden, these change the host itself.
		go condition.Report(ctx, s.api, s.name, nodeconfig.HostNetworkCondition, hostnet.Start(ctx, log))
		// This restarts the units that have lost their bind mount of /etc/hosts.
		go (&hostsmount.Watcher{Root: host.Root, MainPID: systemd.MainPID, Restart: systemd.TryRestart, Log: log}).Run(ctx)
		// This restores the rules of kube-proxy and of hostPorts after another program has flushed them.
		go ruleset.New(sandboxes.Socket, log).Run(ctx)
	}

	awaitSavedTime := s.keepTime(ctx)
	defer awaitSavedTime()

	listening()
	s.reloadLoop(ctx)
	return nil
}

// syncAPIBalancerForPods serves the balancer on the address to which the pod network routes the Service "kubernetes".
func (s *services) syncAPIBalancerForPods(ctx context.Context) error {
	state, err := network.ReadState(s.host.PodNetworkStateDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return s.podBalancer.rebind(ctx, state.PodCIDR.Addr())
}

func (s *services) startPodBalancer(ctx context.Context, addr netip.Addr) (stop func(), err error) {
	listener, err := listen(ctx, netip.AddrPortFrom(addr, s.host.BalancerPort))
	if err != nil {
		return nil, fmt.Errorf("start the API balancer for pods: %w", err)
	}
	ctx, stop = context.WithCancel(ctx)
	go s.balancer.Serve(ctx, listener)
	return stop, nil
}

func (s *services) imageStoreEndpoints() []nodeconfig.Endpoint {
	stores := s.balancer.RankedEndpoints()
	for i, api := range stores {
		stores[i] = api.ImageStoreEndpoint()
	}
	return stores
}
