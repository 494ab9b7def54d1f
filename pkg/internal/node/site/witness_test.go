package site

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
)

func TestWitnessReportsOnlyHostsThatDoNotAnswerAtAll(t *testing.T) {
	patches := make(chan string, 16)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); r.Method == http.MethodPatch {
			patches <- r.URL.Path + " " + string(body)
		}
		fmt.Fprint(w, `{"status": {"conditions": [{"type": "SitePeersLost", "reason": "NoAnswer", "message": "before-the-reboot"}]}}`)
	}))
	defer api.Close()

	var (
		peers   []Peer
		lost    []string
		results = map[string]error{}
	)
	for i, peer := range []struct {
		name   string
		result error
	}{{"accepts", nil}, {"no-arp", syscall.EHOSTUNREACH}, {"no-route", syscall.ENETUNREACH}, {"refuses", syscall.ECONNREFUSED}, {"times-out", os.ErrDeadlineExceeded}} {
		address := netip.AddrFrom4([4]byte{127, 0, 1, byte(i + 2)})
		peers, lost = append(peers, Peer{Name: peer.name, Address: address}), append(lost, peer.name)
		results[address.String()+":10250"] = peer.result
	}
	m := &Membership{Name: "a", Period: 10 * time.Millisecond, Log: nodetest.Log()}
	m.peers.Store(&peers)
	witness := NewWitness(m, watch.Client{URL: api.URL, Transport: api.Client().Transport})
	witness.dial = func(_ context.Context, _, address string) (net.Conn, error) {
		if err := results[address]; err != nil {
			return nil, &net.OpError{Op: "dial", Err: err}
		}
		conn, _ := net.Pipe()
		return conn, nil
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { witness.Run(ctx) })

	const removal = `/api/v1/nodes/a/status {"status":{"conditions":[{"type":"SitePeersLost","$patch":"delete"}]}}`
	require.Equal(t, removal, <-patches)
	m.lost.Store(&lost)
	require.Regexp(t, `"reason":"NoAnswer","message":"no-arp, times-out","lastHeartbeatTime":"[^"]+Z","lastTransitionTime":"[^"]+Z"`, <-patches)
	m.lost.Store(nil)
	require.Equal(t, removal, <-patches)
}

func TestReportIsWrittenOnceWhenIdleAndSeldomForALongDeadPeer(t *testing.T) {
	writesInAnHour := func(peers ...string) (writes int) {
		var schedule ReportSchedule
		for elapsed := time.Duration(0); elapsed < time.Hour; elapsed += ReportPeriod {
			now := time.Unix(0, 0).Add(elapsed)
			if _, due := schedule.Next(now, peers); due {
				schedule.Record(now, true)
				writes++
			}
		}
		return writes
	}
	require.Equal(t, 1, writesInAnHour())
	const whileRecent, afterwards = 24, 11 // every 10 s for 4 minutes, and then every 5 minutes
	require.Equal(t, whileRecent+afterwards, writesInAnHour("b"))
}
