// Package downloadsettings keeps a node's site and download rate limit equal to the labels of its Node, and on disk for
// an offline boot.
package downloadsettings

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"sync/atomic"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// maxAge is how old the settings may be when a download starts.
const maxAge = 5 * time.Minute

// Watcher has no watch of its own, which would cost traffic on an idle link. It reads the Node at the start, and when
// the pod network's watch has seen the labels change. A cluster may have another pod network, so it also does when a
// download starts.
type Watcher struct {
	Node, File, PodNetworkStateDir string
	API                            watch.Client
	// OnChange is called with the saved settings, and after each change.
	OnChange func(nodeconfig.DownloadSettings)
	// Period is how often the pod network's file is checked.
	Period time.Duration

	current     atomic.Pointer[nodeconfig.DownloadSettings]
	downloading atomic.Bool
}

type nodeObject struct{ watch.Meta }

// Current returns the last known settings.
func (w *Watcher) Current() nodeconfig.DownloadSettings {
	return *cmp.Or(w.current.Load(), &nodeconfig.DownloadSettings{})
}

// NoteDownload makes Run read the Node again, unless it has done so recently.
func (w *Watcher) NoteDownload() { w.downloading.Store(true) }

// Load applies the saved settings. Call it before the first download.
func (w *Watcher) Load() {
	var saved nodeconfig.DownloadSettings
	data, err := os.ReadFile(w.File)
	if err == nil {
		err = json.Unmarshal(data, &saved)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil || saved.Version != nodeconfig.DownloadSettingsVersion:
		w.API.Log.Warn("cannot read the saved download settings, so they wait for the API", "file", w.File, "version", saved.Version, "cause", err)
	default:
		w.apply(saved)
	}
}

func (w *Watcher) apply(settings nodeconfig.DownloadSettings) {
	if settings != w.Current() {
		w.current.Store(&settings)
		w.OnChange(settings)
		w.API.Log.Info("applied the download settings", "site", settings.Site, "rateLimit", settings.RateLimit)
	}
}

// Run follows the Node until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	var (
		nodes           = network.NodesFile{Dir: w.PodNetworkStateDir}
		stale           = true
		readAt, retryAt time.Time
		delay           time.Duration
	)
	for ticks := time.Tick(w.Period); ; {
		before := nodes.Nodes[w.Node]
		nodes.Reload()
		if now := nodes.Nodes[w.Node]; now.Site != before.Site || now.RateLimit != before.RateLimit {
			stale, retryAt, delay = true, time.Time{}, 0
		}
		if w.downloading.Swap(false) && time.Since(readAt) > maxAge {
			stale, retryAt = true, time.Time{}
		}
		if stale && !time.Now().Before(retryAt) {
			err := w.read(ctx)
			if stale, readAt = err != nil, time.Now(); !stale {
				delay = 0
			} else {
				// A node that joins over SSH starts before its Node exists.
				if delay == 0 && ctx.Err() == nil && !errors.Is(err, watch.ErrNotFound) {
					w.API.Log.Warn("cannot update the download settings, so the saved ones stay in effect", "cause", err)
				}
				delay = min(max(2*delay, 2*w.Period), time.Hour) // A removed node must not use up a metered link.
				retryAt = readAt.Add(delay)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

func (w *Watcher) read(ctx context.Context) error {
	node, err := watch.Get[nodeObject](ctx, w.API, "/api/v1/nodes/"+url.PathEscape(w.Node))
	if err != nil {
		return err
	}
	settings := nodeconfig.NewDownloadSettings(node.Metadata.Labels)
	w.apply(settings)
	return durable.WriteJSON(w.File, settings)
}
