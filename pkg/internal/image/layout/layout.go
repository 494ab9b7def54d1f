// Package layout writes OCI layouts: folders of blobs, and archives.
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

// Folder is a folder of blobs that several processes may add to at once.
type Folder struct{ image.Dir }

// At returns the folder at a path. It is made when the first blob is added.
func At(dir string) Folder { return Folder{image.Dir(dir)} }

// Path returns the place of a file in the folder, from its name with slashes.
func (f Folder) Path(name string) string {
	return filepath.Join(string(f.Dir), filepath.FromSlash(name))
}

// Has reports whether the folder holds a blob undamaged. It reads the blob, so that damage is mended
// by whoever needs the blob next.
func (f Folder) Has(desc v1.Descriptor) bool {
	return image.CopyBlob(context.Background(), io.Discard, f, desc) == nil
}

// Add keeps what write produces as a blob. The descriptor has no media type.
func (f Folder) Add(write func(io.Writer) error) (v1.Descriptor, error) {
	var desc v1.Descriptor
	dir := f.Path(blobDir)
	if err := atomicfile.MkdirAll(dir, 0o700); err != nil {
		return desc, err
	}
	err := atomicfile.Write(filepath.Join(dir, "new-blob"), 0o644, func(file *atomicfile.File) (err error) {
		desc, err = measure(func(hashed io.Writer) error { return write(io.MultiWriter(file, hashed)) })
		file.SetName(desc.Digest.Hex)
		return err
	})
	return desc, err
}

// Copy adds those of descs that the folder lacks.
func (f Folder) Copy(ctx context.Context, from image.Blobs, descs ...v1.Descriptor) error {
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

// Keep removes every blob but descs. Nothing may be added meanwhile.
func (f Folder) Keep(descs []v1.Descriptor) error {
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

// Index returns the folder's roots. A folder that does not exist has none.
func (f Folder) Index() ([]v1.Descriptor, error) {
	data, err := os.ReadFile(f.Path(image.IndexFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var index v1.IndexManifest
	if err := json.Unmarshal(data, &index); err != nil {
		return nil, fmt.Errorf("%s is %w: %w", f.Path(image.IndexFile), image.ErrDamaged, err)
	}
	return index.Manifests, nil
}

// SetIndex replaces the folder's roots.
func (f Folder) SetIndex(roots []v1.Descriptor) error {
	index, err := encodeIndex(roots)
	if err != nil {
		return err
	}
	if err := WriteFile(f.Path(markerFile), Bytes([]byte(marker))); err != nil {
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

// measure returns the size and digest of what write produces.
func measure(write func(io.Writer) error) (v1.Descriptor, error) {
	sum, count := sha256.New(), counter(0)
	err := write(io.MultiWriter(sum, &count))
	return v1.Descriptor{Digest: image.Sum(sum), Size: int64(count)}, err
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

// WriteFile replaces a file with what write produces, or leaves it as it was.
func WriteFile(name string, write func(io.Writer) error) error {
	// Renaming would replace a device or a pipe, not write to it.
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file: give the path of one", name)
	}
	if err := atomicfile.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(name, 0o644, func(file *atomicfile.File) error { return write(file) })
}
