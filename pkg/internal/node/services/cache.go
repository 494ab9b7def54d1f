package services

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
)

const (
	// topologyPeriod adds to the time for which a dead peer's endpoints are still used.
	topologyPeriod = 250 * time.Millisecond
	// siteAndPoolPeriod is how soon a node learns its new site or pool if the pod network does not tell it.
	siteAndPoolPeriod = time.Hour
	// firstSyncTimeout is how long a client waits for the first snapshot while the node is online.
	firstSyncTimeout = time.Minute
)

// Options are what a Cache needs from its host.
type Options struct {
	API  watch.Client
	Node string
	// Dir keeps the objects across reboots.
	Dir string
	// Topology returns what the node knows of its own address, its site's nodes and its lost peers.
	// It is called several times a second, from one goroutine.
	Topology func() Topology
	// IsOnline reports whether a control plane is ready.
	IsOnline func() bool
}

// Cache is a node's copy of its site's Services and EndpointSlices.
type Cache struct {
	options           Options
	services, slices  *watchCache
	returning         returningPeers
	scope             atomic.Pointer[Scope]
	lanServices       atomic.Pointer[[]LANService]
	requested, synced chan struct{}
	markRequested     func()
	markSynced        func()

	// Only Run uses these.
	scopeEnded chan struct{}
	groups     map[string]serviceWithSlices
	filtered   map[string]filtered
}

// Scope selects the Services and EndpointSlices that a node needs.
type Scope struct {
	// Selector is a label selector, or "" for all.
	Selector string
	// Ended is closed when the node needs others.
	Ended <-chan struct{}
}

// New returns an empty Cache.
func New(options Options) *Cache {
	firstResourceVersion := uint64(time.Now().UnixNano())
	c := &Cache{
		options: options, services: newWatchCache("v1", "Service", firstResourceVersion),
		slices:    newWatchCache("discovery.k8s.io/v1", "EndpointSlice", firstResourceVersion),
		returning: returningPeers{answers: acceptsConnection}, requested: make(chan struct{}), synced: make(chan struct{}), filtered: map[string]filtered{},
	}
	c.scopeEnded = make(chan struct{})
	c.scope.Store(&Scope{Ended: c.scopeEnded})
	c.markRequested, c.markSynced = sync.OnceFunc(func() { close(c.requested) }), sync.OnceFunc(func() { close(c.synced) })
	return c
}

// LANServices returns the Services that have a LAN address in this site, sorted by name.
func (c *Cache) LANServices() []LANService { return *cmp.Or(c.lanServices.Load(), new([]LANService)) }

// Scope waits for the first snapshot while the node is online. Without one, it selects all objects.
func (c *Cache) Scope(ctx context.Context) Scope {
	c.awaitSync(ctx)
	return *c.scope.Load()
}

func (c *Cache) updateScope(p nodeFilter) {
	var selector string
	if p.bySite {
		selector = p.selector()
	}
	if ended := c.scopeEnded; selector != c.scope.Load().Selector {
		c.scopeEnded = make(chan struct{})
		c.scope.Store(&Scope{selector, c.scopeEnded})
		close(ended)
	}
}

// Handler serves the lists and watches of Services and EndpointSlices in all namespaces. It passes other requests to
// next. A node that is offline and has saved no Services yet passes all requests on: yurthub may still have them.
func (c *Cache) Handler(next http.Handler) http.Handler {
	watchCaches := map[string]*watchCache{ServicesPath: c.services, EndpointSlicesPath: c.slices}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if f := watchCaches[r.URL.Path]; f != nil && r.Method == http.MethodGet && c.awaitSync(r.Context()) {
			f.ServeHTTP(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

func (c *Cache) awaitSync(ctx context.Context) bool {
	c.markRequested()
	ctx, cancel := context.WithTimeout(ctx, firstSyncTimeout)
	defer cancel()
	for checks := time.Tick(5 * time.Second); ; {
		select {
		case <-c.synced:
			return true
		case <-ctx.Done():
			return false
		case <-checks:
			if !c.options.IsOnline() {
				return false
			}
		}
	}
}

// Run keeps the cache up to date until ctx ends.
func (c *Cache) Run(ctx context.Context) {
	log, store := c.options.API.Log, &disk{dir: c.options.Dir}
	current, err := store.load()
	if err != nil {
		log.Warn("cannot read all saved Services", "cause", err)
	}
	if current == nil {
		// A new host may have no API yet, and the first client should not wait for a back-off.
		select {
		case <-ctx.Done():
			return
		case <-c.requested:
		}
	}
	var running sync.WaitGroup
	defer running.Wait()
	updates, unsaved, moved, recovered := make(chan snapshot, 1), make(chan snapshot, 1), make(chan struct{}, 1), make(chan struct{}, 1)
	upstream := &source{api: c.options.API, node: c.options.Node, current: store.saved.siteAndPool}
	upstream.onChange = func(s snapshot) { sendLatest(updates, s); sendLatest(unsaved, s) }
	var lost atomic.Pointer[[]string]
	lost.Store(new([]string))
	running.Go(func() { upstream.run(ctx) })
	running.Go(func() { c.saveEach(ctx, store, unsaved) })
	running.Go(func() { c.followSiteAndPool(ctx, upstream, moved) })
	running.Go(func() { c.probeReturningPeers(ctx, &lost, recovered) })

	topology, isOutdated := c.options.Topology(), true
	for ticks := time.Tick(topologyPeriod); ; {
		if current != nil && isOutdated {
			c.publish(*current, topology, true)
		}
		select {
		case <-ctx.Done():
			return
		case latest := <-updates:
			isOutdated = current == nil || current.siteAndPool != latest.siteAndPool || isLabeledBySite(current.services) != isLabeledBySite(latest.services)
			if current = &latest; !isOutdated {
				c.publish(latest, topology, false)
			}
		case <-recovered:
			isOutdated = true
		case <-ticks:
			latest := c.options.Topology()
			if latest.Nodes[c.options.Node] != topology.Nodes[c.options.Node] {
				sendLatest(moved, struct{}{})
			}
			isOutdated, topology = !reflect.DeepEqual(latest, topology), latest
			lost.Store(&latest.LostPeers)
		}
	}
}

// sendLatest replaces a value that was not received yet. The channel has a buffer of one, and one sender.
func sendLatest[T any](latest chan T, value T) {
	select {
	case <-latest:
	default:
	}
	latest <- value
}

// publish filters the Services that have changed, or all of them, and passes the results to the clients.
func (c *Cache) publish(s snapshot, topology Topology, all bool) {
	c.returning.markLost(topology.LostPeers, s.slices, time.Now())
	// isStarting is true for an endpoint on a peer that is back after being lost, until it accepts a connection.
	p := nodeFilter{Topology: topology, siteAndPool: s.siteAndPool, node: c.options.Node, bySite: isLabeledBySite(s.services), isStarting: c.returning.isStarting}
	c.updateScope(p)
	groups := groupByService(s)
	var before, after filtered
	replace := func(key string, latest filtered) {
		before.services, before.slices = append(before.services, c.filtered[key].services...), append(before.slices, c.filtered[key].slices...)
		after.services, after.slices = append(after.services, latest.services...), append(after.slices, latest.slices...)
		c.filtered[key] = latest
	}
	for key, g := range groups {
		if old := c.groups[key]; all || old.service != g.service || !slices.Equal(old.slices, g.slices) {
			replace(key, p.filter(g))
		}
	}
	for key := range c.groups {
		if _, exists := groups[key]; !exists {
			replace(key, filtered{})
			delete(c.filtered, key)
		}
	}
	c.groups = groups
	c.slices.replace(before.slices, after.slices)
	c.services.replace(before.services, after.services)
	var onLAN []LANService
	for result := range maps.Values(c.filtered) {
		if result.lanService != nil {
			onLAN = append(onLAN, *result.lanService)
		}
	}
	slices.SortFunc(onLAN, func(a, b LANService) int { return cmp.Compare(a.Name, b.Name) })
	c.lanServices.Store(&onLAN)
	c.markSynced()
}

func groupByService(s snapshot) map[string]serviceWithSlices {
	groups := make(map[string]serviceWithSlices, len(s.services))
	for key, service := range s.services {
		groups[key] = serviceWithSlices{service: service}
	}
	for _, key := range slices.Sorted(maps.Keys(s.slices)) {
		slice := s.slices[key]
		g := groups[slice.serviceKey()]
		g.slices = append(g.slices, slice)
		groups[slice.serviceKey()] = g
	}
	return groups
}

// saveEach saves in the background, so that a slow or full disk does not delay the clients.
func (c *Cache) saveEach(ctx context.Context, store *disk, unsaved <-chan snapshot) {
	var (
		latest snapshot
		retry  <-chan time.Time
	)
	for {
		select {
		case <-ctx.Done():
			return
		case latest = <-unsaved:
		case <-retry:
		}
		err := store.save(latest)
		if err != nil && retry == nil {
			c.options.API.Log.Error("cannot save the Services, so an offline reboot would start with earlier ones", "cause", err)
		}
		if retry = nil; err != nil {
			retry = time.After(time.Minute)
		}
	}
}

func (c *Cache) followSiteAndPool(ctx context.Context, upstream *source, moved <-chan struct{}) {
	for delay := siteAndPoolPeriod; ; {
		select {
		case <-ctx.Done():
			return
		case <-moved:
		case <-time.After(delay):
		}
		if delay = siteAndPoolPeriod; upstream.recheckSiteAndPool(ctx) != nil {
			delay = time.Minute
		}
	}
}

// probeReturningPeers checks the endpoints of peers that were lost and gossip again, and signals when one responds.
func (c *Cache) probeReturningPeers(ctx context.Context, lost *atomic.Pointer[[]string], recovered chan struct{}) {
	for ticks := time.Tick(probePeriod); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			if c.returning.probe(ctx, *lost.Load(), time.Now()) {
				sendLatest(recovered, struct{}{})
			}
		}
	}
}
