// Package hubcache maintains yurthub's disk cache. It removes what no offline boot needs, and repairs what a power
// failure or yurthub itself has lost.
//
// The cache has one JSON file for each object and each client, such as the kubelet:
// CLIENT/RESOURCE.VERSION.GROUP/[NAMESPACE/]NAME. While yurthub replaces a file or a directory, the old one has the
// prefix "tmp_". At its start, yurthub restores all of those.
package hubcache

import (
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
)

// Dir is the cache's directory on an edge node.
const Dir = "/var/lib/yurthub/cache"

const (
	backupPrefix = "tmp_"
	// internalDir has yurthub's own state, in a file that may be empty.
	internalDir = "_internal"
)

// Repair undoes the effects of a power failure. yurthub must not be running.
//
// yurthub syncs what it writes, but creates each file under its final name, so a file can be empty or partial. It
// never overwrites such a file, and one of them can fail a whole list, such as that of the pods. A backup directory
// can be partly deleted, and yurthub would restore it over the complete new one.
func Repair(dir string, log *slog.Logger) error {
	var backups []string
	err := walk(dir, func(path string, entry fs.DirEntry) error {
		if entry.IsDir() {
			if strings.HasPrefix(entry.Name(), backupPrefix) {
				backups = append(backups, path)
			}
			return nil
		}
		data, err := os.ReadFile(path)
		if err != nil || json.Valid(data) || len(data) == 0 && strings.HasPrefix(path, filepath.Join(dir, internalDir)) {
			return err
		}
		log.Warn("removing an incomplete file from yurthub's cache", "file", path)
		return atomicfile.Remove(path)
	})
	for _, backup := range backups {
		err = errors.Join(err, mergeInto(backup))
	}
	return err
}

// mergeInto moves the new files into the backup directory. One of the two is complete, and nothing tells which.
func mergeInto(backup string) error {
	current := filepath.Join(filepath.Dir(backup), strings.TrimPrefix(filepath.Base(backup), backupPrefix))
	return walk(current, func(path string, entry fs.DirEntry) error {
		target := backup + strings.TrimPrefix(path, current)
		if entry.IsDir() {
			return atomicfile.MkdirAll(target, 0o700)
		}
		return errors.Join(os.Rename(path, target), atomicfile.Sync(filepath.Dir(target)))
	})
}

// walk visits everything below dir. It skips what disappears meanwhile, and continues after an error.
func walk(dir string, visit func(path string, entry fs.DirEntry) error) error {
	var errs []error
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != dir {
			err = visit(path, entry)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
		return nil
	})
	return errors.Join(errs...)
}
