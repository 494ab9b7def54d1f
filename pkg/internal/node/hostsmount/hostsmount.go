// Package hostsmount restarts the units that have lost their own /etc/hosts. yurthub and konnectivity-agent get that
// file as a bind mount, and the kernel removes such a mount when a program replaces the host's file, as sed -i,
// cloud-init and DHCP hooks do.
package hostsmount

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/systemd"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Watcher watches the host whose files are under Root.
type Watcher struct {
	Root string
	// MainPID returns 0 for a unit that is not running.
	MainPID func(ctx context.Context, unit string) (int, error)
	Restart func(ctx context.Context, units []string) error
	Log     *slog.Logger

	// checked is the host's file at the last successful check.
	checked os.FileInfo
}

// Run checks the units at the start, and whenever the host's file has changed, until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	for failing := false; ; {
		err := w.check(ctx)
		if err != nil && !failing {
			w.Log.Error("cannot check that yurthub and konnectivity-agent have their own /etc/hosts", "cause", err)
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-time.After(2 * time.Second):
		}
	}
}

func (w *Watcher) check(ctx context.Context) error {
	hosts, err := os.Stat(filepath.Join(w.Root, "etc/hosts"))
	if err != nil || w.checked != nil && os.SameFile(hosts, w.checked) && hosts.ModTime().Equal(w.checked.ModTime()) {
		return err
	}
	for unit, source := range map[string]string{systemd.Yurthub: nodeconfig.YurthubHostsFile, systemd.KonnectivityAgent: nodeconfig.TunnelHostsFile} {
		pid, err := w.MainPID(ctx, unit)
		if err != nil {
			return err
		}
		// Without that file, the unit is not running, and gets the mount when it starts.
		mounts, err := os.ReadFile(filepath.Join(w.Root, fmt.Sprint("proc/", pid, "/mountinfo")))
		if err != nil || strings.Contains(string(mounts), "/"+filepath.Base(source)) {
			continue
		}
		w.Log.Info("/etc/hosts was replaced, restarting a unit that still has the old file mounted", "unit", unit)
		if err := w.Restart(ctx, []string{unit}); err != nil {
			return err
		}
	}
	w.checked = hosts
	return nil
}
