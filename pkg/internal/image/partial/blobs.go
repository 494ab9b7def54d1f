package partial

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/delta"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/version"
)

// Blobs rebuilds the blobs of a List when they are first opened, and keeps them in temporary files until Close.
type Blobs struct {
	List List
	// From has the deltas, their bases, and all other blobs.
	From image.Blobs

	// mu is also held while a blob is rebuilt, which limits the memory.
	mu      sync.Mutex
	rebuilt map[v1.Hash]*delta.TempFile
}

// Open implements image.Blobs. If a delta's base is missing, so is the blob.
func (b *Blobs) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	at := slices.IndexFunc(b.List.Deltas, func(entry Entry) bool { return entry.Target.Digest == digest })
	if at < 0 {
		return b.From.Open(ctx, digest)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	file := b.rebuilt[digest]
	if file == nil {
		// The image may have been loaded before, and its base removed since.
		blob, err := b.From.Open(ctx, digest)
		if err == nil {
			return blob, nil
		}
		if file, err = b.rebuild(ctx, b.List.Deltas[at]); err != nil {
			return nil, err
		}
		if b.rebuilt == nil {
			b.rebuilt = map[v1.Hash]*delta.TempFile{}
		}
		b.rebuilt[digest] = file
	}
	return seekableBlob{io.NewSectionReader(file, 0, file.Size())}, nil
}

type seekableBlob struct{ *io.SectionReader }

func (seekableBlob) Close() error { return nil }

func (b *Blobs) rebuild(ctx context.Context, entry Entry) (*delta.TempFile, error) {
	baseBlob, err := image.OpenBlob(ctx, b.From, entry.Base)
	if err != nil {
		return nil, err
	}
	defer baseBlob.Close()
	// The cause is not wrapped, because a missing temporary directory must not look like a missing base.
	explain := func(cause error) error { return errors.New("cannot rebuild it from its delta: " + cause.Error()) }
	base, err := decompressToFile(baseBlob)
	if err != nil {
		return nil, explain(err)
	}
	defer base.Close()
	file, err := delta.NewTempFile(os.TempDir(), delta.MaxContentSize, func(w io.Writer) error {
		sum := sha256.New()
		if err := entry.rebuild(ctx, io.MultiWriter(w, sum), base, b.From); err != nil || image.HashDigest(sum) == entry.Target.Digest {
			return err
		}
		return fmt.Errorf("yurtadm %s compresses it to other bytes: use yurtadm %s, which saved the archive, or save it again with --no-deltas", version.String(), b.List.MadeBy)
	})
	if err != nil {
		return nil, explain(err)
	}
	return file, nil
}

// Close deletes the rebuilt blobs.
func (b *Blobs) Close() (err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, file := range b.rebuilt {
		err = errors.Join(err, file.Close())
	}
	b.rebuilt = nil
	return err
}
