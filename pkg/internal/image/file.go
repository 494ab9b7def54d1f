package image

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/klauspost/compress/zstd"
)

// MaxWindow bounds the memory, in bytes, that unpacking one blob may take.
const MaxWindow = 32 << 20

// Unpack writes the file's own bytes to w, and never more than its stated size. After an error, what
// w received must be thrown away.
func (f File) Unpack(ctx context.Context, w io.Writer, blobs Blobs) error {
	blob, err := OpenBlob(ctx, blobs, f.Blob)
	if err != nil {
		return fmt.Errorf("file %s: %w", f.Path, err)
	}
	defer blob.Close()
	decoder, err := zstd.NewReader(blob, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(MaxWindow))
	if err != nil {
		return err
	}
	defer decoder.Close()
	_, err = io.Copy(w, check(ctx, io.NopCloser(decoder), "file "+f.Path, f.Size, f.Digest))
	return err
}

// Validate checks that the file is safe to put on a host.
func (f File) Validate() error {
	relative, absolute := strings.CutPrefix(f.Path, "/")
	switch {
	case !absolute || relative == "." || !fs.ValidPath(relative) || strings.ContainsFunc(relative, unicode.IsControl):
		return fmt.Errorf("the path %q is not a plain absolute path, and could leave its folder", f.Path)
	case f.Mode&^fs.ModePerm != 0:
		return fmt.Errorf("file %s has the mode %s, and only permission bits are allowed", f.Path, f.Mode)
	case !f.Role.Known():
		return fmt.Errorf("file %s is for the unknown role %q", f.Path, f.Role)
	}
	return nil
}

// FilesFor returns the hosts' files and the workspace's, for one CPU.
func (i *Image) FilesFor(arch string) []File { return slices.Concat(i.Files[arch], i.Workspace[arch]) }

// Under returns the files beneath a folder, sorted. The map's keys are their paths.
func Under(files map[string]File, dir string) []File {
	var under []File
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if strings.HasPrefix(name, dir+"/") {
			under = append(under, files[name])
		}
	}
	return under
}
