package network

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

const (
	mtuVersion = 1
)

// mtuSettings passes the release's MTUs to the pod network's daemon, which can read only its own directory.
type mtuSettings struct {
	Version int `json:"version"`
	release.MTU
}

func mtuPath(dir string) string { return filepath.Join(dir, "mtu.json") }

// WriteMTUSettings saves the configured MTUs in dir.
func WriteMTUSettings(dir string, mtu release.MTU) error {
	if CheckMTUSettings(dir, mtu) == nil {
		return nil
	}
	return durable.WriteJSON(mtuPath(dir), mtuSettings{mtuVersion, mtu})
}

// CheckMTUSettings returns an error unless dir has these MTUs.
func CheckMTUSettings(dir string, want release.MTU) error {
	have, err := readMTUSettings(dir)
	if err == nil && (have.Default != want.Default || !maps.Equal(have.Pools, want.Pools)) {
		return fmt.Errorf("%s is missing or differs", mtuPath(dir))
	}
	return err
}

func readMTUSettings(dir string) (release.MTU, error) {
	data, err := os.ReadFile(mtuPath(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return release.MTU{}, nil
	} else if err != nil {
		return release.MTU{}, err
	}
	var saved mtuSettings
	if err := json.Unmarshal(data, &saved); err != nil {
		return release.MTU{}, fmt.Errorf("%s: %w", mtuPath(dir), err)
	}
	if saved.Version != mtuVersion {
		return release.MTU{}, fmt.Errorf("%s has version %d, expected %d", mtuPath(dir), saved.Version, mtuVersion)
	}
	return saved.MTU, nil
}

// maxMTU returns the MTU that is configured for this node, or else the largest possible one.
func (d Daemon) maxMTU(self Node) int {
	settings, err := readMTUSettings(d.StateDir)
	if err != nil {
		d.Log.Warn("ignoring the configured MTU", "cause", err)
	}
	return cmp.Or(settings.Pools[self.Pool], settings.Default, nodeconfig.MaxMTU)
}

// parseMTU returns 0 unless text is a valid MTU.
func parseMTU(text string) int {
	if mtu, err := strconv.Atoi(text); err == nil && mtu >= nodeconfig.MinMTU && mtu <= nodeconfig.MaxMTU {
		return mtu
	}
	return 0
}

// routeMTU returns the MTU for the route to a peer, or 0 if the link's is small enough. A NIC silently drops a frame
// that is too large, so the sender must know the limit.
func routeMTU(linkMTU int, peer Node) int {
	if peer.MTU < linkMTU {
		return peer.MTU
	}
	return 0
}

// PublishMTU keeps the MTU annotation of a Node equal to the MTU that the pod network daemon recorded in dir, until ctx
// ends. That daemon has no write access to the API. It saves the Nodes that it watches in dir, so PublishMTU sends no
// request while the annotation is correct.
func PublishMTU(ctx context.Context, api watch.Client, node, dir string) {
	publisher := mtuPublisher{api: api, node: node, dir: dir}
	api.RunWithBackoff(ctx, "the Node's annotation "+nodeconfig.PodMTUAnnotation, func() error {
		for ticks := time.Tick(2 * time.Second); ; {
			if err := publisher.sync(ctx); err != nil {
				return err
			}
			select {
			case <-ctx.Done():
				return nil
			case <-ticks:
			}
		}
	})
}

type mtuPublisher struct {
	api       watch.Client
	node, dir string
	// sent is the MTU that was published but is not among the saved Nodes yet. An earlier version of the daemon never
	// saves it.
	sent int
}

func (p *mtuPublisher) sync(ctx context.Context) error {
	// The daemon itself reports problems with these files.
	state, _ := ReadState(p.dir)
	nodes, _ := loadNodes(p.dir)
	if self, known := nodes[p.node]; !known || state.MTU == 0 || self.MTU == state.MTU && (p.sent == 0 || p.sent == state.MTU) {
		p.sent = 0
		return nil
	}
	if p.sent == state.MTU {
		return nil
	}
	patch := map[string]map[string]map[string]string{"metadata": {"annotations": {nodeconfig.PodMTUAnnotation: strconv.Itoa(state.MTU)}}}
	if err := p.api.Patch(ctx, nodesPath+"/"+url.PathEscape(p.node), patch); err != nil {
		return err
	}
	p.sent = state.MTU
	return nil
}
