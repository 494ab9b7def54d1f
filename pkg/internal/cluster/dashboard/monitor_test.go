package dashboard

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

// countingTransport fails each request.
type countingTransport struct{ requests atomic.Int64 }

func (c *countingTransport) RoundTrip(*http.Request) (*http.Response, error) {
	c.requests.Add(1)
	return nil, http.ErrServerClosed
}

func TestTheClusterIsAskedOnlyWhileSomeoneLooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var transport countingTransport
		api, err := kube.NewClientForConfig(&rest.Config{Host: "https://cluster.invalid", Transport: &transport})
		require.NoError(t, err)
		m := newMonitor(&session.Session{API: api}, Options{})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go m.run(ctx)
		for range 2 {
			before := transport.requests.Load()
			time.Sleep(time.Hour)
			require.Equal(t, before, transport.requests.Load())
			require.ErrorIs(t, m.await(ctx, noSnapshotShown).Err, http.ErrServerClosed)
			require.Greater(t, transport.requests.Load(), before)
			time.Sleep(idleTimeout + 2*probeInterval)
		}
	})
}
