package releases

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/yurtadm/yurtadm/pkg/internal/node/fetch"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// pruneBeforeDownload removes rejected and abandoned releases, which a host that never completes a switch would
// otherwise keep. The newest one stays, because the next release often has most of its files. Releases that the host's
// symbolic links point to (st) stay too.
func (s *Store) pruneBeforeDownload(st linkTargets, next release.Release) {
	entries, _ := os.ReadDir(s.path(releasesDir))
	var unused []fs.FileInfo
	for _, entry := range entries {
		info, err := entry.Info()
		if err == nil && !slices.Contains([]string{st.current, st.lastGood, st.wanted, st.trial, st.previous, next.ID()}, entry.Name()) {
			unused = append(unused, info)
		}
	}
	slices.SortFunc(unused, func(a, b fs.FileInfo) int {
		return cmp.Or(b.ModTime().Compare(a.ModTime()), cmp.Compare(a.Name(), b.Name()))
	})
	for _, info := range unused[min(1, len(unused)):] {
		s.removeUnlessStaging(info.Name())
	}
	fetch.RemovePartialDownloads(s.path(release.Dir), next.Files...)
}

// removeUnlessStaging keeps a release that `yurt-node stage` is downloading or waiting for. That command holds a lock
// on its directory.
func (s *Store) removeUnlessStaging(id string) {
	dir, err := lockDir(s.path(releasesDir, id), syscall.LOCK_EX|syscall.LOCK_NB)
	if err != nil {
		return
	}
	if err := errors.Join(os.RemoveAll(dir.Name()), dir.Close()); err != nil {
		s.log.Warn("cannot remove an old release", "cause", err)
	}
}
