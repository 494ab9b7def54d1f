// Package cni installs the CNI plugins and their configuration on a host, and keeps them up to date.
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

// networkPollInterval is short because the node is not Ready until the configuration is written.
const networkPollInterval = 50 * time.Millisecond

// Installer copies plugins to a host.
type Installer struct {
	// Source is the directory to copy the plugins from. The other directories are on the host.
	Source, BinDir, ConfDir, StateDir string
	// IPAMProgram is the program to install as the IPAM plugin.
	IPAMProgram string
	// NFTRoot is the root of this container's file system. If it has the nft program, that is copied too, for hosts
	// without one.
	NFTRoot string
	// PluginsOnly skips the configuration, for clusters that use another pod network.
	PluginsOnly bool
	// Resync is how often changed or missing files are repaired.
	Resync time.Duration
	Log    *slog.Logger
}

// binary is a plugin that the host should have.
type binary struct {
	durable.File
	source string
	// keepExisting is set if a file that the host already has must not be replaced.
	keepExisting bool
	// verified is the fingerprint of the host's file when its content last matched.
	verified fingerprint
}

// fingerprint changes whenever a file does, so an unchanged file need not be hashed again.
type fingerprint struct {
	inode   uint64
	changed syscall.Timespec
}

// Run installs the plugins and then the configuration that refers to them, calls ready, and repairs both until ctx
// is done. On failure it returns an error, which makes the installer's pod unready. It removes no plugin.
func (in Installer) Run(ctx context.Context, ready func() error) error {
	nftFiles := listNFTFiles(in.NFTRoot)
	binaries, err := in.listBinaries(nftFiles)
	if err != nil {
		return err
	}
	for _, dir := range []string{in.BinDir, in.ConfDir, filepath.Join(in.BinDir, nftDir), filepath.Join(in.BinDir, nftDir, "lib")} {
		tempfile.RemoveAbandoned(dir)
	}
	in.Log.Info("installing the CNI plugins; the CNI configuration is written when the pod network is up")
	for isReady := false; ; {
		for i := range binaries {
			if err := in.ensureBinary(&binaries[i]); err != nil {
				return err
			}
		}
		if err := in.ensurePortmapAndNFTWrappers(len(nftFiles) > 0); err != nil {
			return err
		}
		configured, err := in.configure()
		if err != nil {
			return err
		}
		if configured && !isReady {
			if err := ready(); err != nil {
				return err
			}
			isReady = true
		}
		delay := networkPollInterval
		if isReady {
			delay = in.Resync
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(delay):
		}
	}
}

// configure writes the CNI configuration if it can, and reports whether nothing is left to write.
func (in Installer) configure() (bool, error) {
	if in.PluginsOnly {
		return true, nil
	}
	state, err := network.ReadState(in.StateDir)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil // The pod network daemon has not written it yet.
	}
	if err == nil {
		err = in.ensureConfig(state)
	}
	return err == nil, err
}

func (in Installer) listBinaries(nftFiles []string) ([]binary, error) {
	entries, err := os.ReadDir(in.Source)
	if err != nil {
		return nil, fmt.Errorf("list the CNI plugins: %w", err)
	}
	for _, name := range []string{"bridge", "loopback", "portmap"} {
		if !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == name }) {
			return nil, fmt.Errorf("%s is missing the required CNI plugin %s: add it to this container's image", in.Source, name)
		}
	}
	// If this marker file exists, the plugins that the host already has are not replaced.
	_, err = os.Stat(filepath.Join(in.StateDir, filepath.Base(nodeconfig.KeepPluginsFile)))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	keep := err == nil
	target := func(name string) durable.File { return durable.File{Path: filepath.Join(in.BinDir, name), Mode: 0o755} }
	binaries := []binary{{File: target(ipam.Name), source: in.IPAMProgram}}
	for _, entry := range entries {
		binaries = append(binaries, binary{File: target(entry.Name()), source: filepath.Join(in.Source, entry.Name()), keepExisting: keep})
	}
	for _, file := range nftFiles {
		binaries = append(binaries, binary{File: target(filepath.Join(nftDir, "lib", filepath.Base(file))), source: file})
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
	if _, err := os.Stat(b.Path); err == nil && b.keepExisting {
		return nil
	}
	// The fingerprint is taken before the check, so that a change during the check is detected next time.
	var current fingerprint
	var stat syscall.Stat_t
	if syscall.Lstat(b.Path, &stat) == nil {
		if current = (fingerprint{inode: stat.Ino, changed: stat.Ctim}); current == b.verified {
			return nil
		}
	}
	changed, err := b.Ensure(func() (io.ReadCloser, error) { return os.Open(b.source) })
	if changed {
		in.Log.Info("installed", "path", b.Path, "digest", b.Digest)
	}
	b.verified = current
	return err
}

func (in Installer) ensureConfig(state network.State) error {
	data, err := renderConflist(state)
	if err != nil {
		return err
	}
	path := filepath.Join(in.ConfDir, nodeconfig.CNIConfigName)
	changed, err := durable.Write(path, 0o644, data)
	if changed {
		in.Log.Info("installed", "path", path, "podCIDR", state.PodCIDR, "mtu", state.MTU)
	}
	return err
}
