// Package sysctl restores the sysctls that the pod network needs. It runs on the host, because /proc/sys is
// read-only in the pod network's container.
package sysctl

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const reconcileInterval = 2 * time.Second

// required returns the sysctls that must be 1. All belong to the network namespace. `yurtadm reset` restores the
// earlier values of the first two, and removes the interfaces that the others belong to.
func required() []string {
	return []string{
		"net/ipv4/ip_forward",
		// Without it, a pod gets no reply from a Service's pod on the same node.
		"net/bridge/bridge-nf-call-iptables",
		// A new interface takes its value from conf/default, and a pattern in sysctl.d can match it.
		"net/ipv4/conf/" + nodeconfig.PodBridge + "/forwarding",
		"net/ipv4/conf/" + nodeconfig.VXLANInterface + "/forwarding",
	}
}

// Reconciler sets each required sysctl that has another value.
type Reconciler struct {
	// Dir is /proc/sys.
	Dir string
	Log *slog.Logger

	lastLogged string
}

// Run reconciles until ctx is done.
func (r *Reconciler) Run(ctx context.Context) {
	for ticks := time.Tick(reconcileInterval); ; {
		r.reconcile()
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

func (r *Reconciler) reconcile() {
	var err error
	for _, key := range required() {
		// A sysctl is missing until its interface is created or its kernel module is loaded.
		if failure := r.enable(key); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	switch {
	case err == nil:
		r.lastLogged = ""
	case err.Error() != r.lastLogged:
		r.lastLogged = err.Error()
		r.Log.Error("cannot restore a sysctl that the pod network needs: set it to 1", "cause", err)
	}
}

func (r *Reconciler) enable(key string) error {
	path := filepath.Join(r.Dir, key)
	data, err := os.ReadFile(path)
	was := strings.TrimSpace(string(data))
	if err != nil || was == "1" {
		return err
	}
	if err := os.WriteFile(path, []byte("1\n"), 0o644); err != nil {
		return err
	}
	r.Log.Warn("set a sysctl to 1, because the pod network needs it: remove the other value from /etc/sysctl.conf and /etc/sysctl.d",
		"sysctl", strings.ReplaceAll(key, "/", "."), "was", was)
	return nil
}
