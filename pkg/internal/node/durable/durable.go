// Package durable writes a node's files atomically, and verifies them against their expected content.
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

// File describes the expected content and mode of a file.
type File struct {
	Path   string
	Mode   fs.FileMode
	Size   int64
	Digest v1.Hash
}

// Write writes data to path. It changes nothing if the file already matches.
func Write(path string, mode fs.FileMode, data []byte) (changed bool, err error) {
	return NewFile(path, mode, data).Ensure(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil })
}

// NewFile describes a file whose content is data.
func NewFile(path string, mode fs.FileMode, data []byte) File {
	sum := sha256.Sum256(data)
	return File{Path: path, Mode: mode, Size: int64(len(data)), Digest: v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(sum[:])}}
}

// Matches reports whether the file on disk has the expected content and mode.
func (f File) Matches() bool {
	mode, ok := f.hasContent()
	return ok && mode == f.Mode
}

// Ensure makes the file on disk match, and calls open only if its content differs. The new content must
// have the expected size and digest and, if it is a program, be built for this host's CPU.
func (f File) Ensure(open func() (io.ReadCloser, error)) (changed bool, err error) {
	changed, err = f.ensure(open)
	if err != nil {
		return false, fmt.Errorf("install %s: %w", f.Path, err)
	}
	return changed, nil
}

// LinkOrCopy creates the file from source, which has the same content: as a hard link if possible, else
// as a copy.
func (f File) LinkOrCopy(source string) error {
	if info, err := os.Lstat(source); err == nil && info.Mode() == f.Mode && atomicfile.Link(source, f.Path) == nil {
		return nil
	}
	_, err := f.Ensure(func() (io.ReadCloser, error) { return os.Open(source) })
	return err
}

func (f File) ensure(open func() (io.ReadCloser, error)) (bool, error) {
	if mode, ok := f.hasContent(); ok {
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

// hasContent returns the mode of the file on disk, and whether it has the expected content.
func (f File) hasContent() (fs.FileMode, bool) {
	info, err := os.Lstat(f.Path)
	if err != nil || !info.Mode().IsRegular() || info.Size() != f.Size {
		return 0, false
	}
	current, err := os.Open(f.Path)
	if err != nil {
		return 0, false
	}
	defer current.Close()
	return info.Mode(), f.copyAndVerify(io.Discard, current) == nil
}

func (f File) replace(content io.Reader) error {
	if err := atomicfile.MkdirAll(filepath.Dir(f.Path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(f.Path, f.Mode, func(temp *atomicfile.File) error {
		if err := f.copyAndVerify(temp, content); err != nil || f.Mode&0o111 == 0 {
			return err
		}
		return checkCPU(temp)
	})
}

func (f File) copyAndVerify(to io.Writer, from io.Reader) error {
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(to, hash), io.LimitReader(from, f.Size+1))
	got := v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(hash.Sum(nil))}
	switch {
	case err != nil:
		return err
	case size > f.Size:
		return fmt.Errorf("the content is longer than the expected %d bytes", f.Size)
	case size < f.Size:
		return fmt.Errorf("the content is truncated after %d of %d bytes", size, f.Size)
	case got != f.Digest:
		return fmt.Errorf("the content has digest %s, expected %s", got, f.Digest)
	}
	return nil
}

// WriteJSON writes value to path as one line of JSON, readable by all users.
func WriteJSON[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err == nil {
		_, err = Write(path, 0o644, append(data, '\n'))
	}
	return err
}
