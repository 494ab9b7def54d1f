// Package tempfile reserves temporary names, and removes the files that killed processes left under such names.
//
// Each name has a lock file beside it, which its process keeps locked. The file itself is not locked, since on
// Windows and on SMB shares that would stop its own process from writing or renaming it.
package tempfile

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

const (
	lockSuffix = ".lock"
	// maxBase leaves room for our suffixes in a name of 255 bytes.
	maxBase = 200
	// abandonedAge is the age at which a file without a lock file counts as abandoned. Earlier releases created such files.
	abandonedAge = time.Hour
)

// tempNamePattern ends in digits, so that programs that select files by extension ignore such a file.
var tempNamePattern = regexp.MustCompile(`^(\..+)?\.partial-\d+$`)

// Name is a path that this process has reserved.
type Name struct {
	Path string
	lock *flock.Flock
}

// Reserve returns an unused hidden name beside path, where the caller creates a file, link or directory.
// It first removes abandoned files from that directory.
func Reserve(path string) (*Name, error) {
	dir, base := filepath.Dir(path), filepath.Base(path)
	RemoveAbandoned(dir)
	base = strings.ToValidUTF8(base[:min(len(base), maxBase)], "_")
	for {
		temp := filepath.Join(dir, fmt.Sprintf(".%s.partial-%d", base, rand.Uint64()))
		file, err := os.OpenFile(temp+lockSuffix, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return nil, err
		}
		_ = file.Close()
		lock := newLock(temp)
		// On a file system that has no locks RemoveAbandoned gets an error too, and removes nothing.
		locked, lockErr := lock.TryLock()
		if _, err := os.Lstat(lock.Path()); !errors.Is(err, fs.ErrNotExist) && (locked || lockErr != nil) {
			return &Name{Path: temp, lock: lock}, nil
		}
		_ = lock.Close() // Another process removed the lock file before it was locked.
	}
}

func newLock(path string) *flock.Flock { return flock.New(path+lockSuffix, flock.SetFlag(os.O_RDWR)) }

// Close removes whatever is at the path, and releases the name.
func (n *Name) Close() error {
	if err := os.RemoveAll(n.Path); err != nil {
		return errors.Join(err, n.lock.Close()) // The lock file stays, so that RemoveAbandoned tries again.
	}
	// Reserve relies on the file being removed while it is locked. Windows removes it only once nobody has it open.
	removed := os.Remove(n.lock.Path()) == nil
	err := n.lock.Close()
	if !removed {
		_ = os.Remove(n.lock.Path())
	}
	return err
}

// RemoveAbandoned removes the temporary files in dir whose process has exited. It skips what it cannot remove.
func RemoveAbandoned(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		name, isLock := strings.CutSuffix(entry.Name(), lockSuffix)
		if !strings.HasPrefix(name, ".") || !tempNamePattern.MatchString(name) {
			continue
		}
		path := filepath.Join(dir, name)
		if !isLock {
			removeUnlocked(path)
		} else if entry.Type().IsRegular() {
			lock := newLock(path)
			if free, _ := lock.TryLock(); free {
				_ = (&Name{Path: path, lock: lock}).Close()
			}
		}
	}
}

func removeUnlocked(path string) {
	if _, err := os.Lstat(path + lockSuffix); !errors.Is(err, fs.ErrNotExist) {
		return
	}
	if info, err := os.Lstat(path); err == nil && time.Since(info.ModTime()) > abandonedAge {
		_ = os.Remove(path)
	}
}

// NewDir creates a private directory in the system's temporary directory.
func NewDir(purpose string) (*Name, error) {
	name, err := Reserve(filepath.Join(os.TempDir(), purpose))
	if err == nil {
		if err = os.Mkdir(name.Path, 0o700); err == nil {
			return name, nil
		}
		_ = name.Close()
	}
	return nil, tempDirError(Cause(err))
}

// ExplainDiskFull rewords an error from writing in a directory from NewDir, if the disk is full.
func ExplainDiskFull(err error) error {
	if IsDiskFull(err) {
		return tempDirError(Cause(err))
	}
	return err
}

func tempDirError(cause error) error {
	return fmt.Errorf("cannot write temporary files in %s: %w; set TMPDIR (TMP on Windows) to a writable directory with free space", os.TempDir(), cause)
}

// IsDiskFull reports whether a write failed because the disk is full or the quota is exceeded.
func IsDiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// Cause returns the system's reason for a failed file operation, without the temporary name.
func Cause(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}
