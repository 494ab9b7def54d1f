package deltastore

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/delta"
	"github.com/yurtadm/yurtadm/pkg/internal/delta/lookup"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
)

const (
	// formatDir, in Config.CacheDir, is the version of the cache's format.
	formatDir  = "v1"
	maxAnswers = 4096
)

// cache keeps the deltas as the blobs of an OCI layout, and a file with the lookup's answer for each pair of a base
// and a target blob. That file's modification time is its last use.
type cache struct {
	dir     string
	maxSize int64
}

func newCache(config Config) cache {
	return cache{dir: filepath.Join(config.CacheDir, formatDir), maxSize: config.MaxCacheSize}
}

func (c cache) answersDir() string { return filepath.Join(c.dir, "answers") }

func (p pair) fileName() string { return p.base.Hex + "-" + p.target.Hex + ".json" }

func (c cache) create() error {
	return errors.Join(atomicfile.MkdirAll(c.answersDir(), 0o700), atomicfile.MkdirAll(store.BlobDir(c.dir), 0o700))
}

// get treats a damaged answer or delta as missing.
func (c cache) get(ctx context.Context, p pair) (lookup.Answer, bool) {
	answer, found := c.readAnswer(p.fileName())
	if !found || answer.Status == lookup.Ready && image.CopyBlob(ctx, io.Discard, image.DirBlobs(c.dir), answer.Blob()) != nil {
		return lookup.Answer{}, false
	}
	_ = os.Chtimes(filepath.Join(c.answersDir(), p.fileName()), time.Time{}, time.Now())
	return answer, true
}

func (c cache) readAnswer(name string) (answer lookup.Answer, found bool) {
	data, err := os.ReadFile(filepath.Join(c.answersDir(), name))
	if err != nil || json.Unmarshal(data, &answer) != nil {
		return lookup.Answer{}, false
	}
	return answer, answer.Status == lookup.Ready || answer.Status == lookup.None
}

func (c cache) addBlob(maxSize int64, write func(io.Writer) error) (digest v1.Hash, size int64, err error) {
	err = atomicfile.Write(filepath.Join(store.BlobDir(c.dir), "delta"), 0o600, func(file *atomicfile.File) error {
		sum := sha256.New()
		limited := &delta.LimitedWriter{W: io.MultiWriter(file, sum), Limit: maxSize}
		if err := write(limited); err != nil {
			return err
		}
		digest, size = image.HashDigest(sum), limited.Written
		file.SetName(digest.Hex)
		return nil
	})
	return digest, size, err
}

// put stores an answer, and evicts the least recently used ones. It must not run at the same time as addBlob.
func (c cache) put(p pair, answer lookup.Answer) error {
	data, err := json.Marshal(answer)
	if err != nil {
		return err
	}
	if err := atomicfile.WriteBytes(filepath.Join(c.answersDir(), p.fileName()), 0o600, data); err != nil {
		return err
	}
	// The new answer is kept whatever its time, because the clock may have been set back.
	size, keep := answer.Size, map[string]bool{p.fileName(): true, answer.Digest.Hex: true}
	for i, file := range newestFirst(c.answersDir()) {
		if other, found := c.readAnswer(file.Name()); found && !keep[file.Name()] && i < maxAnswers && size+other.Size <= c.maxSize {
			size += other.Size
			keep[file.Name()], keep[other.Digest.Hex] = true, true
		}
	}
	for _, dir := range []string{c.answersDir(), store.BlobDir(c.dir)} {
		for _, file := range newestFirst(dir) {
			if !keep[file.Name()] {
				err = errors.Join(err, os.Remove(filepath.Join(dir, file.Name())))
			}
		}
	}
	return err
}

func newestFirst(dir string) []fs.FileInfo {
	entries, _ := os.ReadDir(dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	return files
}
