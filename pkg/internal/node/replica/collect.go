package replica

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
)

// grace covers pulls under way, and blobs that the installer sent ahead of their index.
const grace = time.Hour

// collect deletes the files in the blob folder, half-sent ones too, that have been neither reached
// nor written for the grace period.
func (r *Replica) collect(reached []v1.Descriptor, now time.Time) error {
	entries, err := os.ReadDir(store.BlobDir(r.Dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	used := map[string]bool{}
	for _, blob := range reached {
		used[blob.Digest.Hex] = true
	}
	unused := map[string]time.Time{}
	var failures []error
	for _, entry := range entries {
		if used[entry.Name()] {
			continue
		}
		since, known := r.unused[entry.Name()]
		if !known {
			since = now
		}
		if info, err := entry.Info(); err != nil || now.Sub(since) < grace || now.Sub(info.ModTime()) < grace {
			unused[entry.Name()] = since
			continue
		}
		r.Log.Info("deleting an unused blob", "name", entry.Name())
		failures = append(failures, os.Remove(filepath.Join(store.BlobDir(r.Dir), entry.Name())))
	}
	r.unused = unused
	return errors.Join(failures...)
}
