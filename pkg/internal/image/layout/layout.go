// Package layout writes OCI layouts: directories of blobs, and archives.
package layout

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

const (
	blobDir        = "blobs/sha256"
	parallelCopies = 4
)

// Directory is a directory of blobs. Several processes may add to it concurrently.
type Directory struct{ image.DirBlobs }

// NewDirectory returns the Directory at a path. It is created when the first blob is added.
func NewDirectory(dir string) Directory { return Directory{image.DirBlobs(dir)} }

// Path returns the path of a file in the directory, given its slash-separated name.
func (f Directory) Path(name string) string {
	return filepath.Join(string(f.DirBlobs), filepath.FromSlash(name))
}

// Has reports whether the directory has an intact copy of a blob. It verifies the content, so that the next
// Copy repairs a corrupt blob.
func (f Directory) Has(desc v1.Descriptor) bool {
	return image.CopyBlob(context.Background(), io.Discard, f, desc) == nil
}

// Add stores the output of write as a blob. The descriptor has no media type.
func (f Directory) Add(write func(io.Writer) error) (v1.Descriptor, error) {
	var desc v1.Descriptor
	dir := f.Path(blobDir)
	if err := atomicfile.MkdirAll(dir, 0o700); err != nil {
		return desc, err
	}
	err := atomicfile.Write(filepath.Join(dir, "new-blob"), 0o644, func(file *atomicfile.File) (err error) {
		desc, err = computeDescriptor(func(hashed io.Writer) error { return write(io.MultiWriter(file, hashed)) })
		file.SetName(desc.Digest.Hex)
		return err
	})
	return desc, err
}

// Copy adds the blobs in descs that are missing from the directory.
func (f Directory) Copy(ctx context.Context, from image.Blobs, descs ...v1.Descriptor) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelCopies)
	for _, desc := range descs {
		group.Go(func() error {
			if f.Has(desc) {
				return nil
			}
			_, err := f.Add(func(w io.Writer) error { return image.CopyBlob(ctx, w, from, desc) })
			return err
		})
	}
	return group.Wait()
}

// RemoveAllExcept removes every blob that is not in descs. It must not run concurrently with Add.
func (f Directory) RemoveAllExcept(descs []v1.Descriptor) error {
	needed := map[string]bool{}
	for _, desc := range descs {
		needed[desc.Digest.Hex] = true
	}
	files, err := os.ReadDir(f.Path(blobDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, file := range files {
		if !needed[file.Name()] {
			err = errors.Join(err, os.Remove(f.Path(blobDir+"/"+file.Name())))
		}
	}
	return err
}

// Index returns the directory's roots: the descriptors in its index.json. A directory that does not exist has none.
func (f Directory) Index() ([]v1.Descriptor, error) {
	data, err := os.ReadFile(f.Path(image.IndexFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var index v1.IndexManifest
	if err := json.Unmarshal(data, &index); err != nil {
		return nil, fmt.Errorf("%s is %w: %w", f.Path(image.IndexFile), image.ErrCorrupt, err)
	}
	return index.Manifests, nil
}

// SetIndex replaces the directory's roots.
func (f Directory) SetIndex(roots []v1.Descriptor) error {
	index, err := encodeIndex(roots)
	if err != nil {
		return err
	}
	if err := WriteFile(f.Path(ociLayoutFile), Bytes([]byte(ociLayoutFileContent))); err != nil {
		return err
	}
	return WriteFile(f.Path(image.IndexFile), Bytes(index))
}

// Bytes returns a function that writes data.
func Bytes(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

// computeDescriptor returns the size and digest of the output of write.
func computeDescriptor(write func(io.Writer) error) (v1.Descriptor, error) {
	sum, count := sha256.New(), byteCounter(0)
	err := write(io.MultiWriter(sum, &count))
	return v1.Descriptor{Digest: image.HashDigest(sum), Size: int64(count)}, err
}

type byteCounter int64

func (c *byteCounter) Write(p []byte) (int, error) {
	*c += byteCounter(len(p))
	return len(p), nil
}

// WriteFile atomically replaces a file with the output of write.
func WriteFile(name string, write func(io.Writer) error) error {
	// Renaming would replace a device or a pipe, not write to it.
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file: specify the path of a file", name)
	}
	if err := atomicfile.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(name, 0o644, func(file *atomicfile.File) error { return write(file) })
}
