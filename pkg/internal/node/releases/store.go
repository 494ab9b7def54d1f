// Package releases stores the releases of a host's programs, and switches the host between them.
//
// Symbolic links in release.Dir hold the state. "current" is the release in use, "good" the last one
// that passed the health checks, and "wanted" the one that was requested. A trial is a switch to the
// wanted release, followed by health checks. If they fail, the host rolls back to the good release.
//
// Every change is one durable write, and the next action depends only on the state on disk. So after a
// power failure, a new process continues where the last one stopped.
package releases

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/fetch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

const (
	releasesDir = release.Dir + "/releases"
	// trialLink points to the release under trial. It exists as long as a systemd unit may be running that release,
	// and is removed after the release has become the good one or was rolled back.
	trialLink = release.Dir + "/trial"
	// previousLink protects the previous good release from deletion.
	previousLink = release.Dir + "/previous"
)

// Store manages the releases on one host.
type Store struct {
	root    string
	log     *slog.Logger
	fileOps fileOps
	// pollInterval is the delay between two checks while waiting.
	pollInterval time.Duration
}

// fileOps are the changes between which a power failure can occur. Each is durable when it returns.
type fileOps struct {
	write   func(path string, mode fs.FileMode, data []byte) (bool, error)
	symlink func(target, path string) error
	remove  func(path string) error
}

// New returns the store of the host whose files are under root.
func New(root string, log *slog.Logger) *Store {
	return &Store{root: root, log: log, pollInterval: 250 * time.Millisecond, fileOps: fileOps{durable.Write, atomicfile.Symlink, atomicfile.Remove}}
}

func (s *Store) path(elems ...string) string { return filepath.Join(s.root, filepath.Join(elems...)) }

// linkTargets holds the release ID that each link points to, or "" if the link does not exist.
type linkTargets struct{ current, lastGood, wanted, trial, previous string }

func (s *Store) readLinkTargets() (st linkTargets, err error) {
	for link, id := range map[string]*string{
		release.CurrentLink: &st.current, release.LastGoodLink: &st.lastGood, release.WantedLink: &st.wanted, trialLink: &st.trial, previousLink: &st.previous,
	} {
		target, err := os.Readlink(s.path(link))
		if err == nil {
			*id = path.Base(target)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return st, err
		}
	}
	return st, nil
}

func (s *Store) setLink(link, id string) error {
	return s.fileOps.symlink(path.Join(path.Base(releasesDir), id), s.path(link))
}

// withLock reads the state and runs a short change, with other processes locked out.
func (s *Store) withLock(change func(linkTargets) error) error {
	lock, err := lockDir(s.path(release.Dir), syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	st, err := s.readLinkTargets()
	if err != nil {
		return err
	}
	return change(st)
}

// lockDir needs no lock file, so that a read-only check can lock without changing anything.
func lockDir(dir string, how int) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), how); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", dir, err), file.Close())
	}
	return file, nil
}

func (s *Store) waitPollInterval(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(s.pollInterval):
		return nil
	}
}

func (s *Store) readManifest(id string) (release.Release, error) {
	name := s.path(releasesDir, id, release.ManifestFile)
	data, err := os.ReadFile(name)
	if err != nil {
		return release.Release{}, err
	}
	r, err := release.Parse[release.Release](data)
	if err != nil {
		return r, fmt.Errorf("%s: %w", name, err)
	}
	return r, nil
}

// writeMetadata writes the parts of a release that need no download.
func (s *Store) writeMetadata(r release.Release) error {
	for _, setting := range r.Settings {
		if _, err := s.fileOps.write(s.path(r.Dir(), setting.Path), 0o644, []byte(setting.Text)); err != nil {
			return err
		}
	}
	// Two manifests of the same release may differ in fields that do not affect the installed files.
	if known, err := s.readManifest(r.ID()); err == nil && known.ID() == r.ID() {
		return nil
	}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	_, err = s.fileOps.write(s.path(r.Dir(), release.ManifestFile), 0o644, append(data, '\n'))
	return err
}

// filesByPath returns a release's programs and settings by their paths on the host.
func filesByPath(r release.Release) map[string]durable.File {
	files := map[string]durable.File{}
	for _, file := range r.Files {
		files[file.Path] = fetch.TargetFile(file)
	}
	for _, setting := range r.Settings {
		files[setting.Path] = durable.NewFile(setting.Path, 0o644, []byte(setting.Text))
	}
	return files
}

func validate(r release.Release) error {
	if err := fetch.ValidateList(r.Files); err != nil {
		return err
	}
	var paths []string
	for _, file := range r.Files {
		paths = append(paths, file.Path)
	}
	if !slices.Contains(paths, nodeconfig.YurtNodePath) {
		return fmt.Errorf("the release is missing %s, which the host needs to switch to another release", nodeconfig.YurtNodePath)
	}
	for _, setting := range r.Settings {
		if !path.IsAbs(setting.Path) || path.Clean(setting.Path) != setting.Path || slices.Contains(paths, setting.Path) {
			return fmt.Errorf("setting %q: its path must be absolute, clean and listed once", setting.Path)
		}
		paths = append(paths, setting.Path)
	}
	for _, file := range paths {
		if path.Dir(file) == "/" || strings.HasPrefix(file+"/", release.Dir+"/") {
			return fmt.Errorf("%s: a release must not have files directly in / or under %s", file, release.Dir)
		}
	}
	return nil
}

// Settings holds the fields of yurt-node's settings file that a switch needs.
type Settings struct {
	Name         string `json:"name"`
	Address      string `json:"address"`
	ControlPlane bool   `json:"serveStore"` // Only control planes serve the image store.
	CRISocket    string `json:"criSocket"`
}

// Settings reads the host's settings. It does not use nodeconfig.Parse, which is strict: the file may
// be written for a newer yurt-node than this one.
func (s *Store) Settings() (settings Settings, err error) {
	data, err := os.ReadFile(s.path(nodeconfig.SettingsFile))
	if err != nil {
		return settings, err
	}
	if err := yaml.Unmarshal(data, &settings); err != nil {
		return settings, fmt.Errorf("%s: %w", nodeconfig.SettingsFile, err)
	}
	return settings, nil
}

// hasExternalRuntime reports whether the host uses a container runtime that yurtadm did not install.
func (s *Store) hasExternalRuntime() (bool, error) {
	settings, err := s.Settings()
	return settings.CRISocket != "", err
}
