package scrub

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
)

const (
	// scrubInterval is how often an unchanged blob is read again. servedScrubInterval applies to a blob
	// that is being pulled.
	scrubInterval       = 24 * time.Hour
	servedScrubInterval = 10 * time.Minute
	// initialDelay is the time from startup until unchanged blobs are read. It avoids disk load during boot, and is
	// short enough for a host that is turned off each night.
	initialDelay = time.Hour
	// quarantineSuffix hides a corrupt blob from readers, which then try another control plane.
	quarantineSuffix = ".damaged"
)

// Scrubber scrubs an image store: it reads the blobs periodically and compares them with their digests. It
// quarantines (renames) the corrupt ones, which then count as missing.
type Scrubber struct {
	Dir string
	Log *slog.Logger

	started time.Time
	// lastRead holds when this process last read each blob.
	lastRead map[v1.Hash]time.Time

	mu     sync.Mutex
	served map[v1.Hash]bool
}

// MarkServed records that a blob was requested, so that it is scrubbed earlier.
func (s *Scrubber) MarkServed(digest v1.Hash) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.served == nil {
		s.served = map[v1.Hash]bool{}
	}
	s.served[digest] = true
}

// RunOnce verifies every blob that is new or has changed, and at most one unchanged blob that is due to be read
// again.
func (s *Scrubber) RunOnce(ctx context.Context, now time.Time) error {
	if s.started.IsZero() {
		s.started, s.lastRead = now, map[v1.Hash]time.Time{}
	}
	saved := loadVerifiedBlobs(s.Dir)
	verified := maps.Clone(saved)
	if digest, due := s.nextDue(saved, now); due {
		delete(verified, digest)
		dropFromPageCache(store.BlobPath(s.Dir, digest))
	}
	intact, corrupt, err := verifyBlobs(ctx, s.Dir, verified)
	if err != nil {
		return err
	}
	var errs []error
	for digest, seen := range corrupt {
		errs = append(errs, s.quarantine(digest, seen))
	}
	for digest, seen := range intact {
		if seen != verified[digest] {
			s.lastRead[digest] = now
		}
	}
	maps.DeleteFunc(s.lastRead, func(digest v1.Hash, _ time.Time) bool { return intact[digest] == fileStat{} })
	maps.DeleteFunc(intact, func(digest v1.Hash, seen fileStat) bool {
		return seen != saved[digest] && !seen.isPastCtimeGranularity(now)
	})
	if !maps.Equal(intact, saved) {
		errs = append(errs, durable.WriteJSON(verifiedBlobsPath(s.Dir), verifiedBlobsFile{Format: verifiedBlobsFormat, Blobs: intact}))
	}
	return errors.Join(errs...)
}

// nextDue prefers a blob that was served, as a pull may just have failed on it.
func (s *Scrubber) nextDue(blobs blobStats, now time.Time) (next v1.Hash, due bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for digest := range blobs {
		last, known := s.lastRead[digest]
		if !known {
			last = s.started.Add(initialDelay - scrubInterval)
		}
		if s.served[digest] && now.Sub(last) >= servedScrubInterval {
			delete(s.served, digest)
			return digest, true
		}
		if now.Sub(last) >= scrubInterval {
			next, due = digest, true
		}
	}
	return next, due
}

// dropFromPageCache makes the next read of a file come from the disk.
func dropFromPageCache(path string) {
	if file, err := os.Open(path); err == nil {
		_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
		_ = file.Close()
	}
}

// quarantine renames a corrupt blob, unless yurtadm has replaced the file since it was read.
func (s *Scrubber) quarantine(digest v1.Hash, seen fileStat) error {
	path := store.BlobPath(s.Dir, digest)
	if current, _ := readFileStat(path); current != seen {
		return nil
	}
	s.Log.Error("quarantining a corrupt blob, which is no longer served", "digest", digest.String())
	return os.Rename(path, path+quarantineSuffix)
}
