package downloadsettings

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestANewLimitIsReadWhenThePodNetworkSeesItAndHoldsAfterAnOfflineBoot(t *testing.T) {
	var reads atomic.Int64
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"metadata": {"labels": {%q: "oslo", %q: "%dM"}}}`, nodeconfig.SiteLabel, nodeconfig.RateLimitLabel, reads.Add(1))
	}))
	defer api.Close()
	dir, changes := t.TempDir(), make(chan nodeconfig.DownloadSettings, 1)
	newWatcher := func() *Watcher {
		return &Watcher{
			Node: "a", File: filepath.Join(dir, "downloads.json"), PodNetworkStateDir: dir, Period: time.Millisecond,
			API:      watch.Client{URL: api.URL, Transport: http.DefaultTransport, Log: nodetest.Log()},
			OnChange: func(settings nodeconfig.DownloadSettings) { changes <- settings },
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stopped := make(chan struct{})
	go func() { newWatcher().Run(ctx); close(stopped) }()
	require.EqualValues(t, "1M", (<-changes).RateLimit)
	nodes := nodetest.WriteFile(t, `{"version": 1, "nodes": {"a": {"site": "oslo", "rateLimit": "2M"}}}`)
	const podNetworkStateFile = "nodes.json"
	require.NoError(t, os.Rename(nodes, filepath.Join(dir, podNetworkStateFile)))
	require.EqualValues(t, "2M", (<-changes).RateLimit)
	cancel()
	<-stopped

	newWatcher().Load()
	require.Equal(t, nodeconfig.DownloadSettings{Version: 1, Site: "oslo", RateLimit: "2M"}, <-changes)
	require.EqualValues(t, 2, reads.Load())
}
