// Package cni keeps the CNI plugins and their configuration on a host.
package cni

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
)

// awaitPause is short because the node is not Ready until the configuration is written.
const awaitPause = 50 * time.Millisecond

// Installer copies plugins to a host.
type Installer struct {
	// Source holds the plugins. The other folders are the host's.
	Source, BinDir, ConfDir, StateDir string
	// PluginsOnly leaves the configuration to another pod network.
	PluginsOnly bool
	// Resync is how often it looks for files to mend.
	Resync time.Duration
	Log    *slog.Logger
}

// binary is a plugin that the host should have.
type binary struct {
	durable.File
	source string
	// checked is how the host's copy looked when its content last matched.
	checked stamp
}

// stamp changes whenever a file does, and spares an idle host from hashing it again.
type stamp struct {
	inode   uint64
	changed syscall.Timespec
}

// Run installs the plugins and then the configuration that names them, calls ready, and mends both
// until ctx ends. It returns an error when it cannot, which makes its pod unready. It removes nothing.
func (in Installer) Run(ctx context.Context, ready func() error) error {
	binaries, err := in.survey()
	if err != nil {
		return err
	}
	in.Log.Info("installing the plugins, and their configuration once the pod network is up")
	for up := false; ; {
		for i := range binaries {
			if err := in.ensureBinary(&binaries[i]); err != nil {
				return err
			}
		}
		whole, err := in.configure()
		if err != nil {
			return err
		}
		if whole && !up {
			if err := ready(); err != nil {
				return err
			}
			up = true
		}
		pause := awaitPause
		if up {
			pause = in.Resync
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}

// configure reports whether the host has all the configuration that it is to get from us.
func (in Installer) configure() (bool, error) {
	if in.PluginsOnly {
		return true, nil
	}
	state, err := network.ReadState(in.StateDir)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil // The pod network has yet to write it.
	}
	if err == nil {
		err = in.ensureConfig(state)
	}
	return err == nil, err
}

func (in Installer) survey() ([]binary, error) {
	entries, err := os.ReadDir(in.Source)
	if err != nil {
		return nil, fmt.Errorf("list the plugins: %w", err)
	}
	for _, name := range []string{"bridge", "host-local", "loopback", "portmap"} {
		if !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == name }) {
			return nil, fmt.Errorf("%s lacks the plugin %s, which pods need: add it to this container's image", in.Source, name)
		}
	}
	var binaries []binary
	for _, entry := range entries {
		b := binary{File: durable.File{Path: filepath.Join(in.BinDir, entry.Name()), Mode: 0o755}, source: filepath.Join(in.Source, entry.Name())}
		file, err := os.Open(b.source)
		if err != nil {
			return nil, err
		}
		b.Digest, b.Size, err = v1.SHA256(file)
		if err := errors.Join(err, file.Close()); err != nil {
			return nil, err
		}
		binaries = append(binaries, b)
	}
	return binaries, nil
}

func (in Installer) ensureBinary(b *binary) error {
	// Taken before the check, so that a change during it shows in the next round.
	var now stamp
	var stat syscall.Stat_t
	if syscall.Lstat(b.Path, &stat) == nil {
		if now = (stamp{inode: stat.Ino, changed: stat.Ctim}); now == b.checked {
			return nil
		}
	}
	changed, err := b.Ensure(func() (io.ReadCloser, error) { return os.Open(b.source) })
	if changed {
		in.Log.Info("installed", "path", b.Path, "digest", b.Digest)
	}
	b.checked = now
	return err
}

func (in Installer) ensureConfig(state network.State) error {
	data, err := render(state)
	if err != nil {
		return err
	}
	path := filepath.Join(in.ConfDir, ConfigName)
	changed, err := durable.Write(path, 0o644, data)
	if changed {
		in.Log.Info("installed", "path", path, "podCIDR", state.PodCIDR, "mtu", state.MTU)
	}
	return err
}
