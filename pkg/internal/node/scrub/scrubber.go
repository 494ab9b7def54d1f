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
	// scrubEvery is how often a blob that has not changed is read again, and servedEvery how often
	// one that is being pulled is.
	scrubEvery  = 24 * time.Hour
	servedEvery = 10 * time.Minute
	// firstScrub keeps the scrub out of the way of a boot, and still reaches a host that is off each night.
	firstScrub = time.Hour
	// quarantineSuffix hides a damaged blob from readers, who then ask another control plane.
	quarantineSuffix = ".damaged"
)

// Scrubber moves the damaged blobs of a store to quarantine, after which they count as missing.
type Scrubber struct {
	Dir string
	Log *slog.Logger

	started time.Time
	// read holds when this process last read each blob.
	read map[v1.Hash]time.Time

	mu     sync.Mutex
	served map[v1.Hash]bool
}

// Served notes that a blob was asked for, which brings its next scrub forward.
func (s *Scrubber) Served(digest v1.Hash) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.served == nil {
		s.served = map[v1.Hash]bool{}
	}
	s.served[digest] = true
}

// Round reads every blob that is new or has changed, and at most one other.
func (s *Scrubber) Round(ctx context.Context, now time.Time) error {
	if s.started.IsZero() {
		s.started, s.read = now, map[v1.Hash]time.Time{}
	}
	saved := loadStamps(s.Dir)
	trusted := maps.Clone(saved)
	if digest, due := s.nextDue(saved, now); due {
		delete(trusted, digest)
		evict(store.BlobPath(s.Dir, digest))
	}
	intact, damaged, err := survey(ctx, s.Dir, trusted)
	if err != nil {
		return err
	}
	var failures []error
	for digest, seen := range damaged {
		failures = append(failures, s.quarantine(digest, seen))
	}
	for digest, seen := range intact {
		if seen != trusted[digest] {
			s.read[digest] = now
		}
	}
	maps.DeleteFunc(s.read, func(digest v1.Hash, _ time.Time) bool { return intact[digest] == stamp{} })
	maps.DeleteFunc(intact, func(digest v1.Hash, seen stamp) bool { return seen != saved[digest] && !seen.settled(now) })
	if !maps.Equal(intact, saved) {
		failures = append(failures, durable.WriteJSON(stampsPath(s.Dir), savedStamps{Format: stampsFormat, Blobs: intact}))
	}
	return errors.Join(failures...)
}

// nextDue prefers a blob that was served, as a pull may just have failed on it.
func (s *Scrubber) nextDue(blobs stamps, now time.Time) (next v1.Hash, due bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for digest := range blobs {
		last, known := s.read[digest]
		if !known {
			last = s.started.Add(firstScrub - scrubEvery)
		}
		if s.served[digest] && now.Sub(last) >= servedEvery {
			delete(s.served, digest)
			return digest, true
		}
		if now.Sub(last) >= scrubEvery {
			next, due = digest, true
		}
	}
	return next, due
}

// evict drops a file from the page cache, so that the next read is from the disk.
func evict(path string) {
	if file, err := os.Open(path); err == nil {
		_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
		_ = file.Close()
	}
}

// quarantine leaves a file alone that yurtadm has replaced since it was read.
func (s *Scrubber) quarantine(digest v1.Hash, seen stamp) error {
	path := store.BlobPath(s.Dir, digest)
	if current, _ := stampOf(path); current != seen {
		return nil
	}
	s.Log.Error("a blob is damaged, and is no longer served", "digest", digest.String())
	return os.Rename(path, path+quarantineSuffix)
}
