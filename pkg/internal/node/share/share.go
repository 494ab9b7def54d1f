// Package share lets each blob cross a site's uplink once. A node takes a blob from any peer that has it. If none has,
// the node with the lowest address downloads it for all, so that the site also stays within one rate limit.
package share

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/node/blobcache"
	"github.com/yurtadm/yurtadm/pkg/internal/node/peers"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const blobType = "application/octet-stream"

// Sharer is the image mirror's registry.Source on a node. Without a site it only passes requests to Store.
type Sharer struct {
	Store *registry.Remote
	Cache *blobcache.Cache
	Peers *peers.Client
	// Installed has the blobs in containerd's content store, and the files of the host's releases.
	Installed Installed
	Settings  func() nodeconfig.DownloadSettings
	// OnDownload is called when a blob is about to be downloaded.
	OnDownload func()
	// KeepAlive is how often a client gets a byte while it waits for a blob to be verified.
	KeepAlive time.Duration
	Log       *slog.Logger

	discovery atomic.Pointer[peers.Discovery] // nil while the node does not listen
	diskFull  atomic.Bool

	mu        sync.Mutex
	transfers map[v1.Hash]*transfer
}

// Open implements registry.Source. It returns no byte from a peer before it has verified the whole blob, so that a bad
// peer cannot make a pull fail. fromStart means that the caller will read from the first byte.
func (s *Sharer) Open(ctx context.Context, ref registry.Ref, fromStart bool) (registry.Content, error) {
	if ref.Kind != registry.Blob {
		return s.Store.Open(ctx, ref, fromStart)
	}
	s.OnDownload()
	if s.discovery.Load() == nil {
		return s.Store.Open(ctx, ref, fromStart)
	}
	blob, err := s.describeFromStore(ctx, ref.Digest)
	if err != nil {
		return registry.Content{}, err
	}
	return registry.Content{ReadSeekCloser: newSeeker(blob.Size, &verifiedReader{ctx: ctx, sharer: s, blob: blob}), Descriptor: blob}, nil
}

// describeFromStore asks the image store, because a peer could state any size. It also proves that the store has the blob.
func (s *Sharer) describeFromStore(ctx context.Context, digest v1.Hash) (v1.Descriptor, error) {
	content, err := s.Store.Open(ctx, registry.Ref{Kind: registry.Blob, Digest: digest}, false)
	if err != nil {
		return v1.Descriptor{}, err
	}
	return content.Descriptor, content.Close()
}

func fileContent(file *os.File, digest v1.Hash) (registry.Content, error) {
	info, err := file.Stat()
	if err != nil {
		return registry.Content{}, errors.Join(err, file.Close())
	}
	return registry.Content{ReadSeekCloser: file, Descriptor: v1.Descriptor{MediaType: blobType, Digest: digest, Size: info.Size()}}, nil
}

// joinOrStartTransfer returns the blob's running transfer, or starts one. The caller must call leave.
func (s *Sharer) joinOrStartTransfer(ctx context.Context, blob v1.Descriptor) (*transfer, error) {
	for {
		t, joined, err := s.tryJoin(blob)
		if joined || err != nil {
			return t, err
		}
		// Its last reader has left, and it still has the partial file.
		select {
		case <-t.ended:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *Sharer) tryJoin(blob v1.Descriptor) (t *transfer, joined bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t = s.transfers[blob.Digest]; t != nil {
		return t, t.addReader(), nil
	}
	if file, err := s.Cache.Open(blob.Digest); err == nil {
		// Hashing a large blob takes longer than containerd waits for a response, so it must not delay that.
		verifying := newTransfer(blob, file, blob.Size, func() {})
		go func() { verifying.end(blobcache.Verify(file, blob.Digest)) }()
		return verifying, true, nil
	}
	partial, err := s.Cache.Create(blob)
	s.diskFull.Store(errors.Is(err, blobcache.ErrNoRoom))
	if err != nil {
		return nil, false, err
	}
	// The transfer serves all its readers, so it must outlive the request that starts it.
	ctx, cancel := context.WithCancel(context.Background())
	t = newTransfer(blob, partial, partial.Size(), cancel)
	if s.transfers == nil {
		s.transfers = map[v1.Hash]*transfer{}
	}
	s.transfers[blob.Digest] = t
	go func() {
		err := (&downloader{Sharer: s, transfer: t, partial: partial}).run(ctx)
		s.mu.Lock()
		defer s.mu.Unlock()
		partial.FinishWriting()
		delete(s.transfers, blob.Digest)
		t.end(err)
	}()
	return t, true, nil
}

// joinTransferFromImageStore returns nil unless the blob is coming from the image store. A transfer that reads from a peer is
// not offered to others, or two nodes could wait for each other.
func (s *Sharer) joinTransferFromImageStore(digest v1.Hash) *transfer {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.transfers[digest]; t != nil && t.fromStore.Load() && t.addReader() {
		return t
	}
	return nil
}
