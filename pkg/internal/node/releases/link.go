package releases

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// Link records a release, makes it the current and good one on a host that has none, and links the
// host's paths to the current release. The release's programs need not be there yet.
func (s *Store) Link(r release.Release) error {
	if err := validate(r); err != nil {
		return err
	}
	if err := atomicfile.MkdirAll(s.path(release.Dir), 0o755); err != nil {
		return err
	}
	return s.link(r)
}

// CheckLink changes nothing, and returns an error that names the first thing that Link would.
func (s *Store) CheckLink(r release.Release) error {
	if err := validate(r); err != nil {
		return err
	}
	dry := *s
	dry.disk = disk{
		write: func(path string, mode fs.FileMode, data []byte) (bool, error) {
			if durable.Holding(path, mode, data).Matches() {
				return false, nil
			}
			return false, fmt.Errorf("%s is missing or has changed", path)
		},
		symlink: func(target, path string) error {
			if linksTo(path, target) {
				return nil
			}
			return fmt.Errorf("%s is not a link to %s", path, target)
		},
		remove: func(path string) error { return fmt.Errorf("%s is left from another release", path) },
	}
	return dry.link(r)
}

func (s *Store) link(r release.Release) error {
	return s.locked(func(st state) error {
		if err := s.describe(r); err != nil {
			return err
		}
		// Where one link exists the other follows it, or the pair would read as a switch.
		if st.good == "" {
			if st.good = st.current; st.good == "" {
				st.good = r.ID()
			}
			if err := s.point(release.Good, st.good); err != nil {
				return err
			}
		}
		if st.current == "" {
			return s.use(st.good)
		}
		return s.mendLinks(st.current)
	})
}

// use makes a release the current one. The caller holds the lock.
func (s *Store) use(id string) error {
	if err := s.point(release.Current, id); err != nil {
		return err
	}
	return s.mendLinks(id)
}

// mendLinks gives the host a link for each path of the current release, and for no other.
func (s *Store) mendLinks(current string) error {
	r, err := s.manifest(current)
	if err != nil {
		return err
	}
	ownRuntime, err := s.ownRuntime()
	if err != nil {
		return err
	}
	files := contents(r)
	maps.DeleteFunc(files, func(file string, _ durable.File) bool { return ownRuntime && release.IsRuntime(file) })
	var failures []error
	for _, file := range slices.Sorted(maps.Keys(files)) {
		failures = append(failures, s.disk.symlink(s.path(release.Current, file), s.path(file)))
	}
	for _, file := range s.everLinked() {
		if _, held := files[file]; !held && linksTo(s.path(file), s.path(release.Current, file)) {
			failures = append(failures, s.disk.remove(s.path(file)))
		}
	}
	return errors.Join(failures...)
}

// everLinked returns the paths of all releases in the store.
func (s *Store) everLinked() []string {
	files := map[string]durable.File{}
	entries, _ := os.ReadDir(s.path(releasesDir))
	for _, entry := range entries {
		if r, err := s.manifest(entry.Name()); err == nil {
			maps.Copy(files, contents(r))
		}
	}
	return slices.Sorted(maps.Keys(files))
}

func linksTo(path, target string) bool {
	now, err := os.Readlink(path)
	return err == nil && now == target
}
