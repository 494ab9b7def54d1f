package host

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
)

// File is content for a path on a host.
type File struct {
	Path   string
	Mode   fs.FileMode
	Size   int64
	SHA256 string // hex
	// Open may be called more than once.
	Open func() (io.ReadCloser, error)
	// Resumable sends a large file by SFTP. If that is interrupted, a hidden partial file remains next to Path,
	// and the next Write sends only the missing chunks. The caller must delete partial files that are never
	// resumed.
	Resumable bool
	// OnSkip, if set, is called with the number of bytes that were read but not sent, because the host had them.
	OnSkip func(bytes int64)
}

// NewFile returns a File that holds data.
func NewFile(path string, mode fs.FileMode, data []byte) File {
	return File{
		Path: path, Mode: mode, Size: int64(len(data)), SHA256: Sum(data),
		Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil },
	}
}

// Sum returns the SHA-256 digest of data in hex, as sha256sum prints it.
func Sum(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// DiffFiles returns the files that are missing on the host, or differ in content or mode.
func DiffFiles(ctx context.Context, h Host, files []File) ([]File, error) {
	const script = `for path; do
	if [ -f "$path" ]; then echo "$(stat -Lc %a "$path") $(sha256sum <"$path")"; else echo none; fi
done`
	var differing []File
	// A single argument, and therefore the command line, is limited to 128 KiB.
	for batch := range slices.Chunk(files, 200) {
		paths := make([]string, len(batch))
		for i, file := range batch {
			paths[i] = file.Path
		}
		out, err := Output(ctx, h, Script(script, paths...))
		if err != nil {
			return nil, err
		}
		lines := strings.Split(string(out), "\n")
		for i, file := range batch {
			if i >= len(lines) || !strings.HasPrefix(lines[i], fmt.Sprintf("%o %s ", file.Mode.Perm(), file.SHA256)) {
				differing = append(differing, file)
			}
		}
	}
	return differing, nil
}

// Sync writes those files that differ, in order.
func Sync(ctx context.Context, h Host, files ...File) error {
	differing, err := DiffFiles(ctx, h, files)
	if err != nil {
		return err
	}
	return h.Write(ctx, differing...)
}

// ReadFile returns a small file. A missing one gives fs.ErrNotExist.
func ReadFile(ctx context.Context, h Host, path string) ([]byte, error) {
	r := Open(ctx, h, path)
	defer r.Close()
	return io.ReadAll(r)
}

// Open streams a file. Reading a missing one gives fs.ErrNotExist.
func Open(ctx context.Context, h Host, path string) io.ReadCloser {
	const missing = 66
	r, w := io.Pipe()
	stop := context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		defer stop()
		cmd := Script(`[ -e "$1" ] || exit 66; exec cat "$1"`, path)
		cmd.Stdout = w
		err := h.Run(ctx, cmd)
		if exitStatus(err) == missing {
			err = fs.ErrNotExist
		}
		if err != nil && !errors.Is(err, io.ErrClosedPipe) {
			err = &fs.PathError{Op: "read", Path: path, Err: err}
		}
		w.CloseWithError(err)
	}()
	return r
}

// List returns the names in a directory, or nothing if the directory does not exist.
func List(ctx context.Context, h Host, dir string) ([]string, error) {
	out, err := Output(ctx, h, Script(`[ -d "$1" ] || exit 0; cd "$1"; for name in *; do [ ! -e "$name" ] || printf '%s\0' "$name"; done`, dir))
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == 0 }), err
}
