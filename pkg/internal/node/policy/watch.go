package policy

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"net/url"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/yurtadm/yurtadm/pkg/internal/netpol/siterules"
	"github.com/yurtadm/yurtadm/pkg/internal/node/ipam"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// received is one version of a site's ConfigMap. It is the zero value if that does not exist.
type received struct {
	site *siterules.Site
	err  error
}

type configMap struct {
	watch.ConfigMap
	BinaryData map[string][]byte `json:"binaryData"`
}

func (c configMap) decode() *received {
	if cause := c.Data[siterules.ErrorKey]; cause != "" {
		return &received{err: errors.New(cause)}
	}
	data, found := c.BinaryData[siterules.DataKey]
	if !found {
		return &received{err: errors.New("it has no key " + siterules.DataKey + ": upgrade this node's pool")}
	}
	site, err := siterules.Decode(data)
	return &received{site, err}
}

func watchRules(ctx context.Context, api watch.Client, name string, receive func(received)) {
	watch.Collection[configMap, *received]{
		Client:    api,
		Path:      "/api/v1/namespaces/" + nodeconfig.PolicyNamespace + "/configmaps",
		Selector:  url.Values{"fieldSelector": {"metadata.name=" + name}},
		Transform: configMap.decode,
		OnChange: func(all map[string]*received) {
			if latest := all[name]; latest != nil {
				receive(*latest)
			} else {
				receive(received{})
			}
		},
	}.Run(ctx)
}

func readLocalPods(allocationsDir string) (map[netip.Addr]siterules.LocalPod, error) {
	pods := map[netip.Addr]siterules.LocalPod{}
	err := ipam.VisitAllocations(allocationsDir, func(address netip.Addr, uid, namespace string) {
		pods[address] = siterules.LocalPod{UID: uid, Namespace: namespace}
	})
	return pods, err
}

// watchLocalPods calls notify after a pod got or lost an address. With inotify, a new pod's rules are written before its
// containers start. It polls if the host has no inotify instance left, and while the directory is missing.
func watchLocalPods(ctx context.Context, allocationsDir string, notify func()) {
	var events <-chan fsnotify.Event
	var overflows <-chan error
	isWatched := func() bool { return false }
	if watcher, err := fsnotify.NewWatcher(); err == nil {
		defer watcher.Close()
		events, overflows = watcher.Events, watcher.Errors
		isWatched = func() bool { return len(watcher.WatchList()) > 0 || watcher.Add(allocationsDir) == nil }
	}
	var last map[netip.Addr]siterules.LocalPod
	for {
		var poll <-chan time.Time
		if !isWatched() {
			poll = time.After(500 * time.Millisecond)
		}
		// The enforcer reports an error when it reads the directory itself.
		if pods, _ := readLocalPods(allocationsDir); last == nil || !maps.Equal(pods, last) {
			last = pods
			notify()
		}
		select {
		case <-ctx.Done():
			return
		case <-events:
		case <-overflows:
		case <-poll:
		}
	}
}
