// Package hostnet adapts the host's own network configuration to the cluster. It keeps systemd-networkd, udev,
// dhcpcd and ConnMan away from the pod network's interfaces, and gives localhost an IPv4 address. It runs in
// yurt-node, so it also covers nodes that joined by token, and programs that are enabled later.
package hostnet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/node/systemd"
)

const reconcileInterval = 10 * time.Second

type reconciler struct {
	// root is the directory that is used as /.
	root string
	run  func(ctx context.Context, script string) error
	log  *slog.Logger
	// needsReload has the paths that were written, and that their program has not read yet.
	needsReload map[string]bool
}

// Start updates the files, and then keeps them up to date until ctx ends. Call it before the pod network's
// interfaces are created. The returned function reports the current problem.
func Start(ctx context.Context, log *slog.Logger) func() condition.Problem {
	r := &reconciler{root: "/", run: systemd.RunScript, log: log, needsReload: map[string]bool{}}
	var problem atomic.Pointer[condition.Problem]
	problem.Store(&condition.Problem{})
	reconcile := func() {
		var now condition.Problem
		if err := r.reconcile(ctx); err != nil {
			now = condition.Problem{Reason: "UpdateFailed", Cause: err.Error()}
		}
		if *problem.Swap(&now) != now && now.Reason != "" {
			log.Error("cannot update the host's network configuration", "cause", now.Cause)
		}
	}
	reconcile()
	go func() {
		for ticks := time.Tick(reconcileInterval); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				reconcile()
			}
		}
	}()
	return func() condition.Problem { return *problem.Load() }
}

func (r *reconciler) reconcile(ctx context.Context) (err error) {
	for _, f := range files() {
		if failure := r.ensure(ctx, f); failure != nil {
			// The name of a temporary file would make each attempt look like a new problem.
			if errno, ok := errors.AsType[syscall.Errno](failure); ok {
				failure = errno
			}
			err = errors.Join(err, fmt.Errorf("%s: %w", f.path, failure))
		}
	}
	return err
}

func (r *reconciler) ensure(ctx context.Context, f file) error {
	if f.onlyIfEnabled != "" {
		if links, err := filepath.Glob(filepath.Join(r.root, "etc/systemd/system/*.wants", f.onlyIfEnabled)); len(links) == 0 {
			return err
		}
	}
	path := filepath.Join(r.root, f.path)
	current, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if desired := f.edit(string(current)); desired != string(current) {
		if err := replace(path, desired); err != nil {
			return err
		}
		r.log.Info("updated the host's network configuration", "path", f.path)
		r.needsReload[f.path] = f.reload != ""
	}
	if r.needsReload[f.path] {
		if err := r.run(ctx, f.reload); err != nil {
			return err
		}
		delete(r.needsReload, f.path)
	}
	return nil
}

// replace keeps a file's owner and mode, and a symbolic link to it.
func replace(path, text string) error {
	mode, uid, gid := fs.FileMode(0o644), -1, -1
	var stat syscall.Stat_t
	err := syscall.Stat(path, &stat)
	if err == nil {
		mode, uid, gid = fs.FileMode(stat.Mode).Perm(), int(stat.Uid), int(stat.Gid)
		path, err = filepath.EvalSymlinks(path)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = atomicfile.MkdirAll(filepath.Dir(path), 0o755)
	}
	if err != nil {
		return err
	}
	return atomicfile.Write(path, mode, func(temp *atomicfile.File) error {
		_, err := temp.Write([]byte(text))
		return errors.Join(err, temp.Chown(uid, gid))
	})
}
