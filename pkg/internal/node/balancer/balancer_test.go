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

const patience, tick = 20 * time.Second, 5 * time.Millisecond

// quick has no regular probes to speak of, so a test shows that traffic alone prompts them.
func quick() Timing {
	return Timing{
		InUse: time.Hour, Standby: time.Hour,
		Eager: 10 * time.Millisecond, EagerFor: time.Hour, Backoff: 50 * time.Millisecond,
		Answer: 20 * time.Millisecond, Probe: 400 * time.Millisecond, Unready: 50 * time.Millisecond,
		Stagger: time.Second,
	}
}

// apiServer answers with its address, behind a link that can stop carrying bytes without a reset.
type apiServer struct {
	addr          nodeconfig.Endpoint
	unready, dark atomic.Bool
	probes        atomic.Int64
}

func startAPIServer(t *testing.T, ca *nodetest.CA, address string) *apiServer {
	t.Helper()
	link, err := net.Listen("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = link.Close() })
	s := &apiServer{addr: nodetest.Endpoint(link.Addr())}
	inner, _ := ca.Serve("127.0.0.1:0", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/readyz" {
			if s.probes.Add(1); s.unready.Load() {
				w.WriteHeader(http.StatusInternalServerError)
			}
		}
		fmt.Fprint(w, s.addr)
	}))
	carry := func(to, from net.Conn) {
		defer to.Close()
		for buffer := make([]byte, 4096); ; {
			n, err := from.Read(buffer)
			for s.dark.Load() && t.Context().Err() == nil {
				time.Sleep(tick)
			}
			if _, _ = to.Write(buffer[:n]); err != nil {
				return
			}
		}
	}
	go func() {
		for {
			outside, err := link.Accept()
			if err != nil {
				return
			}
			if inside, err := net.Dial("tcp", inner.String()); err == nil {
				go carry(inside, outside)
				go carry(outside, inside)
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

// start runs a balancer on the host of the first backend.
func start(t *testing.T, ca *nodetest.CA, backends ...nodeconfig.Endpoint) fixture {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	b := New(ca.File, quick(), nodetest.Log())
	b.SetBackends(t.Context(), backends, netip.MustParseAddr(backends[0].Host))
	go b.Serve(t.Context(), listener)
	return fixture{b, t, "https://" + listener.Addr().String(), &http.Client{Transport: &trust.Transport{CAFile: ca.File}, Timeout: patience}}
}

func (f fixture) await(want ...health) {
	f.t.Helper()
	require.Eventually(f.t, func() bool {
		backends := f.ranked()
		f.mu.Lock()
		defer f.mu.Unlock()
		for i, be := range backends {
			if be.health != want[i] || be.probed.IsZero() {
				return false
			}
		}
		return true
	}, patience, tick)
}

// post keeps its connection, and is not repeated when that breaks. It returns who answered.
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

func (f fixture) awaitServedBy(want *apiServer) {
	f.t.Helper()
	require.Eventually(f.t, func() bool { got, _ := f.post(); return got == want.addr.String() }, patience, tick)
}

func pair(t *testing.T) (f fixture, own, other *apiServer) {
	t.Helper()
	t.Parallel()
	ca := nodetest.NewCA(t)
	own, other = startAPIServer(t, ca, "127.0.0.2:0"), startAPIServer(t, ca, "127.0.0.3:0")
	f = start(t, ca, own.addr, other.addr)
	f.await(ready, ready)
	f.requireServedBy(own)
	return f, own, other
}

func TestADeadServersConnectionsAreClosedAndItIsUsedAgainWhenBack(t *testing.T) {
	f, own, other := pair(t)
	own.dark.Store(true)
	_, err := f.post()
	require.ErrorIs(t, err, io.EOF)
	f.requireServedBy(other)

	own.dark.Store(false)
	f.await(ready, ready)
	f.client.CloseIdleConnections()
	f.requireServedBy(own)
}

func TestConnectionsOutlastALinkThatIsDown(t *testing.T) {
	f, own, other := pair(t)
	own.dark.Store(true)
	other.dark.Store(true)
	answered := make(chan error)
	go func() { _, err := f.post(); answered <- err }()
	require.Eventually(t, func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return min(f.backends[0].failures, f.backends[1].failures) >= 3
	}, patience, tick)
	own.dark.Store(false)
	require.NoError(t, <-answered)
}

func TestAServerThatForbidsEverythingIsNotReady(t *testing.T) {
	ca := nodetest.NewCA(t)
	for status, want := range map[int]health{http.StatusUnauthorized: ready, http.StatusForbidden: unready} {
		addr, _ := ca.Serve("127.0.0.1:0", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
		start(t, ca, addr).await(want)
	}
}

func TestClientsLeaveAServerThatStaysUnready(t *testing.T) {
	f, own, other := pair(t)
	own.unready.Store(true)
	f.ranked()[0].probeSoon()
	f.awaitServedBy(other)
}

func TestClientsLeaveAServerThatIsNoLongerListed(t *testing.T) {
	f, own, other := pair(t)
	f.SetBackends(t.Context(), []nodeconfig.Endpoint{other.addr}, netip.MustParseAddr(own.addr.Host))
	f.awaitServedBy(other)
}

func TestTrafficThatIsAnsweredCostsNoProbes(t *testing.T) {
	f, own, other := pair(t)
	for range 200 {
		f.requireServedBy(own)
	}
	require.Less(t, own.probes.Load()+other.probes.Load(), int64(20))
}

func TestAnUnreadyServerIsUsedByItsOwnHostAndByNodesButNotByOtherControlPlanes(t *testing.T) {
	ca := nodetest.NewCA(t)
	port := nodetest.FreePort(t)
	planes := []nodeconfig.Endpoint{{Host: "127.0.0.2", Port: port}, {Host: "127.0.0.3", Port: port}}
	server := startAPIServer(t, ca, planes[1].String())
	server.unready.Store(true)
	start(t, ca, planes[1], planes[0]).requireServedBy(server)

	f := start(t, ca, planes...)
	f.await(unready, failing)
	_, err := f.post()
	require.Error(t, err)

	f.SetBackends(t.Context(), planes, netip.MustParseAddr("127.0.0.9"))
	f.requireServedBy(server)
}

func TestAControlPlaneLeavesAnotherThatStaysUnreadyEvenForNone(t *testing.T) {
	ca := nodetest.NewCA(t)
	other := startAPIServer(t, ca, "127.0.0.3:0")
	f := start(t, ca, nodeconfig.Endpoint{Host: "127.0.0.2", Port: other.addr.Port}, other.addr)
	f.awaitServedBy(other)
	other.unready.Store(true)
	f.ranked()[0].probeSoon()
	require.Eventually(t, func() bool { _, err := f.post(); return err != nil }, patience, tick)
}

func TestAnotherClustersServerIsNotHealthy(t *testing.T) {
	ca := nodetest.NewCA(t)
	foreign, good := startAPIServer(t, nodetest.NewCA(t), "127.0.0.2:0"), startAPIServer(t, ca, "127.0.0.3:0")
	f := start(t, ca, foreign.addr, good.addr)
	f.await(ready, failing)
	f.requireServedBy(good)
}

func TestProbesSlowDownInALongOutage(t *testing.T) {
	timing := DefaultTiming()
	b := New("", timing, nodetest.Log())
	be := newBackend(nodeconfig.Endpoint{}, nil)
	b.backends, b.lastGood = []*backend{be}, time.Now()
	for range 100 {
		require.Equal(t, timing.Eager, b.record(be, failing, io.EOF, false))
	}
	b.lastGood = b.lastGood.Add(-timing.EagerFor)
	require.Equal(t, timing.Backoff, b.record(be, failing, io.EOF, false))
}
