// Package podroute finds the pods in other sites that serve an address, and the nodes that may receive connections to
// them. It asks the API for each new connection, so a control plane needs no watch on the fleet's nodes and pods.
package podroute

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	// lookupTimeout is the longest that an overloaded API delays a connection which needs no tunnel.
	lookupTimeout = 3 * time.Second
	// reuseFor makes a burst of connections share one lookup.
	reuseFor = time.Second
)

// Target is a pod's port.
type Target struct {
	// Node has the pod's address in its pod CIDR. It is empty for a pod in the control plane's own site.
	Node    string
	Address netip.AddrPort
}

// Router runs on a control plane.
type Router struct {
	// API must be allowed to read pods.
	API watch.Client
	// Site has the nodes that the pod network reaches from this host.
	Site      network.NodesFile
	HasTunnel func(node string) bool

	mu     sync.Mutex
	recent map[netip.AddrPort]func() ([]Target, error)
}

// Targets returns the pods to try for the address of a pod or a Service, in random order. They are either all in this
// site, or all in others. It returns none if the address is to be dialed as it is.
func (r *Router) Targets(ctx context.Context, address netip.AddrPort) ([]Target, error) {
	targets, err := r.sharedLookup(ctx, address)()
	targets = slices.Clone(targets)
	shuffle(targets)
	return targets, err
}

func (r *Router) sharedLookup(ctx context.Context, address netip.AddrPort) func() ([]Target, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if shared, found := r.recent[address]; found {
		return shared
	}
	if r.recent == nil {
		r.recent = map[netip.AddrPort]func() ([]Target, error){}
	}
	r.Site.Reload()
	l := lookup{api: r.API, site: r.Site.Nodes, hasTunnel: r.HasTunnel}
	r.recent[address] = sync.OnceValues(func() ([]Target, error) {
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		targets, err := l.targets(ctx, address)
		time.AfterFunc(reuseFor, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			delete(r.recent, address)
		})
		return targets, err
	})
	return r.recent[address]
}

// CheckNodeName rejects a name that is the address of a pod or a Service, since konnectivity-server would send that
// address's traffic to the node. Such a node gets no serving certificate either, so it has no use for a tunnel.
func (r *Router) CheckNodeName(ctx context.Context, name string) error {
	if addr, err := netip.ParseAddr(name); err == nil {
		return r.checkOutsideSubnets(ctx, addr)
	}
	return nil
}

func (r *Router) checkOutsideSubnets(ctx context.Context, addr netip.Addr) error {
	var cluster nodeconfig.Cluster
	source, err := watch.Get[watch.ConfigMap](ctx, r.API, "/api/v1/namespaces/kube-system/configmaps/"+nodeconfig.NodesConfigMap)
	if err == nil {
		err = yaml.Unmarshal([]byte(source.Data[nodeconfig.ClusterKey]), &cluster)
	}
	if err != nil {
		return fmt.Errorf("cannot check that the node's name %s is outside the cluster's subnets: %w", addr, err)
	}
	if cluster.PodSubnet.Contains(addr) || cluster.ServiceSubnet.Contains(addr) {
		return fmt.Errorf("the node's name %s is an address in the pod or service subnet; join it again with another --node-name", addr)
	}
	return nil
}

func shuffle[T any](items []T) {
	rand.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
}
