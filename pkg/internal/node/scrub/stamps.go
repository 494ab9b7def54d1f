// Package scrub finds the damaged blobs in a control plane's image store, and reads little to do so.
//
// A blob that matched its digest is not read again while its inode, size and change time stay the
// same. No write through the file system keeps those. A slow scrub finds what a disk does by itself.
package scrub

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
)

const stampsFormat = 1

// stamp tells one state of a file from the next.
type stamp struct {
	Inode uint64 `json:"inode"`
	Size  int64  `json:"size"`
	// Changed is the ctime in nanoseconds. It is only compared for equality, so the clock may be wrong.
	Changed int64 `json:"changed"`
}

func stampOf(path string) (stamp, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return stamp{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return stamp{Inode: stat.Ino, Size: stat.Size, Changed: stat.Ctim.Nano()}, nil
}

// settled is false while a second write could still get the same ctime.
func (s stamp) settled(now time.Time) bool {
	return now.Sub(time.Unix(0, s.Changed)).Abs() > time.Second
}

// stamps holds blobs' stamps by digest.
type stamps map[v1.Hash]stamp

// savedStamps is the file that lists the blobs which matched their digests.
type savedStamps struct {
	Format int    `json:"format"`
	Blobs  stamps `json:"blobs"`
}

// stampsPath is beside the store, which stays a plain OCI layout.
func stampsPath(dir string) string { return filepath.Clean(dir) + "-verified.json" }

// loadStamps takes a file that it cannot read for an empty one, which costs one reading of the store.
func loadStamps(dir string) stamps {
	var saved savedStamps
	data, err := os.ReadFile(stampsPath(dir))
	if err != nil || json.Unmarshal(data, &saved) != nil || saved.Format != stampsFormat {
		return nil
	}
	return saved.Blobs
}

// survey sorts the store's blobs, and reads those whose stamp is not the verified one.
func survey(ctx context.Context, dir string, verified stamps) (intact, damaged stamps, err error) {
	entries, err := os.ReadDir(store.BlobDir(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	intact, damaged = stamps{}, stamps{}
	for _, entry := range entries {
		digest, err := v1.NewHash("sha256:" + entry.Name())
		if err != nil {
			continue // It is still being written, or in quarantine.
		}
		path := store.BlobPath(dir, digest)
		current, err := stampOf(path)
		matches := true
		if err == nil && current != verified[digest] {
			matches, err = verify(path, digest)
		}
		switch {
		case ctx.Err() != nil:
			return nil, nil, ctx.Err()
		case errors.Is(err, fs.ErrNotExist):
		case err != nil && !isDiskFault(err):
			return nil, nil, err
		case err == nil && matches:
			intact[digest] = current
		default:
			damaged[digest] = current
		}
	}
	return intact, damaged, nil
}

func verify(path string, want v1.Hash) (bool, error) {
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	got, _, err := v1.SHA256(file)
	return got == want, err
}

// isDiskFault tells the errors that say something of the file from those of the process, such as
// too many open files. File systems report a failed checksum by the last two.
func isDiskFault(err error) bool {
	return errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EBADMSG) || errors.Is(err, syscall.EUCLEAN)
}
