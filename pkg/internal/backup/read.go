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

// bufferSize spans several of age's chunks, each of which is decrypted anew for every read.
const bufferSize = 256 << 10

// Why a file is refused. Each reads on from the file's name.
var (
	ErrNotABackup = errors.New("is not a backup of yurtadm's")
	ErrNewer      = errors.New("has a newer format")
	ErrCutOff     = errors.New("is cut off")
	ErrDamaged    = errors.New("is damaged")
	ErrEncrypted  = errors.New("is encrypted")
	ErrWrongKey   = errors.New("does not open with the key or passphrase that was given")
)

// Backup is an open backup, all of which has been checked. It is safe for concurrent use.
type Backup struct {
	Contents
	file     io.Closer
	parts    map[string]*zip.File
	snapshot v1.Hash
}

// Open reads a backup from end to end, and returns it only if every byte is as it was written.
func Open(ctx context.Context, path string, keys Keys) (*Backup, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s %w: name a plain file", path, ErrNotABackup)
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

// Decode is Open for a backup that is not in a file. Errors call it by name.
func Decode(ctx context.Context, name string, data *io.SectionReader, keys Keys) (*Backup, error) {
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
	case errors.Is(err, ErrDamaged), errors.Is(err, ErrCutOff):
		return nil, fmt.Errorf("%s %w\ncopy it again, or use another backup", name, err)
	}
	return nil, fmt.Errorf("%s %w", name, err)
}

// Close ends all reading.
func (b *Backup) Close() error { return b.file.Close() }

// Snapshot returns etcd's snapshot as a file for a path on a host.
func (b *Backup) Snapshot(path string) host.File {
	part := b.parts[snapshotPart]
	return host.File{Path: path, Mode: 0o600, Size: int64(part.UncompressedSize64), SHA256: b.snapshot.Hex, Open: part.Open, Resumable: true}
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
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return nil
}

func (b *Backup) readParts(archive *zip.Reader) (err error) {
	b.parts = map[string]*zip.File{}
	for _, part := range archive.File {
		b.parts[part.Name] = part
	}
	if b.parts[snapshotPart] == nil {
		return fmt.Errorf("it lacks %s", snapshotPart)
	}
	var m manifest
	if err := errors.Join(readJSON(archive, manifestPart, &m), readJSON(archive, recordPart, &b.Record)); err != nil {
		return err
	}
	b.Info, b.snapshot, b.PKI = m.Info, m.SnapshotDigest, &pki.Shared{}
	for _, file := range b.PKI.Files() {
		if *file.Data, err = fs.ReadFile(archive, keyPart(file)); err != nil {
			return err
		}
	}
	b.Index, err = fs.ReadFile(archive, indexPart)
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
	archive, err := zip.NewReader(plain, plain.Size()-sealSize)
	if err != nil {
		return nil, err
	}
	archive.RegisterDecompressor(zip.Deflate, func(r io.Reader) io.ReadCloser { return flate.NewReader(bufio.NewReaderSize(r, bufferSize)) })
	return archive, nil
}

// verify looks at the seal before the head, so that a damaged head is not taken for another format.
func verify(ctx context.Context, plain *io.SectionReader) error {
	bodySize := max(0, plain.Size()-sealSize)
	tail, err := io.ReadAll(io.NewSectionReader(plain, bodySize, sealSize))
	if err != nil {
		return fmt.Errorf("%w at its end (%w)", ErrDamaged, err)
	}
	sealed := strings.HasPrefix(string(tail), sealPrefix)
	if sealed {
		sum := sha256.New()
		err := drain(ctx, sum, io.NewSectionReader(plain, 0, bodySize))
		if err != nil || string(tail) != seal(image.Sum(sum)) {
			return fmt.Errorf("%w: %s does not match its checksum", ErrDamaged, damagedPart(ctx, plain))
		}
	}
	var found int
	switch _, err := fmt.Fscanf(io.NewSectionReader(plain, 0, 64), headLayout, &found); {
	case err != nil || found < format:
		return ErrNotABackup
	case found > format:
		return fmt.Errorf("%w, %d, and this yurtadm reads %d: use the yurtadm that wrote it, or a later one", ErrNewer, found, format)
	case !sealed:
		return fmt.Errorf("%w: its last line is missing", ErrCutOff)
	}
	return nil
}

// damagedPart names the first part that fails the archive's own checksum.
func damagedPart(ctx context.Context, plain *io.SectionReader) string {
	if archive, err := openArchive(plain); err == nil {
		for _, part := range archive.File {
			r, err := part.Open()
			if err != nil || errors.Join(drain(ctx, io.Discard, r), r.Close()) != nil {
				return fmt.Sprintf("its part %q", part.Name)
			}
		}
	}
	return "the file"
}

// drain is io.Copy that ends with ctx.
func drain(ctx context.Context, w io.Writer, r io.Reader) error {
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
