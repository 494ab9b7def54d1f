// Package network joins the nodes' pod ranges by VXLAN. All that carries traffic lives in the
// kernel and stays there when the daemon stops.
package network

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"sigs.k8s.io/knftables"
)

// Daemon is the pod network of one node.
type Daemon struct {
	NodeName                 string
	PodSubnet, ServiceSubnet netip.Prefix
	// StateDir is a folder on the host.
	StateDir string
	// Resync is how often it mends what others have changed.
	Resync time.Duration
	Log    *slog.Logger
}

// Run keeps the host's links, routes and rules in line with the nodes, and calls ready when they
// first are, if need be with the nodes that it last knew. It returns an error when it cannot,
// which makes its pod unready.
func (d Daemon) Run(ctx context.Context, updates <-chan Nodes, ready func() error) error {
	if !d.PodSubnet.Addr().Is4() || !d.ServiceSubnet.Addr().Is4() {
		return fmt.Errorf("the pod range %s and the service range %s must both be IPv4", d.PodSubnet, d.ServiceSubnet)
	}
	nft, err := knftables.New(knftables.IPv4Family, Table)
	if err != nil {
		return fmt.Errorf("the pod network needs nftables: %w", err)
	}
	nodes, err := loadNodes(d.StateDir)
	if err != nil {
		d.Log.Warn("cannot start from the saved nodes", "cause", err)
	}
	var (
		up, fresh bool   // fresh says that the nodes are from the API
		ruled     []Node // whom the rules were last written for: this node, and then its peers
		retry     <-chan time.Time
	)
	if _, known := nodes[d.NodeName]; known {
		retry = time.After(0)
	}
	for resync := time.Tick(d.Resync); ; {
		select {
		case <-ctx.Done():
			return nil
		case nodes = <-updates:
			fresh = true
		case <-retry:
		case <-resync:
			ruled = nil
		}
		self, known := nodes[d.NodeName]
		if !known {
			d.Log.Info("waiting for the API to show this node with an IPv4 InternalIP and podCIDR", "node", d.NodeName)
			continue
		}
		peers := d.peersOf(self, nodes)
		err := d.locked(func() error {
			if site := append([]Node{self}, peers...); !slices.Equal(site, ruled) {
				if err := d.ensureRules(ctx, nft, self, peers); err != nil {
					return fmt.Errorf("write the nftables table %s: %w", Table, err)
				}
				if err := forgetStrangers(site); err != nil {
					d.Log.Warn("cannot end the VXLAN flows of hosts that are no peers", "cause", err)
				}
				ruled = site
			}
			if err := d.apply(self, peers); err != nil || !fresh {
				return err
			}
			return saveNodes(d.StateDir, nodes)
		})
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && !up && !fresh:
			// The host may not have its address yet, or the API may know better.
			d.Log.Warn("cannot start from the saved nodes", "cause", err)
			retry = time.After(2 * time.Second)
		case up && errors.Is(err, errNoAddress):
			// A link that is down for a while is no reason to restart.
			d.Log.Warn("the pod network stays as it is", "cause", err)
		case err != nil:
			return err
		case !up:
			d.Log.Info("the pod network is up", "podCIDR", self.PodCIDR, "nodes", len(nodes))
			if err := ready(); err != nil {
				return err
			}
			up = true
		}
	}
}

func (d Daemon) apply(self Node, peers []Node) error {
	if !d.inPodSubnet(self) {
		return fmt.Errorf("the node's podCIDR %s is outside the pod range %s: check the ConfigMap yurtadm-network", self.PodCIDR, d.PodSubnet)
	}
	link, err := ensureDevice(self)
	if err != nil {
		return fmt.Errorf("link %s: %w", Device, err)
	}
	if err := d.ensurePeers(link, self, peers); err != nil {
		return fmt.Errorf("link %s: %w", Device, err)
	}
	return WriteState(d.StateDir, self.PodCIDR, link.Attrs().MTU)
}

// peersOf returns the nodes that self exchanges pods' packets with, in a fixed order.
func (d Daemon) peersOf(self Node, nodes Nodes) (peers []Node) {
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		// A Node with this host's address is an earlier name of it.
		if node := nodes[name]; node.Address != self.Address && d.inPodSubnet(node) && !node.PodCIDR.Overlaps(self.PodCIDR) {
			peers = append(peers, node)
		}
	}
	return peers
}

func (d Daemon) inPodSubnet(node Node) bool {
	return d.PodSubnet.Contains(node.PodCIDR.Addr()) && node.PodCIDR.Bits() >= d.PodSubnet.Bits()
}

// locked has the old and the new pod of an upgrade take turns. A lock held for life would keep the
// new one from proving itself before the old one goes.
func (d Daemon) locked(change func() error) error {
	lock := flock.New(filepath.Join(d.StateDir, "lock"))
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("lock %s: %w", lock.Path(), err)
	}
	defer lock.Close()
	return change()
}
