// Package atomicfile changes files so that readers, and a machine that loses power, see the whole old
// file or the whole new one. Unlike google/renameio it works on Windows, and syncs the folder.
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

// private is the mode of a file while it is written.
const private = 0o600

// File is the new content of a path, under a temporary name.
type File struct {
	disk disk
	temp *os.File
	path string
	// failed is the first error of a write, which a caller's encoder may reword or drop.
	failed error
}

func (f *File) Write(p []byte) (int, error) {
	n, err := f.temp.Write(p)
	err = explain(f.path, err)
	f.failed = cmp.Or(f.failed, err)
	return n, err
}

// ReadAt reads what has been written.
func (f *File) ReadAt(p []byte, offset int64) (int, error) { return f.temp.ReadAt(p, offset) }

// Sync flushes what has been written, so that the rename follows a last check closely.
func (f *File) Sync() error { return explain(f.path, f.disk.sync(f.temp)) }

// SetName gives the file another name in its folder, for a name that depends on the content.
func (f *File) SetName(name string) { f.path = filepath.Join(filepath.Dir(f.path), name) }

// Write replaces path with what fill writes, or leaves it as it was. Its folder must exist.
func Write(path string, mode fs.FileMode, fill func(*File) error) error {
	return realDisk().write(path, mode, fill)
}

// WriteBytes replaces path with data, or leaves it as it was. Its folder must exist.
func WriteBytes(path string, mode fs.FileMode, data []byte) error {
	return Write(path, mode, func(f *File) error {
		_, err := f.Write(data)
		return err
	})
}

func (d disk) write(path string, mode fs.FileMode, fill func(*File) error) error {
	return d.replace(path, func(name string) (string, error) {
		temp, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, private)
		if err != nil {
			return "", explain(path, err)
		}
		defer temp.Close()
		file := &File{disk: d, temp: temp, path: path}
		if err := fill(file); err != nil || file.failed != nil {
			return "", cmp.Or(file.failed, err)
		}
		// FAT, as on a USB drive, may refuse to set any mode.
		if mode != private {
			err = temp.Chmod(mode)
		}
		// A program cannot be started while it is open for writing, so close comes before rename.
		return file.path, explain(file.path, errors.Join(err, d.sync(temp), temp.Close()))
	})
}

// replace has create make an entry under a temporary name, and moves that to the path that create returns.
func (d disk) replace(path string, create func(temp string) (string, error)) error {
	temp, err := tempfile.Reserve(path)
	if err != nil {
		return explain(path, err)
	}
	if path, err = create(temp.Path); err == nil {
		err = explain(path, d.rename(temp.Path, path))
	}
	_ = temp.Close() // The next write in this folder removes what is left.
	if err != nil {
		return err
	}
	return explain(path, d.syncDir(filepath.Dir(path)))
}

// explain names the user's file in place of the temporary one.
func explain(path string, err error) error {
	if err == nil {
		return nil
	}
	err = &fs.PathError{Op: "write", Path: path, Err: tempfile.Cause(err)}
	if tempfile.DiskFull(err) {
		return fmt.Errorf("%w; free space on that disk, and try again", err)
	}
	return err
}
