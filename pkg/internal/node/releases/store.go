// Package releases keeps the releases of a host's own programs, and moves the host from one to another.
//
// Every change is one durable write, and what to do next follows from the disk alone. So a process
// that starts after a power cut goes on where the last one stopped.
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
	// trialLink exists while some unit may be running that release although it is not the good one.
	trialLink = release.Dir + "/trial"
	// previousLink keeps the release that was good before from being collected.
	previousLink = release.Dir + "/previous"
)

// Store is the releases on one host.
type Store struct {
	root string
	log  *slog.Logger
	disk disk
	// poll is the pause between two looks at something that is awaited.
	poll time.Duration
}

// disk holds the changes that a power cut can fall between. Each is durable when it returns.
type disk struct {
	write   func(path string, mode fs.FileMode, data []byte) (bool, error)
	symlink func(target, path string) error
	remove  func(path string) error
}

// New returns the store of the host whose files are beneath root.
func New(root string, log *slog.Logger) *Store {
	return &Store{root: root, log: log, poll: 250 * time.Millisecond, disk: disk{durable.Write, atomicfile.Symlink, atomicfile.Remove}}
}

func (s *Store) path(elems ...string) string { return filepath.Join(s.root, filepath.Join(elems...)) }

// state holds the ID that each link leads to, or "" if there is no such link.
type state struct{ current, good, wanted, trial, previous string }

func (s *Store) state() (st state, err error) {
	for link, id := range map[string]*string{
		release.Current: &st.current, release.Good: &st.good, release.Wanted: &st.wanted, trialLink: &st.trial, previousLink: &st.previous,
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

func (s *Store) point(link, id string) error {
	return s.disk.symlink(path.Join(path.Base(releasesDir), id), s.path(link))
}

// locked runs a short change with the state that it applies to, while no other process makes one.
func (s *Store) locked(change func(state) error) error {
	lock, err := lockDir(s.path(release.Dir), syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	st, err := s.state()
	if err != nil {
		return err
	}
	return change(st)
}

// lockDir needs no lock file, so that a check can lock and still change nothing.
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

func (s *Store) pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(s.poll):
		return nil
	}
}

func (s *Store) manifest(id string) (release.Release, error) {
	name := s.path(releasesDir, id, release.Manifest)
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

// describe writes the parts of a release that need no download.
func (s *Store) describe(r release.Release) error {
	for _, setting := range r.Settings {
		if _, err := s.disk.write(s.path(r.Folder(), setting.Path), 0o644, []byte(setting.Text)); err != nil {
			return err
		}
	}
	// Two descriptions of one release may differ in what does not reach the disk.
	if known, err := s.manifest(r.ID()); err == nil && known.ID() == r.ID() {
		return nil
	}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	_, err = s.disk.write(s.path(r.Folder(), release.Manifest), 0o644, append(data, '\n'))
	return err
}

// contents returns what a release holds, by each file's path on the host.
func contents(r release.Release) map[string]durable.File {
	files := map[string]durable.File{}
	for _, file := range r.Files {
		files[file.Path] = fetch.Target(file)
	}
	for _, setting := range r.Settings {
		files[setting.Path] = durable.Holding(setting.Path, 0o644, []byte(setting.Text))
	}
	return files
}

func validate(r release.Release) error {
	if err := fetch.Check(r.Files); err != nil {
		return err
	}
	var paths []string
	for _, file := range r.Files {
		paths = append(paths, file.Path)
	}
	if !slices.Contains(paths, nodeconfig.Program) {
		return fmt.Errorf("the release lacks %s, without which the host could never leave it", nodeconfig.Program)
	}
	for _, setting := range r.Settings {
		if !path.IsAbs(setting.Path) || path.Clean(setting.Path) != setting.Path || slices.Contains(paths, setting.Path) {
			return fmt.Errorf("setting %q: its path must be absolute, clean and listed once", setting.Path)
		}
		paths = append(paths, setting.Path)
	}
	for _, file := range paths {
		if path.Dir(file) == "/" || strings.HasPrefix(file+"/", release.Dir+"/") {
			return fmt.Errorf("%s: a release can hold nothing directly in / or beneath %s", file, release.Dir)
		}
	}
	return nil
}

// Settings is what a switch needs of the host's settings.
type Settings struct {
	Name         string `json:"name"`
	Address      string `json:"address"`
	ControlPlane bool   `json:"serveStore"`
	CRISocket    string `json:"criSocket"`
}

// Settings does not use nodeconfig.Parse, which is strict: the file may be meant for a later
// yurt-node than this one.
func (s *Store) Settings() (settings Settings, err error) {
	data, err := os.ReadFile(s.path(nodeconfig.File))
	if err != nil {
		return settings, err
	}
	if err := yaml.Unmarshal(data, &settings); err != nil {
		return settings, fmt.Errorf("%s: %w", nodeconfig.File, err)
	}
	return settings, nil
}

// ownRuntime reports whether the host has a container runtime that is not ours.
func (s *Store) ownRuntime() (bool, error) {
	settings, err := s.Settings()
	return settings.CRISocket != "", err
}
