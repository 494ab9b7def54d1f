package durable

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
)

// Symlink makes path a symbolic link to target, in place of any file or link.
func Symlink(target, path string) error {
	return realDisk().symlink(target, path)
}

func (d disk) symlink(target, path string) error {
	if now, err := os.Readlink(path); err == nil && now == target {
		return nil
	}
	return d.place(path, func(temp string) error { return os.Symlink(target, temp) })
}

// Share makes the file from twin, which has its content: as a hard link if that can be, else as a copy.
func (f File) Share(twin string) error {
	d := realDisk()
	if info, err := os.Lstat(twin); err == nil && info.Mode() == f.Mode {
		if d.place(f.Path, func(temp string) error { return errors.Join(os.Link(twin, temp), d.syncPath(temp)) }) == nil {
			return nil
		}
	}
	_, err := f.Ensure(func() (io.ReadCloser, error) { return os.Open(twin) })
	return err
}

// place has create make an entry under a temporary name, and moves that to path.
func (d disk) place(path string, create func(temp string) error) error {
	dir, prefix := filepath.Dir(path), tempPrefix(path)
	if err := d.mkdirAll(dir); err != nil {
		return err
	}
	removeLeftovers(dir, prefix)
	temp := filepath.Join(dir, prefix+strconv.Itoa(os.Getpid()))
	defer os.Remove(temp)
	if err := create(temp); err != nil {
		return fmt.Errorf("link %s: %w", path, err)
	}
	if err := d.rename(temp, path); err != nil {
		return fmt.Errorf("link %s: %w", path, err)
	}
	return d.syncPath(dir)
}

// Remove removes a file or link for good. It need not exist.
func Remove(path string) error {
	return realDisk().remove(path)
}

func (d disk) remove(path string) error {
	err := os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return d.syncPath(filepath.Dir(path))
}

// MkdirAll makes a folder and its parents so that they outlast a power cut.
func MkdirAll(dir string) error {
	return realDisk().mkdirAll(dir)
}

// Sync flushes a file, or a folder's entries, to the disk.
func Sync(path string) error {
	return realDisk().syncPath(path)
}
