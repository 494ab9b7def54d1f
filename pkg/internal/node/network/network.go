// Package network connects the nodes' podCIDRs by VXLAN. The data path is in the kernel, and keeps
// working when the daemon stops.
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

// Daemon manages the pod network of one node.
type Daemon struct {
	NodeName                 string
	PodSubnet, ServiceSubnet netip.Prefix
	// StateDir is a directory on the host.
	StateDir string
	// Resync is how often changes that other programs made are repaired.
	Resync time.Duration
	// Policy is nil if NetworkPolicies are not enforced.
	Policy PolicyEnforcer
	Log    *slog.Logger
}

// Run reconciles the host's links, routes and rules with the nodes, and calls ready after the first
// success. Until the API is reachable it uses the saved node list. On failure it returns an error,
// which makes its pod unready.
func (d Daemon) Run(ctx context.Context, updates <-chan Nodes, ready func() error) error {
	if !d.PodSubnet.Addr().Is4() || !d.ServiceSubnet.Addr().Is4() {
		return fmt.Errorf("the pod subnet %s and the service subnet %s must both be IPv4", d.PodSubnet, d.ServiceSubnet)
	}
	nft, err := knftables.New(knftables.IPv4Family, NftablesTable)
	if err != nil {
		return fmt.Errorf("the pod network needs nftables: %w", err)
	}
	nodes, err := loadNodes(d.StateDir)
	if err != nil {
		d.Log.Warn("cannot start from the saved node list", "cause", err)
	}
	var (
		isReady, fromAPI bool   // fromAPI is false while the nodes are the saved ones
		rulesNodes       []Node // the nodes that the rules were last written for: this node, then its peers
		retry            <-chan time.Time
		local            localAddresses // this host's and its peers' addresses, as learned without the API
	)
	if _, known := nodes[d.NodeName]; known {
		retry = time.After(0)
	}
	if local, err = readLocalAddresses(d.StateDir); err != nil {
		d.Log.Warn("cannot read the addresses that yurt-node has learned", "cause", err)
	}
	var policyChanged <-chan struct{}
	if d.Policy != nil {
		policyChanged = d.Policy.Changed()
	}
	rulesFlushedCheck := time.Tick(FlushCheckInterval)
	for resync, poll := time.Tick(d.Resync), time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return nil
		case nodes = <-updates:
			fromAPI = true
		case <-retry:
		case <-policyChanged:
		case <-rulesFlushedCheck:
			if rulesNodes == nil || HasRules() {
				continue
			}
			rulesNodes = nil
		case <-poll:
			latest, _ := readLocalAddresses(d.StateDir) // The API's addresses replace those of an invalid file.
			if latest.equal(local) {
				continue
			}
			local = latest
		case <-resync:
			rulesNodes = nil
		}
		current := local.override(nodes, d.NodeName, isOnHost)
		self, known := current[d.NodeName]
		if !known {
			d.Log.Info("waiting for this Node to have an IPv4 InternalIP and podCIDR", "node", d.NodeName)
			continue
		}
		peers := d.selectPeers(self, current)
		err := d.withLock(func() error {
			site := append([]Node{self}, peers...)
			rewrite := !slices.Equal(site, rulesNodes)
			if d.Policy != nil {
				d.Policy.Sync(ctx, nft, self, rewrite)
			}
			if rewrite {
				if err := d.ensureRules(ctx, nft, self, peers); err != nil {
					return fmt.Errorf("write the nftables table %s: %w", NftablesTable, err)
				}
				if err := deleteNonPeerFlows(site); err != nil {
					d.Log.Warn("cannot delete the VXLAN conntrack entries of hosts that are not peers", "cause", err)
				}
				rulesNodes = site
			}
			if err := d.apply(self, peers); err != nil || !fromAPI {
				return err
			}
			return d.save(nodes)
		})
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && !isReady && !fromAPI:
			// The host may not have its address yet, or the saved node list may be outdated.
			d.Log.Warn("cannot start from the saved node list", "cause", err)
			retry = time.After(2 * time.Second)
		case errors.Is(err, errNoAddress):
			// An interface that is temporarily down, or waits for DHCP, is no reason to restart.
			d.Log.Warn("skipping the pod network update", "cause", err)
			retry = time.After(5 * time.Second)
		case err != nil:
			return err
		case !isReady:
			d.Log.Info("the pod network is up", "podCIDR", self.PodCIDR, "nodes", len(nodes))
			if err := ready(); err != nil {
				return err
			}
			isReady = true
		}
	}
}

// save ignores a failure if only the names of the NetworkPolicy rules have changed. Otherwise the cluster's first
// policy, or the deletion of its last, would stop the daemon on a full disk before it has updated the rules.
func (d Daemon) save(nodes Nodes) error {
	err := saveNodes(d.StateDir, nodes)
	if err == nil {
		return nil
	}
	isSameExceptRules := func(a, b Node) bool {
		a.PolicyRulesConfigMap = b.PolicyRulesConfigMap
		return a == b
	}
	if saved, loadErr := loadNodes(d.StateDir); loadErr != nil || !maps.EqualFunc(saved, nodes, isSameExceptRules) {
		return err
	}
	d.Log.Warn("cannot save the node list", "cause", err)
	return nil
}

func (d Daemon) apply(self Node, peers []Node) error {
	if !d.inPodSubnet(self) {
		return fmt.Errorf("the node's podCIDR %s is outside the pod subnet %s: check the ConfigMap yurtadm-network", self.PodCIDR, d.PodSubnet)
	}
	link, err := ensureDevice(self, d.maxMTU(self))
	if err != nil {
		return fmt.Errorf("link %s: %w", VXLANDevice, err)
	}
	if err := d.ensurePeers(link, self, peers); err != nil {
		return fmt.Errorf("link %s: %w", VXLANDevice, err)
	}
	return WriteState(d.StateDir, State{PodCIDR: self.PodCIDR, MTU: link.Attrs().MTU, PodSubnet: d.PodSubnet})
}

// selectPeers returns the nodes that self exchanges pod traffic with, in a fixed order.
func (d Daemon) selectPeers(self Node, nodes Nodes) (peers []Node) {
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		// Another Node with this host's address is the same host under an earlier name.
		if node := nodes[name]; node.Address != self.Address && d.inPodSubnet(node) && !node.PodCIDR.Overlaps(self.PodCIDR) {
			peers = append(peers, node)
		}
	}
	return peers
}

func (d Daemon) inPodSubnet(node Node) bool {
	return d.PodSubnet.Contains(node.PodCIDR.Addr()) && node.PodCIDR.Bits() >= d.PodSubnet.Bits()
}

// withLock serializes changes between the old and the new pod during an upgrade. If the lock were held
// until exit, the new pod could not become ready before the old one is deleted.
func (d Daemon) withLock(change func() error) error {
	lock := flock.New(filepath.Join(d.StateDir, "lock"))
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("lock %s: %w", lock.Path(), err)
	}
	defer lock.Close()
	return change()
}
