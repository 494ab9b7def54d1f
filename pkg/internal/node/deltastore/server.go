// Package deltastore makes deltas between the blobs of a control plane's image store on demand, and caches them.
package deltastore

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/delta/lookup"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
)

// Config configures a Server.
type Config struct {
	// StoreDir is the image store, and CacheDir the directory for the deltas.
	StoreDir, CacheDir string
	// MaxCacheSize limits the deltas in CacheDir, in bytes.
	MaxCacheSize int64
	// MaxJobs limits the deltas that wait to be made. Further lookups are answered with Pending, and start nothing.
	MaxJobs int
	// AnswerTimeout is how long a lookup waits for its delta.
	AnswerTimeout time.Duration
	// RecheckAfter is how long an answer is reused. After that a cached delta is verified, and a failed one made again.
	RecheckAfter time.Duration
	Log          *slog.Logger
}

// DefaultConfig returns the limits for a control plane.
func DefaultConfig(storeDir, cacheDir string, log *slog.Logger) Config {
	return Config{
		StoreDir: storeDir, CacheDir: cacheDir, MaxCacheSize: 1 << 30, MaxJobs: 64, RecheckAfter: 10 * time.Minute, Log: log,
		AnswerTimeout: 10 * time.Second, // An image mirror waits 15 s for a response.
	}
}

// Server is a registry.Source for the answers to lookups, and for the deltas that those name. A lookup asks for the
// digest of a delta to a target blob, from one of the base blobs that the client has.
type Server struct {
	ctx    context.Context
	config Config
	cache  cache
	// makeDeltaMu is held while a delta is made, so that deltas take at most one CPU and delta.MakeMemory.
	makeDeltaMu sync.Mutex

	mu      sync.Mutex
	jobs    map[pair]*job
	running int
}

// pair identifies a delta by two blobs.
type pair struct{ base, target v1.Hash }

// job finds or makes one delta, for all clients that ask for it.
type job struct {
	done chan struct{}
	// These are set before done is closed.
	answer   lookup.Answer
	finished time.Time
}

// New returns a Server that makes deltas until ctx ends.
func New(ctx context.Context, config Config) *Server {
	return &Server{ctx: ctx, config: config, cache: newCache(config), jobs: map[pair]*job{}}
}

// Open implements registry.Source. fromStart means that the caller will read from the first byte.
func (s *Server) Open(ctx context.Context, ref registry.Ref, fromStart bool) (registry.Content, error) {
	if ref.Kind == registry.Blob {
		return registry.OCILayout(s.cache.dir).Open(ctx, ref, fromStart)
	}
	query, isLookup := lookup.ParseRef(ref)
	at := slices.IndexFunc(query.Bases, func(base v1.Hash) bool { return hasBlob(s.config.StoreDir, base) })
	if !isLookup || at < 0 || !hasBlob(s.config.StoreDir, query.Target) {
		return registry.Content{}, registry.ErrNotFound // Another control plane may have the blobs.
	}
	answer := lookup.Answer{Status: lookup.Pending}
	if current := s.startJob(pair{query.Bases[at], query.Target}); current != nil {
		select {
		case <-current.done:
			answer = current.answer
		case <-time.After(s.config.AnswerTimeout):
		case <-ctx.Done():
		}
	}
	return answerContent(answer)
}

// startJob returns nil if too many jobs are running.
func (s *Server) startJob(p pair) *job {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.jobs, func(_ pair, j *job) bool {
		return !j.finished.IsZero() && time.Since(j.finished) >= s.config.RecheckAfter
	})
	if known := s.jobs[p]; known != nil && (known.answer.Status != lookup.Ready || hasBlob(s.cache.dir, known.answer.Digest)) {
		return known
	}
	if s.running >= s.config.MaxJobs {
		return nil
	}
	started := &job{done: make(chan struct{})}
	s.jobs[p] = started
	s.running++
	go func() {
		answer := s.findOrMake(p)
		s.mu.Lock()
		defer s.mu.Unlock()
		started.answer, started.finished = answer, time.Now()
		s.running--
		close(started.done)
	}()
	return started
}

// Local is a registry.Source for the image mirror of a host with an image store in this directory. It answers None
// (no delta: download the whole blob) for the blobs that are there, since reading one is faster than applying a delta.
type Local string

// Open implements registry.Source.
func (l Local) Open(_ context.Context, ref registry.Ref, _ bool) (registry.Content, error) {
	if query, isLookup := lookup.ParseRef(ref); isLookup && hasBlob(string(l), query.Target) {
		return answerContent(lookup.Answer{Status: lookup.None})
	}
	return registry.Content{}, registry.ErrNotFound
}

func hasBlob(dir string, digest v1.Hash) bool {
	_, err := os.Stat(store.BlobPath(dir, digest))
	return err == nil
}

func answerContent(answer lookup.Answer) (registry.Content, error) {
	data, err := json.Marshal(answer)
	if err != nil {
		return registry.Content{}, err
	}
	return registry.Content{ReadSeekCloser: nopCloser{bytes.NewReader(data)}, Descriptor: image.MemoryBlobs{}.Add(lookup.MediaType, data)}, nil
}

type nopCloser struct{ io.ReadSeeker }

func (nopCloser) Close() error { return nil }
