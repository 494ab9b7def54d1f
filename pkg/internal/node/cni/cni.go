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
	"github.com/yurtadm/yurtadm/pkg/internal/node/ipam"
	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/tempfile"
)

// awaitPause is short because the node is not Ready until the configuration is written.
const awaitPause = 50 * time.Millisecond

// Installer copies plugins to a host.
type Installer struct {
	// Source holds the plugins. The other folders are the host's.
	Source, BinDir, ConfDir, StateDir string
	// IPAM is the program to install as the plugin that hands out addresses.
	IPAM string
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
	// yields is set if the host's own copy, where it has one, is to stay.
	yields bool
	// checked is how the host's copy looked when its content last matched.
	checked stamp
}

// stamp changes whenever a file does, and spares an idle host from hashing it again.
type stamp struct {
	inode   uint64
	changed syscall.Timespec
}

// Run installs the plugins and then the configuration that names them, calls ready, and mends both
// until ctx ends. It returns an error when it cannot, which makes its pod unready. It removes no plugin.
func (in Installer) Run(ctx context.Context, ready func() error) error {
	binaries, err := in.survey()
	if err != nil {
		return err
	}
	tempfile.Sweep(in.BinDir)
	tempfile.Sweep(in.ConfDir)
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
	for _, name := range []string{"bridge", "loopback", "portmap"} {
		if !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == name }) {
			return nil, fmt.Errorf("%s lacks the plugin %s, which pods need: add it to this container's image", in.Source, name)
		}
	}
	_, err = os.Stat(filepath.Join(in.StateDir, filepath.Base(nodeconfig.KeepPluginsFile)))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	keep := err == nil
	target := func(name string) durable.File { return durable.File{Path: filepath.Join(in.BinDir, name), Mode: 0o755} }
	binaries := []binary{{File: target(ipam.Name), source: in.IPAM}}
	for _, entry := range entries {
		binaries = append(binaries, binary{File: target(entry.Name()), source: filepath.Join(in.Source, entry.Name()), yields: keep})
	}
	for i := range binaries {
		b := &binaries[i]
		file, err := os.Open(b.source)
		if err != nil {
			return nil, err
		}
		b.Digest, b.Size, err = v1.SHA256(file)
		if err := errors.Join(err, file.Close()); err != nil {
			return nil, err
		}
	}
	return binaries, nil
}

func (in Installer) ensureBinary(b *binary) error {
	if _, err := os.Stat(b.Path); err == nil && b.yields {
		return nil
	}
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
