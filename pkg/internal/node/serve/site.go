package serve

import (
	"context"
	"net/netip"
	"path/filepath"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/yurtadm/yurtadm/pkg/internal/node/address"
	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/node/cri"
	"github.com/yurtadm/yurtadm/pkg/internal/node/migrate"
	"github.com/yurtadm/yurtadm/pkg/internal/node/site"
	"github.com/yurtadm/yurtadm/pkg/internal/node/systemd"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// startAddressWatchAndGossip moves the node to a new IP address when its host has lost the old one, and gossips with the other nodes of
// its site. A failure of either does not stop the other services. A control plane does neither: yurtadm apply changes
// its address, and it has no site label.
func (s *services) startAddressWatchAndGossip(ctx context.Context) {
	// Root is "/" on a real host. Tests leave it empty, so that this machine's files are not changed.
	if s.host.Root == "" || s.controlPlaneServer.addr.IsValid() {
		return
	}
	watcher := &address.Watcher{
		Root: s.host.Root, SettingsFile: s.host.ConfigFile, PodNetworkStateDir: s.host.PodNetworkStateDir, SettingsLock: &s.settingsLock,
		List: address.ListAssigned, Restart: systemd.TryRestart, Log: s.log,
	}
	go watcher.Run(ctx)
	go watcher.UpdateKubeProxy(ctx, s.api, s.name, func(ctx context.Context) error {
		return address.RestartKubeProxy(ctx, cri.New(*s.criSocket.Load()))
	})
	go condition.Report(ctx, s.api, s.name, nodeconfig.AddressCondition, watcher.Problem)

	membership := &site.Membership{
		Name: s.name, Port: nodeconfig.GossipPort, Period: time.Second, Log: s.log,
		CredentialsFile: filepath.Join(s.host.Root, nodeconfig.StateDir, "site.json"), PodNetworkStateDir: s.host.PodNetworkStateDir,
		LAN: func() netip.Prefix {
			// While the interface is down, the subnet's packets could take a default route over a metered link.
			if own := watcher.Current(); own.Up && own.Broadcast {
				return own.Prefix
			}
			return netip.Prefix{}
		},
		Fetch: func(ctx context.Context) (site.Credentials, error) {
			return site.FetchCredentials(ctx, s.transport, s.imageStoreEndpoints())
		},
	}
	s.membership.Store(membership)
	go membership.Run(ctx)
	go condition.Report(ctx, s.api, s.name, nodeconfig.GossipCondition, membership.Problem)
	go site.NewWitness(membership, s.api).Run(ctx) // It reports the peers that have stopped answering.
	go func() {
		// A host that an earlier yurtadm installed does not allow these ports yet.
		open := func() (struct{}, error) {
			return struct{}{}, migrate.Host{Root: s.host.Root}.OpenSitePorts(ctx, systemd.RunScript)
		}
		if _, err := backoff.Retry(ctx, open); err != nil && ctx.Err() == nil {
			s.log.Error("cannot open the site's ports in the host's firewall", "ports", nodeconfig.SitePorts(), "cause", err)
		}
	}()
}

// lostPeers returns the sorted names of the site's nodes that have stopped answering on the LAN. It is empty on a
// control plane, and before startAddressWatchAndGossip.
func (s *services) lostPeers() []string {
	if membership := s.membership.Load(); membership != nil {
		return membership.Lost()
	}
	return nil
}
