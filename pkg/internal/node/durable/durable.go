// Package durable makes a node's files match a stated content, which it checks, and writes them atomically.
package durable

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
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
	changed, err = f.ensure(open)
	if err != nil {
		return false, fmt.Errorf("install %s: %w", f.Path, err)
	}
	return changed, nil
}

// Share makes the file from twin, which has its content: as a hard link if that can be, else as a copy.
func (f File) Share(twin string) error {
	if info, err := os.Lstat(twin); err == nil && info.Mode() == f.Mode && atomicfile.Link(twin, f.Path) == nil {
		return nil
	}
	_, err := f.Ensure(func() (io.ReadCloser, error) { return os.Open(twin) })
	return err
}

func (f File) ensure(open func() (io.ReadCloser, error)) (bool, error) {
	if mode, ok := f.present(); ok {
		if mode == f.Mode {
			return false, nil
		}
		if err := os.Chmod(f.Path, f.Mode); err != nil {
			return false, err
		}
		return true, atomicfile.Sync(f.Path)
	}
	content, err := open()
	if err != nil {
		return false, err
	}
	defer content.Close()
	return true, f.replace(content)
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

func (f File) replace(content io.Reader) error {
	if err := atomicfile.MkdirAll(filepath.Dir(f.Path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(f.Path, f.Mode, func(temp *atomicfile.File) error {
		if err := f.copyChecked(temp, content); err != nil || f.Mode&0o111 == 0 {
			return err
		}
		return checkCPU(temp)
	})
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

// WriteJSON makes path hold value as one line of JSON that anyone may read.
func WriteJSON[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err == nil {
		_, err = Write(path, 0o644, append(data, '\n'))
	}
	return err
}
