// Package hostsettings applies the registry settings, the MTU and the plain files of a host's current release.
package hostsettings

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/yurtadm/yurtadm/pkg/internal/node/certsd"
	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/node/plainfiles"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

const (
	// MirrorCert is the file with the image mirror's key and certificate.
	MirrorCert = "/var/lib/yurtadm/image-mirror.pem"
	// installedFile names the release whose plain files were installed last.
	installedFile = "/var/lib/yurtadm/plain-files.json"
	// lockFile is where only root can open it, because any user who holds the lock would block yurt-node.
	lockFile = "/run/yurtadm/settings.lock"

	syncPeriod = 2 * time.Second
	// retryPeriod is longer, because a failed attempt may have written a large file.
	retryPeriod = time.Minute
)

type installedRelease struct {
	Format  int    `json:"format"`
	Release string `json:"release"`
}

// Host is the host whose files are under Root.
type Host struct{ Root string }

func (h Host) path(elems ...string) string { return filepath.Join(h.Root, filepath.Join(elems...)) }

// desired is what the current release asks for.
type desired struct {
	release release.Release
	// settings.PlainFiles is false if the release does not manage the host's plain files. They are then left alone.
	settings   release.HostSettings
	registries certsd.Config
}

// withCurrent calls use with other processes locked out: the yurt-node commands serve, switch and settings all apply
// the settings.
func (h Host) withCurrent(use func(desired) error) error {
	lock := flock.New(h.path(lockFile))
	if err := os.MkdirAll(filepath.Dir(lock.Path()), 0o700); err != nil {
		return err
	}
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("lock %s: %w", lock.Path(), err)
	}
	defer lock.Close()
	data, err := os.ReadFile(h.path(release.CurrentLink, release.ManifestFile))
	if err != nil {
		return err
	}
	var d desired
	if d.release, err = release.Parse[release.Release](data); err != nil {
		return err
	}
	if d.settings, err = d.release.HostSettings(); err != nil {
		return err
	}
	generator := certsd.Generator{
		HostDir: h.path("/etc/containerd/certs.d"), Dir: h.path(release.RegistryConfigDir),
		MirrorAddress: fmt.Sprint("127.0.0.1:", nodeconfig.MirrorPort), MirrorCert: h.path(MirrorCert),
	}
	if d.registries, err = generator.Generate(d.settings.Registries); err != nil {
		return err
	}
	return use(d)
}

// Check changes nothing, and returns an error if Apply would change the host.
func (h Host) Check() error {
	return h.withCurrent(func(d desired) error {
		if d.settings.PlainFiles {
			if err := (plainfiles.Host{Root: h.Root}).Check(d.release); err != nil {
				return err
			}
		}
		return errors.Join(d.registries.Check(), network.CheckMTUSettings(h.path(nodeconfig.PodNetworkStateDir), d.settings.MTU))
	})
}

// Apply makes the host match its current release. It also repairs plain files that were edited.
func (h Host) Apply(ctx context.Context) error {
	if err := h.withCurrent(func(d desired) error { return h.installFiles(ctx, d) }); err != nil {
		return err
	}
	// The settings are read again, because a plain file may be in the host's certs.d.
	return h.withCurrent(h.writeSettings)
}

func (h Host) writeSettings(d desired) error {
	return errors.Join(certsd.EnsureMirrorCert(h.path(MirrorCert)), d.registries.Write(), network.WriteMTUSettings(h.path(nodeconfig.PodNetworkStateDir), d.settings.MTU))
}

func (h Host) installFiles(ctx context.Context, d desired) error {
	if h.installedID() != d.release.ID() {
		// After an interruption the files are a mix of two releases, so neither may count as installed.
		if err := durable.WriteJSON(h.path(installedFile), installedRelease{Format: 1}); err != nil {
			return err
		}
	}
	if d.settings.PlainFiles {
		if err := (plainfiles.Host{Root: h.Root}).Install(ctx, d.release); err != nil {
			return err
		}
	}
	return durable.WriteJSON(h.path(installedFile), installedRelease{Format: 1, Release: d.release.ID()})
}

// isOnTrial reports whether the current release may still be rolled back. If an earlier version of yurt-node performs
// that rollback, it does not restore plain files, so they must not be installed yet.
func (h Host) isOnTrial() bool {
	current, _ := os.Readlink(h.path(release.CurrentLink))
	good, err := os.Readlink(h.path(release.LastGoodLink))
	return err == nil && good != current
}

// installedID returns "" if the file is missing or invalid.
func (h Host) installedID() string {
	var installed installedRelease
	data, _ := os.ReadFile(h.path(installedFile))
	_ = json.Unmarshal(data, &installed)
	return installed.Release
}

// Start applies the settings, and keeps the registry configuration up to date until ctx ends. It installs plain files
// only once for each release, in case the host was switched to it by an earlier version of yurt-node, which installs
// none. The returned function reports the current problem.
func (h Host) Start(ctx context.Context, log *slog.Logger) func() condition.Problem {
	s := &syncer{host: h, log: log}
	s.problem.Store(&condition.Problem{})
	s.sync(ctx)
	go func() {
		for ticks := time.Tick(syncPeriod); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				s.sync(ctx)
			}
		}
	}()
	return func() condition.Problem { return *s.problem.Load() }
}

type syncer struct {
	host    Host
	log     *slog.Logger
	problem atomic.Pointer[condition.Problem]
	// filesErr is why the plain files could not be installed, at the time triedAt.
	filesErr error
	triedAt  time.Time
}

func (s *syncer) sync(ctx context.Context) {
	if _, err := os.Lstat(s.host.path(release.CurrentLink)); errors.Is(err, fs.ErrNotExist) {
		return
	}
	err := s.host.withCurrent(func(d desired) error {
		if s.host.installedID() == d.release.ID() {
			s.filesErr = nil
		} else if !s.host.isOnTrial() && (s.triedAt.IsZero() || time.Since(s.triedAt) >= retryPeriod) {
			if s.filesErr, s.triedAt = s.host.installFiles(ctx, d), time.Now(); errors.Is(s.filesErr, plainfiles.ErrNotDownloaded) {
				s.filesErr = nil // The host is joining, and yurtadm applies the settings after the download.
			}
		}
		return errors.Join(s.filesErr, s.host.writeSettings(d), d.registries.IgnoredFilesErr)
	})
	var problem condition.Problem
	if err != nil {
		problem = condition.Problem{Reason: "NotApplied", Cause: err.Error()}
	}
	if *s.problem.Swap(&problem) != problem && err != nil {
		s.log.Error("cannot apply the host's settings", "cause", err)
	}
}
