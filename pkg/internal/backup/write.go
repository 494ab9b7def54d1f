package backup

import (
	"archive/zip"
	"bufio"
	"compress/flate"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// Source is what goes into a backup.
type Source struct {
	Contents
	// Snapshot writes etcd's snapshot. It is called once for each Encode.
	Snapshot func(io.Writer) error
	// Blobs are the image blobs to include. They are read from BlobSource and verified. A blob that is listed twice is
	// written once.
	Blobs      []v1.Descriptor
	BlobSource image.Blobs
}

// Encode writes a backup to a stream.
func (s Source) Encode(ctx context.Context, to io.Writer, encryption Encryption) error {
	buffered := bufio.NewWriterSize(to, bufferSize)
	w, err := encryption.wrap(buffered)
	if err != nil {
		return err
	}
	if err := s.writeWithTrailer(ctx, w); err != nil {
		return err
	}
	return errors.Join(w.Close(), buffered.Flush())
}

// OutputFile is the destination of a backup on the operator's machine.
type OutputFile struct {
	Path string
	// Overwrite allows replacing an existing file.
	Overwrite bool
}

// Check returns an error if the backup must not be written to the path.
func (f OutputFile) Check() error {
	switch existing, err := os.Lstat(f.Path); {
	case err != nil: // The file does not exist, or writing it will report the error.
	case !existing.Mode().IsRegular():
		return fmt.Errorf("%s is a directory, a link or a device: specify a regular file", f.Path)
	case !f.Overwrite:
		return fmt.Errorf("%s already exists: choose another path, or add --overwrite", f.Path)
	}
	return nil
}

// Write atomically writes a backup to the file, readable only by its owner.
func (f OutputFile) Write(ctx context.Context, source Source, encryption Encryption) error {
	if err := f.replace(func(w io.Writer) error { return source.Encode(ctx, w, encryption) }); err != nil {
		return fmt.Errorf("write the backup %s: %w", f.Path, err)
	}
	return nil
}

func (f OutputFile) replace(write func(io.Writer) error) error {
	return atomicfile.Write(f.Path, 0o600, func(file *atomicfile.File) error {
		if err := write(file); err != nil {
			return err
		}
		return errors.Join(file.Sync(), f.Check())
	})
}

func (s Source) writeWithTrailer(ctx context.Context, w io.Writer) error {
	sum := sha256.New()
	body := io.MultiWriter(w, sum)
	n, err := fmt.Fprintf(body, headerFormat, format)
	if err != nil {
		return err
	}
	archive := zip.NewWriter(body)
	archive.SetOffset(int64(n))
	archive.RegisterCompressor(zip.Deflate, func(w io.Writer) (io.WriteCloser, error) { return flate.NewWriter(w, flate.BestSpeed) })
	if err := s.writeParts(ctx, archive); err != nil {
		return err
	}
	if err := archive.Close(); err != nil {
		return err
	}
	_, err = io.WriteString(w, trailer(image.HashDigest(sum)))
	return err
}

// writeParts writes the parts of the backup, each as one file of the ZIP archive.
func (s Source) writeParts(ctx context.Context, archive *zip.Writer) (err error) {
	// add does nothing after an error.
	add := func(name string, method uint16, write func(io.Writer) error) {
		if err != nil {
			return
		}
		header := &zip.FileHeader{Name: name, Method: method, Modified: s.Time}
		header.SetMode(0o600)
		var w io.Writer
		if w, err = archive.CreateHeader(header); err == nil {
			err = write(w)
		}
	}
	addBytes := func(name string, data []byte) {
		add(name, zip.Deflate, func(w io.Writer) error {
			_, err := w.Write(data)
			return err
		})
	}

	for _, file := range s.PKI.Files() {
		if len(*file.Data) == 0 {
			return fmt.Errorf("%s is empty, but is required to restore the cluster", file.Path)
		}
		addBytes(keyPartName(file), *file.Data)
	}
	add(recordPart, zip.Deflate, func(w io.Writer) error { return json.NewEncoder(w).Encode(s.Record) })
	addBytes(indexPart, s.ImageStoreIndex)
	snapshot := sha256.New()
	add(snapshotPart, zip.Deflate, func(w io.Writer) error { return s.Snapshot(io.MultiWriter(w, snapshot)) })
	written := map[v1.Hash]bool{}
	for _, blob := range s.Blobs {
		if !written[blob.Digest] {
			written[blob.Digest] = true
			add(image.BlobPath(blob.Digest), zip.Store, func(w io.Writer) error { return image.CopyBlob(ctx, w, s.BlobSource, blob) })
		}
	}
	add(manifestPart, zip.Deflate, func(w io.Writer) error {
		return json.NewEncoder(w).Encode(manifest{s.Info, image.HashDigest(snapshot)})
	})
	return err
}
