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
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// Source is what goes into a backup.
type Source struct {
	Contents
	// Snapshot writes etcd's snapshot. It is called once.
	Snapshot func(io.Writer) error
	// Blobs are taken from Store, and checked on the way. One may be listed twice.
	Blobs []v1.Descriptor
	Store image.Blobs
}

// Write puts a backup at path, for its owner alone. It leaves a whole one, or what was there before.
func Write(ctx context.Context, path string, source Source, encryption Encryption) error {
	err := replace(path, func(file io.Writer) error {
		w, err := encryption.wrap(file)
		if err != nil {
			return err
		}
		if err := source.writeSealed(ctx, w); err != nil {
			return err
		}
		return w.Close()
	})
	if err != nil {
		return fmt.Errorf("write the backup %s: %w", path, err)
	}
	return nil
}

func replace(path string, write func(io.Writer) error) error {
	if existing, err := os.Lstat(path); err == nil && !existing.Mode().IsRegular() {
		return errors.New("that is a folder, a link or a device: name a plain file")
	}
	temp, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*.part")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	defer temp.Close()
	buffered := bufio.NewWriterSize(temp, bufferSize)
	if err := write(buffered); err != nil {
		return err
	}
	if err := errors.Join(buffered.Flush(), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := os.Rename(temp.Name(), path); err != nil {
		return err
	}
	// Not every system can sync a folder.
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_, _ = dir.Sync(), dir.Close()
	}
	return nil
}

func (s Source) writeSealed(ctx context.Context, w io.Writer) error {
	sum := sha256.New()
	body := io.MultiWriter(w, sum)
	n, err := fmt.Fprintf(body, headLayout, format)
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
	_, err = io.WriteString(w, seal(image.Sum(sum)))
	return err
}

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
			return fmt.Errorf("%s is empty, and no cluster could be restored without it", file.Path)
		}
		addBytes(keyPart(file), *file.Data)
	}
	add(recordPart, zip.Deflate, func(w io.Writer) error { return json.NewEncoder(w).Encode(s.Record) })
	addBytes(indexPart, s.Index)
	snapshot := sha256.New()
	add(snapshotPart, zip.Deflate, func(w io.Writer) error { return s.Snapshot(io.MultiWriter(w, snapshot)) })
	written := map[v1.Hash]bool{}
	for _, blob := range s.Blobs {
		if !written[blob.Digest] {
			written[blob.Digest] = true
			add(image.BlobPath(blob.Digest), zip.Store, func(w io.Writer) error { return image.CopyBlob(ctx, w, s.Store, blob) })
		}
	}
	add(manifestPart, zip.Deflate, func(w io.Writer) error { return json.NewEncoder(w).Encode(manifest{s.Info, image.Sum(snapshot)}) })
	return err
}
