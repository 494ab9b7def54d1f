// Package scrub finds the corrupt blobs in a control plane's image store, with few disk reads.
//
// A blob that matched its digest is not read again while its inode, size and change time stay the same.
// Every write through the file system changes one of them. A slow background scrub finds the corruption
// that the disk itself causes.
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

const verifiedBlobsFormat = 1

// fileStat is the file metadata that changes whenever the file is written.
type fileStat struct {
	Inode uint64 `json:"inode"`
	Size  int64  `json:"size"`
	// Changed is the ctime in nanoseconds. It is only compared for equality, so the clock may be wrong.
	Changed int64 `json:"changed"`
}

func readFileStat(path string) (fileStat, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return fileStat{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return fileStat{Inode: stat.Ino, Size: stat.Size, Changed: stat.Ctim.Nano()}, nil
}

// isPastCtimeGranularity is false while a second write could still get the same ctime.
func (f fileStat) isPastCtimeGranularity(now time.Time) bool {
	return now.Sub(time.Unix(0, f.Changed)).Abs() > time.Second
}

// blobStats holds the file metadata of blobs by digest.
type blobStats map[v1.Hash]fileStat

// verifiedBlobsFile is the file that lists the blobs which matched their digests.
type verifiedBlobsFile struct {
	Format int       `json:"format"`
	Blobs  blobStats `json:"blobs"`
}

// verifiedBlobsPath is next to the image store, so that the store remains a plain OCI layout.
func verifiedBlobsPath(dir string) string { return filepath.Clean(dir) + "-verified.json" }

// loadVerifiedBlobs returns the metadata that each blob had when it last matched its digest. It treats an
// unreadable file as empty, so all blobs are verified once more.
func loadVerifiedBlobs(dir string) blobStats {
	var saved verifiedBlobsFile
	data, err := os.ReadFile(verifiedBlobsPath(dir))
	if err != nil || json.Unmarshal(data, &saved) != nil || saved.Format != verifiedBlobsFormat {
		return nil
	}
	return saved.Blobs
}

// verifyBlobs splits the store's blobs into intact and corrupt. It reads only those whose file metadata
// has changed since they were verified.
func verifyBlobs(ctx context.Context, dir string, verified blobStats) (intact, corrupt blobStats, err error) {
	entries, err := os.ReadDir(store.BlobDir(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	intact, corrupt = blobStats{}, blobStats{}
	for _, entry := range entries {
		digest, err := v1.NewHash("sha256:" + entry.Name())
		if err != nil {
			continue // It is still being written, or is quarantined.
		}
		path := store.BlobPath(dir, digest)
		current, err := readFileStat(path)
		matches := true
		if err == nil && current != verified[digest] {
			matches, err = verify(path, digest)
		}
		switch {
		case ctx.Err() != nil:
			return nil, nil, ctx.Err()
		case errors.Is(err, fs.ErrNotExist): // It was deleted meanwhile.
		case err != nil && !isDiskError(err):
			return nil, nil, err
		case err == nil && matches:
			intact[digest] = current
		default:
			corrupt[digest] = current
		}
	}
	return intact, corrupt, nil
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

// isDiskError reports whether err is about the file's data and not about the process, such as too many
// open files. File systems report a checksum failure as EBADMSG or EUCLEAN.
func isDiskError(err error) bool {
	return errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EBADMSG) || errors.Is(err, syscall.EUCLEAN)
}
