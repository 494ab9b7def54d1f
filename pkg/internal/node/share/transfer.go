package share

import (
	"context"
	"io"
	"sync"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// transfer is a blob that arrives in a file, and that any number of readers follow. It is cancelled when the last of
// them leaves, so that a metered link carries nothing that nobody wants.
type transfer struct {
	blob      v1.Descriptor
	file      blobFile
	cancel    context.CancelFunc
	ended     chan struct{}
	fromStore atomic.Bool

	mu       sync.Mutex
	progress progress
	changed  chan struct{} // closed and replaced at each change of progress
	readers  int
}

type blobFile interface {
	io.ReaderAt
	io.Closer
}

type progress struct {
	written int64
	// trusted is how many of the first bytes are verified, or came from the image store.
	trusted int64
	ended   bool
	err     error
}

// newTransfer returns a transfer with one reader.
func newTransfer(blob v1.Descriptor, file blobFile, written int64, cancel context.CancelFunc) *transfer {
	return &transfer{blob: blob, file: file, cancel: cancel, ended: make(chan struct{}), progress: progress{written: written}, changed: make(chan struct{}), readers: 1}
}

// addReader fails if the transfer was cancelled. One that has all its bytes can still be read until it has moved them
// into the cache.
func (t *transfer) addReader() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.readers == 0 && (t.progress.ended || t.progress.trusted < t.blob.Size) {
		return false
	}
	t.readers++
	return true
}

func (t *transfer) leave() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.readers--; t.readers == 0 {
		t.cancel()
	}
	t.closeIfUnused()
}

func (t *transfer) end(err error) {
	t.update(func(p *progress) {
		if p.ended, p.err = true, err; err == nil {
			p.trusted = p.written
		}
		t.closeIfUnused()
	})
	close(t.ended)
}

func (t *transfer) closeIfUnused() {
	if t.readers == 0 && t.progress.ended {
		_ = t.file.Close()
	}
}

func (t *transfer) update(change func(*progress)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.progress)
	close(t.changed)
	t.changed = make(chan struct{})
}

// observe returns the progress, and a channel that is closed when it changes.
func (t *transfer) observe() (progress, <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.progress, t.changed
}

// read waits until available, which selects a field of the progress, is beyond the offset. It then reads at least a byte.
func (t *transfer) read(ctx context.Context, p []byte, offset int64, available func(progress) int64) (int, error) {
	for {
		switch now, changed := t.observe(); {
		case available(now) > offset:
			return t.file.ReadAt(p[:min(int64(len(p)), available(now)-offset)], offset)
		case now.err != nil:
			return 0, now.err
		case now.ended:
			return 0, io.ErrUnexpectedEOF
		default:
			select {
			case <-changed:
			case <-ctx.Done():
				return 0, ctx.Err()
			}
		}
	}
}
