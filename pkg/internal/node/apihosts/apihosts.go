// Package apihosts makes the names of nodes resolve in a control plane's API server.
//
// The API server refuses nodes/NAME/proxy unless every address of NAME is a global unicast address, to keep a node from
// pointing it at loopback or a metadata service. It then discards those addresses, and selects a tunnel by the name.
package apihosts

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

const (
	syncInterval  = time.Second
	lookupTimeout = 2 * time.Second
	// lookupsPerSync keeps a fleet that connects at once from flooding the resolver.
	lookupsPerSync = 64
	// A name is looked up again after recheckDelayAfterAnswer, or after recheckDelayAfterFailure if the resolver gave no answer.
	recheckDelayAfterAnswer  = time.Hour
	recheckDelayAfterFailure = 5 * time.Minute
)

// Writer adds nodes to the /etc/hosts that the kubelet has written for the API server's pod. Unlike a volume of its own,
// that file needs no change to the static pod, and is complete without yurt-node.
type Writer struct {
	// PodsDir is the kubelet's directory of pods.
	PodsDir string
	// Name and Address are this control plane's.
	Name    string
	Address netip.Addr
	// Nodes returns the nodes that have a tunnel.
	Nodes  func() []string
	Lookup func(ctx context.Context, name string) ([]string, error)
	Log    *slog.Logger

	// known also keeps the nodes that have lost their tunnel, so that their errors do not blame DNS.
	known map[string]lookupResult
}

type lookupResult struct {
	unresolved bool
	expires    time.Time
}

// Run syncs until ctx ends. The kubelet writes the file again whenever it starts the container.
func (w *Writer) Run(ctx context.Context) {
	ticker := time.NewTicker(syncInterval)
	defer ticker.Stop()
	for failing := false; ; {
		err := w.sync(ctx, time.Now())
		if err != nil && !failing {
			w.Log.Warn("cannot add the nodes to the API server's /etc/hosts, so nodes/NAME/proxy and metrics may fail", "cause", err)
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (w *Writer) sync(ctx context.Context, now time.Time) error {
	w.lookUpNodes(ctx, now)
	// An entry would hide the name's DNS record, and a node may be named after the API server's identity provider.
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(w.known)), func(name string) bool { return !w.known[name].unresolved })
	containers, err := filepath.Glob(filepath.Join(w.PodsDir, "*", "containers", "kube-apiserver"))
	for _, container := range containers {
		if pod := filepath.Dir(filepath.Dir(container)); staticPodUID.MatchString(filepath.Base(pod)) {
			err = errors.Join(err, w.updateFile(filepath.Join(pod, "etc-hosts"), names))
		}
	}
	return err
}

func (w *Writer) lookUpNodes(ctx context.Context, now time.Time) {
	due := slices.DeleteFunc(w.Nodes(), func(name string) bool {
		return name == w.Name || now.Before(w.known[name].expires) || !hostName.MatchString(name)
	})
	due = due[:min(len(due), lookupsPerSync)]
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	errs := make([]error, len(due))
	var lookups sync.WaitGroup
	for i, name := range due {
		lookups.Go(func() { _, errs[i] = w.Lookup(ctx, name) })
	}
	lookups.Wait()

	if w.known == nil {
		w.known = map[string]lookupResult{}
	}
	for i, name := range due {
		previous, seen := w.known[name]
		if dns, ok := errors.AsType[*net.DNSError](errs[i]); errs[i] == nil || ok && dns.IsNotFound {
			w.known[name] = lookupResult{unresolved: errs[i] != nil, expires: now.Add(recheckDelayAfterAnswer)}
		} else {
			w.known[name] = lookupResult{unresolved: previous.unresolved || !seen, expires: now.Add(recheckDelayAfterFailure)}
		}
	}
}
