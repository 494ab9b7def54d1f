// Package atomicfile replaces files atomically: a reader sees the complete old file or the complete new one,
// even after a power failure. Unlike google/renameio it works on Windows, and syncs the directory.
package atomicfile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/yurtadm/yurtadm/pkg/internal/tempfile"
)

// privateMode is the mode of a file while it is written.
const privateMode = 0o600

// File is the new content of a path, under a temporary name.
type File struct {
	disk disk
	temp *os.File
	path string
	// writeErr is the first write error, which a caller's encoder may reword or drop.
	writeErr error
}

func (f *File) Write(p []byte) (int, error) {
	n, err := f.temp.Write(p)
	err = explainError(f.path, err)
	f.writeErr = cmp.Or(f.writeErr, err)
	return n, err
}

// ReadAt reads what has been written.
func (f *File) ReadAt(p []byte, offset int64) (int, error) { return f.temp.ReadAt(p, offset) }

// Sync flushes the data, so that little time passes between a caller's last check and the rename.
func (f *File) Sync() error { return explainError(f.path, f.disk.sync(f.temp)) }

// SetName changes the file's final name within its directory. Use it if the name depends on the content.
func (f *File) SetName(name string) { f.path = filepath.Join(filepath.Dir(f.path), name) }

// Write atomically replaces path with the output of fill. The directory must exist.
func Write(path string, mode fs.FileMode, fill func(*File) error) error {
	return realDisk().write(path, mode, fill)
}

// WriteBytes atomically replaces path with data. The directory must exist.
func WriteBytes(path string, mode fs.FileMode, data []byte) error {
	return Write(path, mode, func(f *File) error {
		_, err := f.Write(data)
		return err
	})
}

func (d disk) write(path string, mode fs.FileMode, fill func(*File) error) error {
	return d.replace(path, func(name string) (string, error) {
		temp, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, privateMode)
		if err != nil {
			return "", explainError(path, err)
		}
		defer temp.Close()
		file := &File{disk: d, temp: temp, path: path}
		if err := fill(file); err != nil || file.writeErr != nil {
			return "", cmp.Or(file.writeErr, err)
		}
		// FAT, as on a USB drive, may refuse to set any mode.
		if mode != privateMode {
			err = temp.Chmod(mode)
		}
		// A program cannot be started while it is open for writing, so close comes before rename.
		return file.path, explainError(file.path, errors.Join(err, d.sync(temp), temp.Close()))
	})
}

// replace calls create with a temporary name, and renames the result to the path that create returns.
func (d disk) replace(path string, create func(temp string) (string, error)) error {
	temp, err := tempfile.Reserve(path)
	if err != nil {
		return explainError(path, err)
	}
	if path, err = create(temp.Path); err == nil {
		err = explainError(path, d.rename(temp.Path, path))
	}
	_ = temp.Close() // The next write in this directory removes any leftover.
	if err != nil {
		return err
	}
	return explainError(path, d.syncDir(filepath.Dir(path)))
}

// explainError reports the target path instead of the temporary one.
func explainError(path string, err error) error {
	if err == nil {
		return nil
	}
	err = &fs.PathError{Op: "write", Path: path, Err: tempfile.Cause(err)}
	if tempfile.IsDiskFull(err) {
		return fmt.Errorf("%w; free space on that disk, and try again", err)
	}
	return err
}

// Chown sets the owner that the file will have. -1 leaves an id unchanged.
func (f *File) Chown(uid, gid int) error { return f.temp.Chown(uid, gid) }
