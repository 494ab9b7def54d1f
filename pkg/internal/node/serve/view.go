package serve

import (
	"context"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/node/kubeproxy"
	"github.com/yurtadm/yurtadm/pkg/internal/node/lanaddress"
	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	siteservices "github.com/yurtadm/yurtadm/pkg/internal/node/services"
	"github.com/yurtadm/yurtadm/pkg/internal/node/view"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func (s *services) startView(ctx context.Context, cache *siteservices.Cache) (stop func(), err error) {
	hub := view.Upstream{Scheme: "http", Host: loopback(s.host.YurthubPort).String(), Transport: &http.Transport{IdleConnTimeout: time.Minute}}
	direct := view.Upstream{Scheme: "https", Host: loopback(s.host.BalancerPort).String(), Transport: s.transport}
	handler := cache.Handler(view.Handler(func() view.Upstream {
		if s.edge.Load() {
			return hub
		}
		return direct
	}))
	port, err := listen(ctx, loopback(s.host.ViewPort))
	if err != nil {
		return nil, err
	}
	socket, err := view.Listen(s.host.ViewSocket)
	if err != nil {
		_ = port.Close()
		return nil, err
	}
	stopPort, stopSocket := s.serveHTTP(port, s.httpServer(handler)), s.serveHTTP(socket, s.httpServer(handler))
	return func() { stopPort(); stopSocket() }, nil
}

// startSiteServices caches the Services of the node's site, and answers at their LAN addresses.
func (s *services) startSiteServices(ctx context.Context) (cache *siteservices.Cache, stop func()) {
	host := &hostNetwork{nodes: network.NodesFile{Dir: s.host.PodNetworkStateDir}}
	speaker := &lanaddress.Speaker{
		Node: s.name, Services: func() []siteservices.LANService { return cache.LANServices() }, LANs: host.currentLANs, Log: s.log,
		CanForward: func() bool { return !network.IsChainEmpty(kubeproxy.Table, kubeproxy.Chain) },
	}
	cache = siteservices.New(siteservices.Options{
		API: watch.Client{URL: s.api.URL, Transport: s.sharedTransport, Log: s.log}, Node: s.name, Dir: s.host.ServicesDir, IsOnline: s.balancer.HasReady,
		Topology: func() siteservices.Topology {
			topology := host.topology(len(cache.LANServices()) > 0, speaker.InUse())
			topology.Address, topology.Edge, topology.LostPeers = *s.address.Load(), s.edge.Load(), s.lostPeers()
			return topology
		},
	})
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { cache.Run(ctx) })
	if s.host.Root != "" { // Tests leave it empty, so that this machine sends no ARP.
		running.Go(func() { speaker.Run(ctx) })
		go condition.Report(ctx, s.api, s.name, nodeconfig.LANAddressCondition, speaker.Problem)
	}
	return cache, func() { cancel(); running.Wait() }
}

// hostNetwork reads what the pod network and the kernel know of the host's surroundings.
type hostNetwork struct {
	mu                  sync.Mutex
	nodes               network.NodesFile
	state               network.State
	lans                lanaddress.LANs
	stateRead, lansRead time.Time
}

// maxNetworkAge is how long a hostNetwork reuses what is costly to read.
const maxNetworkAge = 2 * time.Second

func (h *hostNetwork) topology(needsLANs bool, usedByOtherDevices []netip.Addr) siteservices.Topology {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.nodes.Reload() || time.Since(h.stateRead) > maxNetworkAge {
		h.state, _ = network.ReadState(h.nodes.Dir) // reloadLoop reports a failure.
		h.stateRead = time.Now()
	}
	if needsLANs || h.lansRead.IsZero() {
		h.refreshLANs()
	}
	lans := h.lans
	lans.InUse = usedByOtherDevices
	return siteservices.Topology{Nodes: h.nodes.Nodes, PodSubnet: h.state.PodSubnet, LANs: lans}
}

func (h *hostNetwork) currentLANs() lanaddress.LANs {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.refreshLANs()
	return h.lans
}

// refreshLANs keeps the last result after a failure, such as an interface that disappears while it is read.
func (h *hostNetwork) refreshLANs() {
	if time.Since(h.lansRead) <= maxNetworkAge {
		return
	}
	if lans, err := lanaddress.ReadLANs(h.nodes.Nodes); err == nil {
		h.lans, h.lansRead = lans, time.Now()
	}
}
