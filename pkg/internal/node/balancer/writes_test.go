package balancer

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSuccessfulWritesReplacePeriodicProbes(t *testing.T) {
	const ok, failed = true, false
	for name, c := range map[string]struct {
		health       health
		serversInUse int
		// writes are the results of API writes, such as Lease renewals, 10 s apart from 5 s after the last probe.
		writes    []bool
		nextProbe time.Duration
	}{
		"no write":             {ready, 1, nil, 10 * time.Second},
		"writes succeed":       {ready, 1, []bool{ok, ok, ok, ok, ok, ok, ok}, time.Minute},
		"writes stop":          {ready, 1, []bool{ok, ok}, 30 * time.Second},
		"a write fails":        {ready, 1, []bool{ok, failed}, 15 * time.Second},
		"two servers in use":   {ready, 2, []bool{ok, ok}, 10 * time.Second},
		"the server is failed": {unready, 1, []bool{ok, ok}, 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, start := &Balancer{timing: DefaultTiming()}, time.Now()
				for range c.serversInUse {
					b.backends = append(b.backends, &backend{
						health: c.health, lastProbe: start, probeNow: make(chan struct{}, 1), conns: map[*proxiedConn]struct{}{{}: {}},
					})
				}
				for i, succeeded := range c.writes {
					defer time.AfterFunc(time.Duration(10*i+5)*time.Second, func() { b.ReportAPIWriteResult(succeeded) }).Stop()
				}
				require.True(t, b.awaitNextProbe(t.Context(), b.backends[0], b.timing.ActiveInterval))
				require.Equal(t, c.nextProbe, time.Since(start))
			})
		})
	}
}
