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

// Link records a release, and links the host's paths to the current release. On a host that has no release yet, r
// becomes both the current release and the last good release. A failed switch rolls back to the last good one. The
// release's programs need not be downloaded yet.
func (s *Store) Link(r release.Release) error {
	if err := validate(r); err != nil {
		return err
	}
	if err := atomicfile.MkdirAll(s.path(release.Dir), 0o755); err != nil {
		return err
	}
	return s.link(r)
}

// CheckLink changes nothing, and returns an error for the first thing that Link would change.
func (s *Store) CheckLink(r release.Release) error {
	if err := validate(r); err != nil {
		return err
	}
	dryRun := *s
	dryRun.fileOps = fileOps{
		write: func(path string, mode fs.FileMode, data []byte) (bool, error) {
			if durable.NewFile(path, mode, data).Matches() {
				return false, nil
			}
			return false, fmt.Errorf("%s is missing or has changed", path)
		},
		symlink: func(target, path string) error {
			if isLinkTo(path, target) {
				return nil
			}
			return fmt.Errorf("%s is not a link to %s", path, target)
		},
		remove: func(path string) error { return fmt.Errorf("%s is left over from another release", path) },
	}
	return dryRun.link(r)
}

func (s *Store) link(r release.Release) error {
	return s.withLock(func(st linkTargets) error {
		if err := s.writeMetadata(r); err != nil {
			return err
		}
		// If only one of the two links exists, the other gets the same target. Different targets would
		// look like a switch in progress.
		if st.lastGood == "" {
			if st.lastGood = st.current; st.lastGood == "" {
				st.lastGood = r.ID()
			}
			if err := s.setLink(release.LastGoodLink, st.lastGood); err != nil {
				return err
			}
		}
		if st.current == "" {
			return s.setCurrent(st.lastGood)
		}
		return s.reconcileLinks(st.current)
	})
}

// setCurrent makes a release the current one. The caller holds the lock.
func (s *Store) setCurrent(id string) error {
	if err := s.setLink(release.CurrentLink, id); err != nil {
		return err
	}
	return s.reconcileLinks(id)
}

// reconcileLinks creates a link for each path of the current release, and removes those of other releases.
func (s *Store) reconcileLinks(current string) error {
	r, err := s.readManifest(current)
	if err != nil {
		return err
	}
	externalRuntime, err := s.hasExternalRuntime()
	if err != nil {
		return err
	}
	files := filesByPath(r)
	maps.DeleteFunc(files, func(file string, _ durable.File) bool { return externalRuntime && release.IsContainerRuntimeFile(file) })
	var errs []error
	for _, file := range slices.Sorted(maps.Keys(files)) {
		errs = append(errs, s.fileOps.symlink(s.path(release.CurrentLink, file), s.path(file)))
	}
	for _, file := range s.listAllPaths() {
		if _, included := files[file]; !included && isLinkTo(s.path(file), s.path(release.CurrentLink, file)) {
			errs = append(errs, s.fileOps.remove(s.path(file)))
		}
	}
	return errors.Join(errs...)
}

// listAllPaths returns the paths of all releases in the store.
func (s *Store) listAllPaths() []string {
	files := map[string]durable.File{}
	entries, _ := os.ReadDir(s.path(releasesDir))
	for _, entry := range entries {
		if r, err := s.readManifest(entry.Name()); err == nil {
			maps.Copy(files, filesByPath(r))
		}
	}
	return slices.Sorted(maps.Keys(files))
}

func isLinkTo(path, target string) bool {
	current, err := os.Readlink(path)
	return err == nil && current == target
}
