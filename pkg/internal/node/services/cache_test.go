package services

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// fixture is a node's cache between a small API server and client-go's informers.
type fixture struct {
	t                *testing.T
	services, slices *watchCache
	site             atomic.Pointer[string]
	lost             atomic.Pointer[[]string]
	isOffline        atomic.Bool
	podsAnswer       atomic.Bool
	api              *httptest.Server
	dir              string
	handler          atomic.Pointer[http.Handler]
	node             *httptest.Server
	informers        informers.SharedInformerFactory
}

// newFixture starts the API server's resource versions at 100. The cache runs on the node "a" of the site "oslo", and
// "b" is its peer. The tests create Services with newService(name, site).
func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, services: newWatchCache("v1", "Service", 100), slices: newWatchCache("discovery.k8s.io/v1", "EndpointSlice", 100), dir: t.TempDir()}
	f.site.Store(new("oslo"))
	f.lost.Store(new([]string))
	mux := http.NewServeMux()
	mux.Handle(ServicesPath, f.services)
	mux.Handle(EndpointSlicesPath, f.slices)
	mux.HandleFunc(dnsPodsPath, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("watch") {
			<-r.Context().Done()
		}
		fmt.Fprint(w, `{"metadata": {"resourceVersion": "1"}, "items": [{"status": {"podIP": "10.208.1.2", "conditions": [{"type": "Ready", "status": "True"}]}}]}`)
	})
	mux.HandleFunc("/api/v1/nodes/a", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"metadata": {"labels": {%q: %q}}}`, nodeconfig.SiteLabel, *f.site.Load())
	})
	f.api = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if f.isOffline.Load() {
			http.Error(w, "offline", http.StatusServiceUnavailable)
			return
		}
		mux.ServeHTTP(w, r)
	}))
	f.node = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*f.handler.Load()).ServeHTTP(w, r) }))
	t.Cleanup(f.api.Close)
	t.Cleanup(f.node.Close)
	return f
}

// put stores a Service and its EndpointSlice in the API server. Each endpoint is "ADDRESS NODE".
func (f *fixture) put(s *corev1.Service, endpoints ...string) {
	own, slice := convert[*service](f.t, s), convert[*endpointSlice](f.t, newSlice(s, endpoints...))
	f.slices.replace(nil, []servedObject{newEntry(&slice.object, slice.document)})
	f.services.replace(nil, []servedObject{newEntry(&own.object, own.document)})
}

// start runs a new cache, as a restart of yurt-node does.
func (f *fixture) start() (stop func()) {
	cache := New(Options{
		API: watch.Client{URL: f.api.URL, Transport: f.api.Client().Transport, Log: nodetest.Log()}, Node: "a", Dir: f.dir, IsOnline: func() bool { return true },
		Topology: func() Topology {
			topology := shopTopology()
			self := topology.Nodes["a"]
			self.Site = *f.site.Load()
			topology.Nodes["a"], topology.LostPeers = self, *f.lost.Load()
			return topology
		},
	})
	cache.returning.answers = func(context.Context, netip.AddrPort) bool { return f.podsAnswer.Load() }
	f.handler.Store(new(cache.Handler(http.NotFoundHandler())))
	f.node.CloseClientConnections()
	ctx, cancel := context.WithCancel(f.t.Context())
	stopped := make(chan struct{})
	go func() { defer close(stopped); cache.Run(ctx) }()
	stop = func() { cancel(); <-stopped }
	f.t.Cleanup(stop)
	if f.informers == nil {
		f.informers = informers.NewSharedInformerFactory(kubernetes.NewForConfigOrDie(&rest.Config{Host: f.node.URL}), 0)
		f.informers.Core().V1().Services().Informer()
		f.informers.Discovery().V1().EndpointSlices().Informer()
		f.informers.Start(f.t.Context().Done())
	}
	return stop
}

// await waits until the informers have exactly these Services and endpoint addresses.
func (f *fixture) await(want ...string) {
	f.t.Helper()
	require.EventuallyWithT(f.t, func(c *assert.CollectT) {
		services, _ := f.informers.Core().V1().Services().Lister().List(labels.Everything())
		all, _ := f.informers.Discovery().V1().EndpointSlices().Lister().List(labels.Everything())
		var got []string
		for _, s := range services {
			got = append(got, s.Name)
		}
		for _, slice := range all {
			got = append(got, addressesOf(slice)...)
		}
		assert.ElementsMatch(c, want, got)
	}, 20*time.Second, 10*time.Millisecond)
}

func addressesOf(slice *discoveryv1.EndpointSlice) (addresses []string) {
	for _, e := range slice.Endpoints {
		addresses = append(addresses, e.Addresses...)
	}
	return addresses
}

func (f *fixture) awaitSaved(services int) {
	f.t.Helper()
	require.Eventually(f.t, func() bool {
		saved, err := (&disk{dir: f.dir}).load()
		return err == nil && saved != nil && len(saved.services) == services && len(saved.slices) == services
	}, 20*time.Second, 10*time.Millisecond)
}

func TestANodeWatchesOnlyItsSiteOnceAllServicesAreLabeled(t *testing.T) {
	t.Parallel()
	f, unlabeled := newFixture(t), newService("kubernetes", "")
	unlabeled.Labels = nil
	f.put(unlabeled)
	f.put(newService("oslo", "oslo"), "10.208.1.5 a")
	f.put(newService("bergen", "bergen"), "10.208.9.5 z")
	f.start()
	f.await("kubernetes", "oslo", "bergen", "10.208.1.5", "10.208.9.5")

	f.put(newService("kubernetes", nodeconfig.AllSites))
	f.await("kubernetes", "oslo", "10.208.1.5")
	f.awaitSaved(2)
	// The cache leaves its clients at version 1, which an API server rejects as expired, so that they list again.
	require.Eventually(t, func() bool { return f.informers.Core().V1().Services().Informer().LastSyncResourceVersion() == "1" },
		20*time.Second, 10*time.Millisecond, "a client could not resume at the API server after a rollback")

	f.site.Store(new("bergen"))
	f.await("kubernetes", "bergen")

	f.put(unlabeled) // As after a restore of an earlier backup.
	f.await("kubernetes", "oslo", "bergen", "10.208.1.5", "10.208.9.5")
}

func TestANodeDerivesItsDNSEndpointFromItsOwnPod(t *testing.T) {
	t.Parallel()
	f, dns := newFixture(t), newService(dnsName, nodeconfig.AllSites)
	dns.Namespace, dns.Labels[nodeconfig.LocalDNSLabel] = dnsNamespace, "true"
	f.put(newService("kubernetes", nodeconfig.AllSites))
	f.put(dns, "10.208.2.2 b")
	f.start()
	f.await("kubernetes", dnsName, "10.208.1.2")
	f.awaitSaved(2)
}

func TestEndpointsFollowAPeerWhileTheSiteIsOffline(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.put(newService("kubernetes", nodeconfig.AllSites))
	f.put(newService("till", "oslo"), "10.208.1.5 a", "10.208.2.5 b")
	stop := f.start()
	f.await("kubernetes", "till", "10.208.1.5", "10.208.2.5")
	f.awaitSaved(2)

	stop()
	f.isOffline.Store(true)
	f.lost.Store(&[]string{"b"})
	f.start()
	f.await("kubernetes", "till", "10.208.1.5")

	f.lost.Store(new([]string))
	time.Sleep(2 * probePeriod)
	f.await("kubernetes", "till", "10.208.1.5")
	f.podsAnswer.Store(true)
	f.await("kubernetes", "till", "10.208.1.5", "10.208.2.5")
}

func TestAReturnedPeersEndpointIsUsedEventuallyEvenIfItNeverAnswers(t *testing.T) {
	slice, now := convert[*endpointSlice](t, newSlice(newService("till", "oslo"), "10.208.2.5 b")), time.Now()
	r := returningPeers{answers: func(context.Context, netip.AddrPort) bool { return false }}
	r.markLost([]string{"b"}, map[string]*endpointSlice{"": slice}, now)
	now = now.Add(time.Hour)
	require.False(t, r.probe(t.Context(), []string{"b"}, now))
	require.False(t, r.probe(t.Context(), nil, now.Add(startTimeout)))
	require.True(t, r.isStarting(slice.Endpoints[0]))
	require.True(t, r.probe(t.Context(), nil, now.Add(startTimeout+time.Second)))
	require.False(t, r.isStarting(slice.Endpoints[0]))
}

func TestAClientThatIsTooFarBehindMustListAgain(t *testing.T) {
	const firstVersion = 100
	f := newWatchCache("v1", "Service", firstVersion)
	for i := range maxChanges + 1 {
		f.replace(nil, []servedObject{{name: "till", document: withField(nil, "n", i)}})
	}
	for version, want := range map[int]int{100: http.StatusGone, 101: http.StatusOK, 101 + maxChanges: http.StatusOK, 102 + maxChanges: http.StatusGone} {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		w := httptest.NewRecorder()
		f.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprint("/?watch=true&resourceVersion=", version), nil))
		require.Equal(t, want, w.Code, version)
	}
}

func TestSavedObjectsKeepUnknownFieldsAndDeletedOnesAreRemoved(t *testing.T) {
	d, s := &disk{dir: t.TempDir()}, &service{}
	require.NoError(t, s.UnmarshalJSON([]byte(`{"metadata": {"namespace": "a", "name": "b", "managedFields": [{}]}, "spec": {"future": 1}}`)))
	other := convert[*service](t, newService("other", "oslo"))
	require.NoError(t, d.save(snapshot{services: map[string]*service{s.key(): s, other.key(): other}}))
	require.NoError(t, d.save(snapshot{services: map[string]*service{s.key(): s}}))
	files, err := filepath.Glob(filepath.Join(d.dir, servicesDir, "*"))
	require.NoError(t, err)
	require.Len(t, files, 1)
	loaded, err := (&disk{dir: d.dir}).load()
	require.NoError(t, err)
	text, err := loaded.services["a/b"].MarshalJSON()
	require.NoError(t, err)
	require.JSONEq(t, `{"metadata": {"namespace": "a", "name": "b"}, "spec": {"future": 1}}`, string(text))
}
