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

// gcGracePeriod protects pulls in progress, and blobs that yurtadm uploaded before their index.
const gcGracePeriod = time.Hour

// collectGarbage deletes the files in the blob directory, including partial uploads, that have been
// neither referenced nor written for the grace period.
func (r *Replica) collectGarbage(referenced []v1.Descriptor, now time.Time) error {
	entries, err := os.ReadDir(store.BlobDir(r.Dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	used := map[string]bool{}
	for _, blob := range referenced {
		used[blob.Digest.Hex] = true
	}
	unused := map[string]time.Time{}
	var errs []error
	for _, entry := range entries {
		if used[entry.Name()] {
			continue
		}
		since, known := r.unusedSince[entry.Name()]
		if !known {
			since = now
		}
		if info, err := entry.Info(); err != nil || now.Sub(since) < gcGracePeriod || now.Sub(info.ModTime()) < gcGracePeriod {
			unused[entry.Name()] = since
			continue
		}
		r.Log.Info("deleting an unused blob", "name", entry.Name())
		errs = append(errs, os.Remove(filepath.Join(store.BlobDir(r.Dir), entry.Name())))
	}
	r.unusedSince = unused
	return errors.Join(errs...)
}
