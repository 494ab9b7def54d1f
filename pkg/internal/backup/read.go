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
	"io/fs"
	"os"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
)

// bufferSize spans several chunks of the encryption format (age), because every read decrypts whole chunks again.
const bufferSize = 256 << 10

// Errors for a file that cannot be opened. Each message is printed after the file's name.
var (
	ErrNotABackup  = errors.New("is not a yurtadm backup")
	ErrNewerFormat = errors.New("has a newer format")
	ErrTruncated   = errors.New("is truncated")
	ErrCorrupt     = errors.New("is corrupt")
	ErrEncrypted   = errors.New("is encrypted")
	ErrWrongKey    = errors.New("cannot be decrypted with the given key or passphrase")
)

// Backup is an open, fully verified backup. It is safe for concurrent use.
type Backup struct {
	Contents
	file io.Closer
	// parts holds the files of the ZIP archive, by name.
	parts          map[string]*zip.File
	snapshotDigest v1.Hash
}

// Open opens a backup, and verifies the checksum of the whole file.
func Open(ctx context.Context, path string, keys DecryptionKeys) (*Backup, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s %w: specify a regular file", path, ErrNotABackup)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	b, err := Decode(ctx, path, io.NewSectionReader(file, 0, info.Size()), keys)
	if err != nil {
		file.Close()
		return nil, err
	}
	b.file = file
	return b, nil
}

// Decode is Open for a backup that is not in a file. name is used in errors.
func Decode(ctx context.Context, name string, data *io.SectionReader, keys DecryptionKeys) (*Backup, error) {
	b := &Backup{file: io.NopCloser(data)}
	plain, err := keys.decrypt(data)
	if err == nil {
		err = b.load(ctx, plain)
	}
	switch {
	case err == nil:
		return b, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, ErrCorrupt), errors.Is(err, ErrTruncated):
		return nil, fmt.Errorf("%s %w\ncopy it again, or use another backup", name, err)
	}
	return nil, fmt.Errorf("%s %w", name, err)
}

// Close closes the backup file.
func (b *Backup) Close() error { return b.file.Close() }

// Snapshot returns etcd's snapshot as a file for a path on a host.
func (b *Backup) Snapshot(path string) host.File {
	part := b.parts[snapshotPart]
	return host.File{Path: path, Mode: 0o600, Size: int64(part.UncompressedSize64), SHA256: b.snapshotDigest.Hex, Open: part.Open, Resumable: true}
}

// Has reports whether the backup holds a blob.
func (b *Backup) Has(digest v1.Hash) bool { return b.parts[image.BlobPath(digest)] != nil }

// Open implements image.Blobs.
func (b *Backup) Open(_ context.Context, digest v1.Hash) (io.ReadCloser, error) {
	part, found := b.parts[image.BlobPath(digest)]
	if !found {
		return nil, fs.ErrNotExist
	}
	return part.Open()
}

func (b *Backup) load(ctx context.Context, plain *io.SectionReader) error {
	if err := verify(ctx, plain); err != nil {
		return err
	}
	archive, err := openArchive(plain)
	if err == nil {
		err = b.readParts(archive)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	return nil
}

func (b *Backup) readParts(archive *zip.Reader) (err error) {
	b.parts = map[string]*zip.File{}
	for _, part := range archive.File {
		b.parts[part.Name] = part
	}
	if b.parts[snapshotPart] == nil {
		return fmt.Errorf("%s is missing", snapshotPart)
	}
	var m manifest
	if err := errors.Join(readJSON(archive, manifestPart, &m), readJSON(archive, recordPart, &b.Record)); err != nil {
		return err
	}
	b.Info, b.snapshotDigest, b.PKI = m.Info, m.SnapshotDigest, &pki.ClusterKeys{}
	for _, file := range b.PKI.Files() {
		if *file.Data, err = fs.ReadFile(archive, keyPartName(file)); err != nil {
			return err
		}
	}
	b.ImageStoreIndex, err = fs.ReadFile(archive, indexPart)
	return err
}

func readJSON[T any](archive fs.FS, name string, value *T) error {
	data, err := fs.ReadFile(archive, name)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, value)
}

func openArchive(plain *io.SectionReader) (*zip.Reader, error) {
	archive, err := zip.NewReader(plain, plain.Size()-trailerSize)
	if err != nil {
		return nil, err
	}
	archive.RegisterDecompressor(zip.Deflate, func(r io.Reader) io.ReadCloser { return flate.NewReader(bufio.NewReaderSize(r, bufferSize)) })
	return archive, nil
}

// verify checks the trailer before the header, so that a corrupt header is not mistaken for another format.
func verify(ctx context.Context, plain *io.SectionReader) error {
	bodySize := max(0, plain.Size()-trailerSize)
	tail, err := io.ReadAll(io.NewSectionReader(plain, bodySize, trailerSize))
	if err != nil {
		return fmt.Errorf("%w at its end (%w)", ErrCorrupt, err)
	}
	hasTrailer := strings.HasPrefix(string(tail), trailerPrefix)
	if hasTrailer {
		sum := sha256.New()
		err := copyWithContext(ctx, sum, io.NewSectionReader(plain, 0, bodySize))
		if err != nil || string(tail) != trailer(image.HashDigest(sum)) {
			return fmt.Errorf("%w: %s does not match its checksum", ErrCorrupt, findCorruptPart(ctx, plain))
		}
	}
	var found int
	switch _, err := fmt.Fscanf(io.NewSectionReader(plain, 0, 64), headerFormat, &found); {
	case err != nil || found < format:
		return ErrNotABackup
	case found > format:
		return fmt.Errorf("%w (%d), but this yurtadm supports format %d: use the yurtadm that wrote it, or a later one", ErrNewerFormat, found, format)
	case !hasTrailer:
		return fmt.Errorf("%w: its last line is missing", ErrTruncated)
	}
	return nil
}

// findCorruptPart names the first part that fails the archive's own checksum.
func findCorruptPart(ctx context.Context, plain *io.SectionReader) string {
	if archive, err := openArchive(plain); err == nil {
		for _, part := range archive.File {
			r, err := part.Open()
			if err != nil || errors.Join(copyWithContext(ctx, io.Discard, r), r.Close()) != nil {
				return fmt.Sprintf("its part %q", part.Name)
			}
		}
	}
	return "the file"
}

// copyWithContext is io.Copy that stops when ctx is cancelled.
func copyWithContext(ctx context.Context, w io.Writer, r io.Reader) error {
	buffered := bufio.NewReaderSize(r, bufferSize)
	for ctx.Err() == nil {
		if _, err := io.CopyN(w, buffered, 16*bufferSize); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}
