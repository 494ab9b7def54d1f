package blobcache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// recentUse is how long a blob may exceed Cache.MaxBytes, so that a large one can still reach the site's other nodes.
const recentUse = time.Hour

// Space is the size of a file system and its free part, in bytes.
type Space struct{ Total, Free int64 }

// reserve is what must stay free. On a small disk, the cache could otherwise start the kubelet's image garbage collection,
// at 15%. It is a tiny part of a large disk, where it only has to stay clear of evictions.
func (s Space) reserve() int64 { return min(s.Total/5, s.Total/10+4<<30) }

// DiskSpace measures the file system of a directory.
func DiskSpace(dir string) (Space, error) {
	var stat syscall.Statfs_t
	err := syscall.Statfs(dir, &stat)
	return Space{Total: int64(stat.Blocks) * stat.Bsize, Free: int64(stat.Bavail) * stat.Bsize}, err
}

// Trim removes what exceeds the limits, least recently used first. It returns ErrNoRoom if the disk is still too full.
func (c *Cache) Trim() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.trim()
}

func (c *Cache) trim() error {
	entries, err := os.ReadDir(c.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	space, err := c.DiskSpace(c.Dir)
	if err != nil {
		return err
	}
	spare := space.Free - space.reserve()
	for _, size := range c.writing {
		spare -= size
	}
	var (
		idle  []fs.FileInfo
		total int64
	)
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			continue // Its download has just finished, so the file was renamed.
		}
		if _, isOpen := c.writing[info.Name()]; isOpen {
			spare += info.Size() // That part is no longer in space.Free.
		} else {
			idle, total = append(idle, info), total+info.Size()
		}
	}
	slices.SortFunc(idle, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	remove := func(info fs.FileInfo) bool {
		if os.Remove(filepath.Join(c.Dir, info.Name())) != nil {
			return false
		}
		total, spare = total-info.Size(), spare+info.Size()
		return true
	}
	idle = slices.DeleteFunc(idle, func(info fs.FileInfo) bool {
		// A time in the future is from before the clock was set back.
		return (time.Since(info.ModTime()).Abs() > c.MaxAge || c.IsKeptElsewhere(v1.Hash{Algorithm: "sha256", Hex: info.Name()})) && remove(info)
	})
	for _, info := range idle {
		if spare < 0 || total > c.MaxBytes && time.Since(info.ModTime()).Abs() > recentUse {
			remove(info)
		}
	}
	if spare < 0 {
		return ErrNoRoom
	}
	return nil
}
