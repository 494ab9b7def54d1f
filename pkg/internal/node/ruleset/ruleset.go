// Package ruleset brings back the rules of kube-proxy and of hostPorts after another program has flushed
// them, as `nft flush ruleset` does. kube-proxy rewrites all its rules only when it starts, after a failed
// update, and once an hour. portmap writes a pod's rules only when its sandbox is created.
package ruleset

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/cri"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/kubeproxy"
	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
)

const retryInterval = 10 * time.Second

// chain is an nftables chain whose rules show that its table is intact.
type chain struct {
	table, name string
	restore     func(context.Context) error
}

// Watcher restores a table whose rules it has seen since the boot, and that has lost them. So it never
// restarts a kube-proxy that is still waiting for the API.
type Watcher struct {
	// seenTablesDir has a marker file for each such table. Like the rules, it survives a restart of yurt-node, but no reboot.
	seenTablesDir string
	chains        []chain
	isFlushed     func(table, chain string) bool
	hostPorts     *hostPorts
	log           *slog.Logger
}

// New returns the watcher of this host. socket returns the container runtime's socket.
func New(socket func() string, log *slog.Logger) *Watcher {
	ports := &hostPorts{cacheDir: "/var/lib/cni/results", binDir: "/opt/cni/bin"}
	return &Watcher{seenTablesDir: "/run/yurtadm/nftables", isFlushed: network.IsChainEmpty, hostPorts: ports, log: log, chains: []chain{
		{kubeproxy.Table, kubeproxy.Chain, func(ctx context.Context) error { return kubeproxy.Restart(ctx, cri.New(socket())) }},
		{"cni_hostport", "prerouting", ports.restore},
		{"nat", "CNI-HOSTPORT-DNAT", ports.restore}, // portmap's chain on a host with iptables-nft
	}}
}

// Run watches until ctx is done.
func (w *Watcher) Run(ctx context.Context) {
	var lastLogged string
	for {
		delay := retryInterval
		switch err := w.reconcile(ctx); {
		case err == nil || ctx.Err() != nil:
			lastLogged, delay = "", network.FlushCheckInterval
		case err.Error() != lastLogged:
			lastLogged = err.Error()
			w.log.Error("cannot restore nftables rules", "cause", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

func (w *Watcher) reconcile(ctx context.Context) error {
	err := w.hostPorts.removeStale(ctx)
	for _, c := range w.chains {
		if failure := w.reconcileChain(ctx, c); failure != nil {
			err = errors.Join(err, fmt.Errorf("table ip %s: %w", c.table, failure))
		}
	}
	return err
}

func (w *Watcher) reconcileChain(ctx context.Context, c chain) error {
	marker := filepath.Join(w.seenTablesDir, c.table)
	if _, err := os.Stat(marker); err == nil {
		if !w.isFlushed(c.table, c.name) {
			return nil
		}
		if err := c.restore(ctx); err != nil {
			return err
		}
		w.log.Info("an nftables chain lost its rules, so they are written again if they are still needed", "table", c.table, "chain", c.name)
		if err := os.Remove(marker); err != nil {
			return err
		}
	}
	if w.isFlushed(c.table, c.name) {
		return nil
	}
	_, err := durable.Write(marker, 0o600, nil)
	return err
}
