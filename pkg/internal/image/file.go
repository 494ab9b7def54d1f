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

// MaxZstdWindow limits the memory, in bytes, for decompressing one blob.
const MaxZstdWindow = 32 << 20

// Unpack writes the decompressed file to w, and never more than its expected size. After an error, the data
// written to w must be discarded.
func (f File) Unpack(ctx context.Context, w io.Writer, blobs Blobs) error {
	blob, err := OpenBlob(ctx, blobs, f.Blob)
	if err != nil {
		return fmt.Errorf("file %s: %w", f.Path, err)
	}
	defer blob.Close()
	decoder, err := zstd.NewReader(blob, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(MaxZstdWindow))
	if err != nil {
		return err
	}
	defer decoder.Close()
	_, err = io.Copy(w, newVerifyingReader(ctx, io.NopCloser(decoder), "file "+f.Path, f.Size, f.Digest))
	return err
}

// Validate checks that the file is safe to install on a host.
func (f File) Validate() error {
	relative, absolute := strings.CutPrefix(f.Path, "/")
	switch {
	case !absolute || relative == "." || !fs.ValidPath(relative) || strings.ContainsFunc(relative, unicode.IsControl):
		return fmt.Errorf("the path %q is not a clean absolute path, and could point outside its directory", f.Path)
	case f.Mode&^fs.ModePerm != 0:
		return fmt.Errorf("file %s has the mode %s, and only permission bits are allowed", f.Path, f.Mode)
	case !f.Role.IsValid(): // It must be "control-plane", "node", or empty for all hosts.
		return fmt.Errorf("file %s has the unknown role %q", f.Path, f.Role)
	}
	return nil
}

// FilesFor returns the host files and the workspace files (those under WorkDir, for the image's applications and
// commands) for one architecture.
func (i *Image) FilesFor(arch string) []File { return slices.Concat(i.Files[arch], i.Workspace[arch]) }

// FilesUnder returns the files under a directory, sorted. The map's keys are their paths.
func FilesUnder(files map[string]File, dir string) []File {
	var under []File
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if strings.HasPrefix(name, dir+"/") {
			under = append(under, files[name])
		}
	}
	return under
}
