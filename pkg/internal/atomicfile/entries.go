package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// disk has the system calls whose order determines what survives a power failure.
type disk struct {
	sync   func(*os.File) error
	rename func(from, to string) error
}

func realDisk() disk { return disk{sync: (*os.File).Sync, rename: os.Rename} }

// Symlink makes path a symbolic link to target, replacing any file or link. It creates missing directories.
func Symlink(target, path string) error { return realDisk().symlink(target, path) }

func (d disk) symlink(target, path string) error {
	if now, err := os.Readlink(path); err == nil && now == target {
		return nil
	}
	return d.link(path, func(temp string) error { return os.Symlink(target, temp) })
}

// Link makes path a hard link to existing, replacing any file or link. It creates missing directories.
func Link(existing, path string) error {
	return realDisk().link(path, func(temp string) error { return errors.Join(os.Link(existing, temp), Sync(temp)) })
}

func (d disk) link(path string, create func(temp string) error) error {
	if err := d.mkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return d.replace(path, func(temp string) (string, error) { return path, explainError(path, create(temp)) })
}

// Remove durably removes a file or link. A missing one is not an error.
func Remove(path string) error { return realDisk().remove(path) }

func (d disk) remove(path string) error {
	err := os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return d.syncDir(filepath.Dir(path))
}

// MkdirAll is like os.MkdirAll, but syncs the parent of each new directory, so that it survives a power failure.
func MkdirAll(dir string, mode fs.FileMode) error { return realDisk().mkdirAll(dir, mode) }

func (d disk) mkdirAll(dir string, mode fs.FileMode) error {
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := d.mkdirAll(parent, mode); err != nil {
		return err
	}
	if err := os.Mkdir(dir, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return d.syncDir(parent)
}

// Sync flushes a file, or a directory's entries, to the disk.
func Sync(path string) error { return realDisk().syncPath(path) }

func (d disk) syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return d.sync(file)
}

// syncDir skips a directory that cannot be synced: on Windows, on some network file systems, and
// where the user may write but not read.
func (d disk) syncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	err := d.syncPath(dir)
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}
