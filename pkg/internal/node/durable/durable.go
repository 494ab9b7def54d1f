// Package durable puts files in place so that readers, and a host that loses power, see the whole
// old file or the whole new one.
package durable

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// File says what a path should hold.
type File struct {
	Path   string
	Mode   fs.FileMode
	Size   int64
	Digest v1.Hash
}

// Write makes path hold data. It touches nothing if that is already so.
func Write(path string, mode fs.FileMode, data []byte) (changed bool, err error) {
	return Holding(path, mode, data).Ensure(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil })
}

// Holding describes a file whose content is data.
func Holding(path string, mode fs.FileMode, data []byte) File {
	sum := sha256.Sum256(data)
	return File{Path: path, Mode: mode, Size: int64(len(data)), Digest: v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(sum[:])}}
}

// Matches reports whether the file on disk has the stated content and mode.
func (f File) Matches() bool {
	mode, ok := f.present()
	return ok && mode == f.Mode
}

// Ensure makes the file on disk match, and calls open only if its content differs. What it reads
// must have the stated size and digest and, if it is a program, suit this host's CPU.
func (f File) Ensure(open func() (io.ReadCloser, error)) (changed bool, err error) {
	changed, err = f.ensure(realDisk(), open)
	if err != nil {
		return false, fmt.Errorf("install %s: %w", f.Path, err)
	}
	return changed, nil
}

// disk holds the calls whose order decides what survives a power cut.
type disk struct {
	sync   func(*os.File) error
	rename func(from, to string) error
}

func realDisk() disk { return disk{sync: (*os.File).Sync, rename: os.Rename} }

func (f File) ensure(d disk, open func() (io.ReadCloser, error)) (bool, error) {
	if mode, ok := f.present(); ok {
		if mode == f.Mode {
			return false, nil
		}
		if err := os.Chmod(f.Path, f.Mode); err != nil {
			return false, err
		}
		return true, d.syncPath(f.Path)
	}
	content, err := open()
	if err != nil {
		return false, err
	}
	defer content.Close()
	return true, f.replace(d, content)
}

// present reports whether the right content is on disk, and with which mode.
func (f File) present() (fs.FileMode, bool) {
	info, err := os.Lstat(f.Path)
	if err != nil || !info.Mode().IsRegular() || info.Size() != f.Size {
		return 0, false
	}
	current, err := os.Open(f.Path)
	if err != nil {
		return 0, false
	}
	defer current.Close()
	return info.Mode(), f.copyChecked(io.Discard, current) == nil
}

func (f File) replace(d disk, content io.Reader) error {
	dir := filepath.Dir(f.Path)
	if err := d.mkdirAll(dir); err != nil {
		return err
	}
	prefix := tempPrefix(f.Path)
	removeLeftovers(dir, prefix)
	temp, err := os.CreateTemp(dir, prefix)
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	// A program cannot be started while it is open for writing, so close comes before rename.
	if err := errors.Join(f.fill(d, temp, content), temp.Close()); err != nil {
		return err
	}
	if err := d.rename(temp.Name(), f.Path); err != nil {
		return err
	}
	return d.syncPath(dir)
}

func (f File) fill(d disk, temp *os.File, content io.Reader) error {
	if err := f.copyChecked(temp, content); err != nil {
		return err
	}
	if f.Mode&0o111 != 0 {
		if err := checkCPU(temp); err != nil {
			return err
		}
	}
	if err := temp.Chmod(f.Mode); err != nil {
		return err
	}
	return d.sync(temp)
}

func (f File) copyChecked(to io.Writer, from io.Reader) error {
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(to, hash), io.LimitReader(from, f.Size+1))
	got := v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(hash.Sum(nil))}
	switch {
	case err != nil:
		return err
	case size > f.Size:
		return fmt.Errorf("the content is longer than the stated %d bytes", f.Size)
	case size < f.Size:
		return fmt.Errorf("the content ends after %d of %d bytes", size, f.Size)
	case got != f.Digest:
		return fmt.Errorf("the content has digest %s, want %s", got, f.Digest)
	}
	return nil
}

const tempMark = ".partial-"

// tempPrefix is followed by digits, so that nothing which scans the folder by extension picks it up.
func tempPrefix(path string) string { return "." + filepath.Base(path) + tempMark }

// Sweep removes every temporary file that a power cut left in dir, where nobody else may be writing.
func Sweep(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, ".") && strings.Contains(name, tempMark) {
			_ = os.Remove(filepath.Join(dir, name))
		}
	}
}

// removeLeftovers frees what a power cut left. A writer that is still at work fails at its rename.
func removeLeftovers(dir, prefix string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}

// mkdirAll also syncs the parent of each new folder, without which the folder itself may be lost.
func (d disk) mkdirAll(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if err := d.mkdirAll(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return d.syncPath(parent)
}

func (d disk) syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return d.sync(file)
}

// WriteJSON makes path hold value as one line of JSON that anyone may read.
func WriteJSON[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err == nil {
		_, err = Write(path, 0o644, append(data, '\n'))
	}
	return err
}
