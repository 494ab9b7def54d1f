// Package blobcache keeps recently downloaded blobs on a node's disk, within limits of size, age and free space.
package blobcache

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	partialSuffix = ".partial"
	// syncInterval limits how much of a download is lost in a power failure.
	syncInterval = 2 * time.Second
)

// ErrNoRoom means that a blob would leave too little of the disk free.
var ErrNoRoom = errors.New("too little of the disk would be free")

// Cache is a directory with a file for each blob, which is named by the blob's digest. Its modification time is when
// it was last used.
type Cache struct {
	Dir string
	// MaxBytes and MaxAge limit the blobs that are kept after their use.
	MaxBytes int64
	MaxAge   time.Duration
	// DiskSpace measures the file system of Dir.
	DiskSpace func(dir string) (Space, error)
	// IsKeptElsewhere reports whether the host has another copy of a blob, so that the cache needs none.
	IsKeptElsewhere func(v1.Hash) bool

	mu      sync.Mutex
	writing map[string]int64 // the full size of each open Partial, by file name
}

// Open opens a complete blob. The disk may have damaged it since it was stored.
func (c *Cache) Open(digest v1.Hash) (*os.File, error) {
	path := filepath.Join(c.Dir, digest.Hex)
	_ = os.Chtimes(path, time.Time{}, time.Now()) // At worst the blob is removed too early.
	return os.Open(path)
}

// Verify checks a file from Cache.Open. It removes a damaged one, and returns an fs.PathError.
func Verify(file *os.File, digest v1.Hash) error {
	if hasDigest(file, digest) {
		return nil
	}
	return errors.Join(&fs.PathError{Op: "verify", Path: file.Name(), Err: errors.New("wrong digest")}, os.Remove(file.Name()))
}

func hasDigest(file io.ReaderAt, want v1.Hash) bool {
	got, _, err := v1.SHA256(io.NewSectionReader(file, 0, math.MaxInt64))
	return err == nil && got == want
}

// Partial is a blob that is being written. Only ReadAt may be called concurrently with other methods.
type Partial struct {
	cache    *Cache
	digest   v1.Hash
	file     *os.File
	size     int64
	lastSync time.Time
}

// Create makes room for a blob, and opens what an earlier attempt has written of it. A blob must have only one Partial
// at a time.
func (c *Cache) Create(blob v1.Descriptor) (*Partial, error) {
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	name := blob.Digest.Hex + partialSuffix
	if c.writing == nil {
		c.writing = map[string]int64{}
	}
	c.writing[name] = blob.Size
	p := &Partial{cache: c, digest: blob.Digest, lastSync: time.Now()}
	err := c.trim()
	if err == nil {
		p.file, err = os.OpenFile(filepath.Join(c.Dir, name), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	}
	if err == nil {
		if p.size, err = p.file.Seek(0, io.SeekEnd); err != nil {
			_ = p.file.Close()
		}
	}
	if err != nil {
		delete(c.writing, name)
		return nil, err
	}
	return p, nil
}

// Size returns how many bytes were written.
func (p *Partial) Size() int64 { return p.size }

// ReadAt implements io.ReaderAt. It also works after Commit.
func (p *Partial) ReadAt(data []byte, offset int64) (int, error) { return p.file.ReadAt(data, offset) }

func (p *Partial) Write(data []byte) (int, error) {
	n, err := p.file.Write(data)
	p.size += int64(n)
	if err == nil && time.Since(p.lastSync) > syncInterval {
		err = p.file.Sync()
		p.lastSync = time.Now()
	}
	return n, err
}

// Truncate discards what was written.
func (p *Partial) Truncate() error {
	p.size = 0
	return p.file.Truncate(0)
}

// Commit adds the blob to the cache if it has the right digest, and reports whether it has. It does not sync, because
// every reader verifies the blob again.
func (p *Partial) Commit() (bool, error) {
	if !hasDigest(p.file, p.digest) {
		return false, nil
	}
	return true, os.Rename(p.file.Name(), filepath.Join(p.cache.Dir, p.digest.Hex))
}

// Discard prevents a later attempt from resuming. ReadAt still works.
func (p *Partial) Discard() error { return os.Remove(p.file.Name()) }

// FinishWriting ends the writing, and frees the room that was reserved for it. ReadAt works until Close.
func (p *Partial) FinishWriting() {
	p.cache.mu.Lock()
	defer p.cache.mu.Unlock()
	delete(p.cache.writing, filepath.Base(p.file.Name()))
}

func (p *Partial) Close() error { return p.file.Close() }
