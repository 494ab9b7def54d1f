package balancer

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const waitTimeout, pollInterval = 20 * time.Second, 5 * time.Millisecond

// fastTiming has almost no periodic probes, so a test shows that traffic alone triggers them.
func fastTiming() Timing {
	return Timing{
		ActiveInterval: time.Hour, StandbyInterval: time.Hour,
		MinRetryDelay: 10 * time.Millisecond, FastRetryPeriod: time.Hour, MaxRetryDelay: 50 * time.Millisecond,
		ResponseTimeout: 20 * time.Millisecond, ProbeTimeout: 400 * time.Millisecond, UnreadyTimeout: 50 * time.Millisecond,
		FallbackDelay: time.Second,
	}
}

// apiServer responds with its address, behind a proxy that can stop forwarding without a TCP reset.
type apiServer struct {
	addr               nodeconfig.Endpoint
	unready, blackhole atomic.Bool
	probes             atomic.Int64
}

func startAPIServer(t *testing.T, ca *nodetest.CA, address string) *apiServer {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	s := &apiServer{addr: nodetest.Endpoint(listener.Addr())}
	inner, _ := ca.Serve("127.0.0.1:0", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" {
			if s.probes.Add(1); s.unready.Load() {
				w.WriteHeader(http.StatusInternalServerError)
			}
		}
		fmt.Fprint(w, s.addr)
	}))
	forward := func(to, from net.Conn) {
		defer to.Close()
		for buffer := make([]byte, 4096); ; {
			n, err := from.Read(buffer)
			for s.blackhole.Load() && t.Context().Err() == nil {
				time.Sleep(pollInterval)
			}
			if _, _ = to.Write(buffer[:n]); err != nil {
				return
			}
		}
	}
	go func() {
		for {
			outside, err := listener.Accept()
			if err != nil {
				return
			}
			if inside, err := net.Dial("tcp", inner.String()); err == nil {
				go forward(inside, outside)
				go forward(outside, inside)
			}
		}
	}()
	return s
}

type fixture struct {
	*Balancer
	t      *testing.T
	url    string
	client *http.Client
}

// startBalancer runs a balancer as if on the host of the first backend.
func startBalancer(t *testing.T, ca *nodetest.CA, backends ...nodeconfig.Endpoint) fixture {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	b := New(ca.File, fastTiming(), nodetest.Log())
	b.SetBackends(t.Context(), backends, netip.MustParseAddr(backends[0].Host))
	go b.Serve(t.Context(), listener)
	return fixture{b, t, "https://" + listener.Addr().String(), &http.Client{Transport: &trust.Transport{CAFile: ca.File}, Timeout: waitTimeout}}
}

func (f fixture) waitForHealth(want ...health) {
	f.t.Helper()
	require.Eventually(f.t, func() bool {
		backends := f.rankedBackends()
		f.mu.Lock()
		defer f.mu.Unlock()
		for i, be := range backends {
			if be.health != want[i] || be.lastProbe.IsZero() {
				return false
			}
		}
		return true
	}, waitTimeout, pollInterval)
}

// post reuses its connection, and is not retried if that breaks. It returns the address of the server.
func (f fixture) post() (string, error) {
	resp, err := f.client.Post(f.url, "", nil)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func (f fixture) requireServedBy(want *apiServer) {
	f.t.Helper()
	got, err := f.post()
	require.NoError(f.t, err)
	require.Equal(f.t, want.addr.String(), got)
}

func (f fixture) waitUntilServedBy(want *apiServer) {
	f.t.Helper()
	require.Eventually(f.t, func() bool { got, _ := f.post(); return got == want.addr.String() }, waitTimeout, pollInterval)
}

func startTwoServers(t *testing.T) (f fixture, local, other *apiServer) {
	t.Helper()
	t.Parallel()
	ca := nodetest.NewCA(t)
	local, other = startAPIServer(t, ca, "127.0.0.2:0"), startAPIServer(t, ca, "127.0.0.3:0")
	f = startBalancer(t, ca, local.addr, other.addr)
	f.waitForHealth(ready, ready)
	f.requireServedBy(local)
	return f, local, other
}

func TestUnreachableServerIsDisconnectedAndUsedAgainAfterRecovery(t *testing.T) {
	f, local, other := startTwoServers(t)
	local.blackhole.Store(true)
	_, err := f.post()
	require.ErrorIs(t, err, io.EOF)
	f.requireServedBy(other)

	local.blackhole.Store(false)
	f.waitForHealth(ready, ready)
	f.client.CloseIdleConnections()
	f.requireServedBy(local)
}

func TestConnectionsSurviveNetworkOutage(t *testing.T) {
	f, local, other := startTwoServers(t)
	local.blackhole.Store(true)
	other.blackhole.Store(true)
	done := make(chan error)
	go func() { _, err := f.post(); done <- err }()
	require.Eventually(t, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return min(f.backends[0].failures, f.backends[1].failures) >= 3
	}, waitTimeout, pollInterval)
	local.blackhole.Store(false)
	require.NoError(t, <-done)
}

func TestServerThatReturnsForbiddenIsNotReady(t *testing.T) {
	ca := nodetest.NewCA(t)
	for status, want := range map[int]health{http.StatusUnauthorized: ready, http.StatusForbidden: unready} {
		addr, _ := ca.Serve("127.0.0.1:0", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
		startBalancer(t, ca, addr).waitForHealth(want)
	}
}

func TestClientsFailOverFromServerThatStaysUnready(t *testing.T) {
	f, local, other := startTwoServers(t)
	local.unready.Store(true)
	f.rankedBackends()[0].triggerProbe()
	f.waitUntilServedBy(other)
}

func TestClientsFailOverFromRemovedServer(t *testing.T) {
	f, local, other := startTwoServers(t)
	f.SetBackends(t.Context(), []nodeconfig.Endpoint{other.addr}, netip.MustParseAddr(local.addr.Host))
	f.waitUntilServedBy(other)
}

func TestSuccessfulRequestsTriggerNoProbes(t *testing.T) {
	f, local, other := startTwoServers(t)
	var slowResponses int64 // Each of them triggers a probe, as it should.
	for range 200 {
		start := time.Now()
		if f.requireServedBy(local); time.Since(start) >= f.timing.ResponseTimeout {
			slowResponses++
		}
	}
	require.Less(t, local.probes.Load()+other.probes.Load(), 20+slowResponses)
}

func TestUnreadyServerIsUsedByItsHostAndByNodesButNotByOtherControlPlanes(t *testing.T) {
	ca := nodetest.NewCA(t)
	port := nodetest.FreePort(t)
	controlPlanes := []nodeconfig.Endpoint{{Host: "127.0.0.2", Port: port}, {Host: "127.0.0.3", Port: port}}
	server := startAPIServer(t, ca, controlPlanes[1].String())
	server.unready.Store(true)
	startBalancer(t, ca, controlPlanes[1], controlPlanes[0]).requireServedBy(server)

	f := startBalancer(t, ca, controlPlanes...)
	f.waitForHealth(unready, failing)
	_, err := f.post()
	require.Error(t, err)

	f.SetBackends(t.Context(), controlPlanes, netip.MustParseAddr("127.0.0.9"))
	f.requireServedBy(server)
}

func TestControlPlaneDisconnectsFromUnreadyPeerEvenWithoutAlternative(t *testing.T) {
	ca := nodetest.NewCA(t)
	other := startAPIServer(t, ca, "127.0.0.3:0")
	f := startBalancer(t, ca, nodeconfig.Endpoint{Host: "127.0.0.2", Port: other.addr.Port}, other.addr)
	f.waitUntilServedBy(other)
	other.unready.Store(true)
	f.rankedBackends()[0].triggerProbe()
	require.Eventually(t, func() bool { _, err := f.post(); return err != nil }, waitTimeout, pollInterval)
}

func TestServerOfAnotherClusterIsNotHealthy(t *testing.T) {
	ca := nodetest.NewCA(t)
	foreign, good := startAPIServer(t, nodetest.NewCA(t), "127.0.0.2:0"), startAPIServer(t, ca, "127.0.0.3:0")
	f := startBalancer(t, ca, foreign.addr, good.addr)
	f.waitForHealth(ready, failing)
	f.requireServedBy(good)
}

func TestProbesBackOffInLongOutage(t *testing.T) {
	timing := DefaultTiming()
	b := New("", timing, nodetest.Log())
	be := newBackend(nodeconfig.Endpoint{}, nil)
	b.backends, b.lastReady = []*backend{be}, time.Now()
	const hadTraffic = false
	for range 100 {
		require.Equal(t, timing.MinRetryDelay, b.recordProbe(be, failing, io.EOF, hadTraffic))
	}
	b.lastReady = b.lastReady.Add(-timing.FastRetryPeriod)
	require.Equal(t, timing.MaxRetryDelay, b.recordProbe(be, failing, io.EOF, hadTraffic))
}
