package serve

import (
	"context"
	"net/netip"
	"path/filepath"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/address"
	"github.com/yurtadm/yurtadm/pkg/internal/node/blobcache"
	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/node/downloadsettings"
	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/node/peers"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/node/revocation"
	"github.com/yurtadm/yurtadm/pkg/internal/node/share"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// containerdContentStore is where containerd keeps compressed layers, unless its root directory was changed.
const containerdContentStore = "/var/lib/containerd/io.containerd.content.v1.content"

// startDownloads returns the mirror's source for what this host does not have. On a node, it applies the pool's rate
// limit to remote, and shares downloads with the site.
func (s *services) startDownloads(ctx context.Context, remote *registry.Remote) *share.Sharer {
	path := func(file string) string { return filepath.Join(s.host.Root, file) }
	remote.Limiter = registry.NewLimiter()
	settings := &downloadsettings.Watcher{
		Node: s.name, File: path(nodeconfig.DownloadSettingsFile), PodNetworkStateDir: s.host.PodNetworkStateDir, API: s.api, Period: time.Second,
		OnChange: func(now nodeconfig.DownloadSettings) { remote.Limiter.Set(now.RateLimit.BytesPerSecond()) },
	}
	betweenNodes := trust.BetweenNodes{CAFile: s.host.CACert, Identity: s.host.KubeletIdentity}
	installed := share.Installed{ContentStore: path(containerdContentStore), ReleasesDir: path(release.Dir + "/releases")}
	sharer := &share.Sharer{
		Store: remote, Installed: installed, Settings: settings.Current, OnDownload: settings.NoteDownload, KeepAlive: 20 * time.Second, Log: s.log,
		Peers: &peers.Client{Transport: betweenNodes.Transport(), StallTimeout: remote.StallTimeout, Log: s.log},
		Cache: &blobcache.Cache{
			Dir: path(nodeconfig.BlobCacheDir), MaxBytes: 512 << 20, MaxAge: 7 * 24 * time.Hour, DiskSpace: blobcache.DiskSpace, IsKeptElsewhere: installed.HasBlob,
		},
	}
	isControlPlane := s.controlPlaneServer.addr.IsValid()
	// Tests leave Root empty, so that this machine's files are not changed.
	if s.host.Root == "" || isControlPlane {
		return sharer
	}
	settings.Load()
	go settings.Run(ctx)
	nodes := network.NodesFile{Dir: s.host.PodNetworkStateDir}
	service := &share.Service{
		Sharer: sharer, TLS: betweenNodes, Port: nodeconfig.DownloadSharingPort, LAN: s.currentLAN, CheckRevoked: (&revocation.OnDemand{API: s.api}).Check,
		KnownPeers: func() (addresses []netip.Addr) {
			nodes.Reload()
			for _, node := range nodes.Nodes {
				addresses = append(addresses, node.Address)
			}
			return addresses
		},
	}
	service.Start(ctx)
	go condition.Report(ctx, s.api, s.name, nodeconfig.ShareCondition, service.Problem)
	return sharer
}

// currentLAN asks the kernel, because the first download may start before the address watcher has run. It returns the
// zero value while the interface is down, when the subnet's packets could take a default route over a metered link.
func (s *services) currentLAN() netip.Prefix {
	all, _ := address.ListAssigned() // The address watcher reports a failure.
	for _, own := range all {
		if own.Prefix.Addr() == *s.address.Load() && own.Up && own.Broadcast {
			return own.Prefix
		}
	}
	return netip.Prefix{}
}
