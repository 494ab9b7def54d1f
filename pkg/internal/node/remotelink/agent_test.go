package remotelink

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// failingControlPlane is unreachable, until it begins to refuse links.
type failingControlPlane struct{ refuses atomic.Bool }

func (c *failingControlPlane) RoundTrip(*http.Request) (*http.Response, error) {
	if c.refuses.Load() {
		return &http.Response{StatusCode: http.StatusNotFound, Body: io.NopCloser(strings.NewReader(""))}, nil
	}
	return nil, errors.New("connection refused")
}

func TestOnlyALongOutageIsAProblem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		controlPlane := &failingControlPlane{}
		agent := &Agent{Transport: controlPlane, Log: nodetest.Log(), ControlPlanes: func() []nodeconfig.Endpoint { return []nodeconfig.Endpoint{{Host: "cp1"}} }}
		go agent.Run(t.Context())
		time.Sleep(reportAfter - time.Second)
		require.Zero(t, agent.Problem())
		time.Sleep(2 * time.Second)
		require.Equal(t, nodeconfig.LinkUnreachable, agent.Problem().Reason)
		controlPlane.refuses.Store(true)
		time.Sleep(2 * maxRetryDelay)
		require.Equal(t, nodeconfig.LinkRefused, agent.Problem().Reason)
	})
}
