package image

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// IndexFile is the file that lists the top-level descriptors (roots) of an OCI layout.
const IndexFile = "index.json"

const tarBlockSize = 512

// Archive is a tar file that is read without extracting it. It is safe for concurrent use.
type Archive struct {
	file    ArchiveFile
	entries map[string]byteRange
}

type byteRange struct{ offset, size int64 }

// ArchiveFile is the open file that an Archive reads.
type ArchiveFile interface {
	fs.File
	io.ReaderAt
	io.Seeker
}

// NewArchive reads the table of contents of a tar file. Closing the archive closes the file.
func NewArchive(file ArchiveFile) (*Archive, error) {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	entries, err := scanEntries(file)
	if err != nil {
		return nil, err
	}
	return &Archive{file: file, entries: entries}, nil
}

func scanEntries(file ArchiveFile) (map[string]byteRange, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	entries, links := map[string]byteRange{}, map[string]string{}
	last, end := "", int64(0)
	for reader := tar.NewReader(file); ; {
		header, err := reader.Next()
		switch {
		case last == "" && err != nil:
			return nil, errors.New("not a tar archive")
		case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF) && end+tarBlockSize > info.Size():
			return nil, fmt.Errorf("the archive is truncated at %s: copy it again", last)
		case errors.Is(err, io.EOF):
			for name, target := range links {
				if entry, ok := entries[target]; ok {
					entries[name] = entry
				}
			}
			return entries, nil
		case err != nil:
			return nil, fmt.Errorf("the archive is %w after %s: %w", ErrCorrupt, last, err)
		}
		last = path.Clean(header.Name)
		if !fs.ValidPath(last) {
			return nil, fmt.Errorf("the entry %q has a path outside the archive", header.Name)
		}
		offset, err := file.Seek(0, io.SeekCurrent)
		if err != nil {
			return nil, err
		}
		end = offset + header.Size
		switch header.Typeflag {
		case tar.TypeReg:
			entries[last] = byteRange{offset, header.Size}
		case tar.TypeSymlink: // Docker writes a repeated layer as a link
			links[last] = path.Join(path.Dir(last), header.Linkname)
		case tar.TypeLink:
			links[last] = path.Clean(header.Linkname)
		}
	}
}

// Close closes the file.
func (a *Archive) Close() error { return a.file.Close() }

// Entry returns one file of the archive.
func (a *Archive) Entry(name string) (*io.SectionReader, error) {
	entry, ok := a.entries[path.Clean(name)]
	if !ok {
		return nil, &fs.PathError{Op: "read", Path: name, Err: fs.ErrNotExist}
	}
	return io.NewSectionReader(a.file, entry.offset, entry.size), nil
}

// Open implements Blobs. The reader is an io.Seeker too.
func (a *Archive) Open(_ context.Context, digest v1.Hash) (io.ReadCloser, error) {
	entry, err := a.Entry(BlobPath(digest))
	if err != nil {
		return nil, err
	}
	return sectionReadCloser{entry}, nil
}

type sectionReadCloser struct{ *io.SectionReader }

func (sectionReadCloser) Close() error { return nil }

// ReadJSON decodes a small file of the archive, and also returns its bytes.
func (a *Archive) ReadJSON(name string, into any) ([]byte, error) {
	entry, err := a.Entry(name)
	if err != nil {
		return nil, err
	}
	if entry.Size() > MaxDocumentSize {
		return nil, fmt.Errorf("%s has %d bytes, and the limit is %d MiB: save fewer images in one archive", name, entry.Size(), MaxDocumentSize>>20)
	}
	data, err := io.ReadAll(entry)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return nil, fmt.Errorf("%s is %w: %w", name, ErrCorrupt, err)
	}
	return data, nil
}

// Index returns the list of the archive's roots, which is never empty.
func (a *Archive) Index() (*v1.IndexManifest, error) {
	var index v1.IndexManifest
	if _, err := a.ReadJSON(IndexFile, &index); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("not an OCI archive: %w", err)
	} else if err != nil {
		return nil, err
	}
	if len(index.Manifests) == 0 {
		return nil, fmt.Errorf("%s lists no image", IndexFile)
	}
	return &index, nil
}
