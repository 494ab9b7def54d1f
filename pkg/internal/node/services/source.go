package services

import (
	"context"
	"errors"
	"maps"
	"net/url"
	"strings"
	"sync"

	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// The API paths of the Services and EndpointSlices of all namespaces.
const (
	ServicesPath       = "/api/v1/services"
	EndpointSlicesPath = "/apis/discovery.k8s.io/v1/endpointslices"
)

// siteAndPool has the values of those labels on this node's Node.
type siteAndPool struct {
	Site string `json:"site,omitempty"`
	Pool string `json:"pool,omitempty"`
}

// selector matches the Services and EndpointSlices that exist in the node's site.
func (p siteAndPool) selector() string {
	return nodeconfig.SiteLabel + " in (" + strings.TrimSuffix(nodeconfig.AllSites+","+p.Site, ",") + ")"
}

// snapshot is the node's copy of the API objects, by namespace and name. Nothing in it is ever changed.
type snapshot struct {
	siteAndPool
	services map[string]*service
	slices   map[string]*endpointSlice
}

// isLabeledBySite reports whether the daemon controller has declared that every Service has a site label.
func isLabeledBySite(services map[string]*service) bool {
	api := services[nodeconfig.KubernetesService]
	return api != nil && api.Metadata.Labels[nodeconfig.SiteLabel] == nodeconfig.AllSites
}

// source watches the API for the objects of a node's site.
type source struct {
	api      watch.Client
	node     string
	onChange func(snapshot)

	mu sync.Mutex
	// restart ends the current watches.
	restart func()
	current siteAndPool
}

// run calls onChange with each complete snapshot, until ctx ends.
func (s *source) run(ctx context.Context) {
	s.api.RunWithBackoff(ctx, "the Services", func() error {
		where, err := s.readSiteAndPool(ctx)
		if err != nil {
			return err
		}
		api, err := watch.Search[*service](ctx, s.api, ServicesPath, url.Values{"fieldSelector": {"metadata.namespace=default,metadata.name=kubernetes"}})
		if err == nil {
			s.watch(ctx, where, len(api) == 1 && isLabeledBySite(map[string]*service{api[0].key(): api[0]}))
		}
		return err
	})
}

// readSiteAndPool returns the last known one while the Node does not exist.
func (s *source) readSiteAndPool(ctx context.Context) (siteAndPool, error) {
	node, err := watch.Get[watch.Meta](ctx, s.api, "/api/v1/nodes/"+url.PathEscape(s.node))
	if errors.Is(err, watch.ErrNotFound) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.current, nil
	}
	return siteAndPool{Site: node.Metadata.Labels[nodeconfig.SiteLabel], Pool: node.Metadata.Labels[nodeconfig.PoolLabel]}, err
}

// recheckSiteAndPool restarts the watches if the node has moved to another site or pool. That needs less traffic than a
// watch of the Node.
func (s *source) recheckSiteAndPool(ctx context.Context) error {
	where, err := s.readSiteAndPool(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && s.restart != nil && where != s.current {
		s.restart()
	}
	return err
}

// watch returns when its selector is no longer the right one.
func (s *source) watch(ctx context.Context, where siteAndPool, bySite bool) {
	ctx, restart := context.WithCancel(ctx)
	defer restart()
	s.mu.Lock()
	s.restart, s.current = restart, where
	s.mu.Unlock()

	var (
		serviceSelector, sliceSelector url.Values
		watches                        sync.WaitGroup
		localDNS                       *endpointSlice
	)
	defer watches.Wait()
	latest := snapshot{siteAndPool: where}
	update := func(edit func()) {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch edit(); {
		case latest.services != nil && isLabeledBySite(latest.services) != bySite:
			// After a restore of an earlier backup the selector matches nothing, and that must not remove any Service.
			restart()
		case latest.services == nil || latest.slices == nil || ctx.Err() != nil:
		case !bySite:
			s.onChange(latest)
		case localDNS != nil:
			s.onChange(latest.withLocalDNS(localDNS))
		}
	}
	if bySite {
		serviceSelector = url.Values{"labelSelector": {where.selector()}}
		sliceSelector = url.Values{"labelSelector": {where.selector() + ",!" + nodeconfig.LocalDNSLabel}}
		// For local DNS, an EndpointSlice of this node's own DNS pods replaces those of the DNS Service.
		watches.Go(func() {
			watch.Collection[pod, dnsPod]{
				Client: s.api, Path: dnsPodsPath, Selector: dnsPodsOn(s.node), Transform: pod.dnsPod,
				OnChange: func(pods map[string]dnsPod) { update(func() { localDNS = newLocalDNSSlice(s.node, pods) }) },
			}.Run(ctx)
		})
	}
	watches.Go(func() {
		watchAll(ctx, s.api, ServicesPath, serviceSelector, func(all map[string]*service) { update(func() { latest.services = all }) })
	})
	watchAll(ctx, s.api, EndpointSlicesPath, sliceSelector, func(all map[string]*endpointSlice) { update(func() { latest.slices = all }) })
}

func watchAll[T interface {
	watch.Object
	comparable
}](ctx context.Context, api watch.Client, path string, selector url.Values, onChange func(map[string]T)) {
	watch.Collection[T, T]{
		Client: api, Path: path, Selector: selector, InAllNamespaces: true,
		Transform: func(object T) T { return object },
		OnChange:  func(all map[string]T) { onChange(maps.Clone(all)) },
	}.Run(ctx)
}
