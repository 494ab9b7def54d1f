package share

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/node/fetch"
	"github.com/yurtadm/yurtadm/pkg/internal/node/peers"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
)

// WrapMirror adds fetch.PeerFilePath to the image mirror. While the node shares blobs with peers (s.discovery is set),
// it also flushes each write, so that a client gets keep-alive bytes while it waits for a blob to be verified.
func (s *Sharer) WrapMirror(mirror http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if digest, isFile := strings.CutPrefix(r.URL.Path, fetch.PeerFilePath); isFile {
			s.servePeerFile(w, r, digest)
		} else if s.discovery.Load() != nil {
			mirror.ServeHTTP(flushingWriter{w}, r)
		} else {
			mirror.ServeHTTP(w, r)
		}
	})
}

// servePeerFile forwards unverified bytes: the client verifies the file, and downloads its blob after any failure.
func (s *Sharer) servePeerFile(w http.ResponseWriter, r *http.Request, digestText string) {
	digest, err := v1.NewHash(digestText)
	discovery := s.discovery.Load()
	if err != nil || discovery == nil {
		http.NotFound(w, r)
		return
	}
	peer, found := s.Peers.FindPeerWithBlob(r.Context(), s.usablePeers(discovery), digest)
	if !found {
		http.NotFound(w, r)
		return
	}
	sum := sha256.New()
	size, err := s.Peers.Copy(r.Context(), io.MultiWriter(sum, w), peers.Request{Peer: peer, Digest: digest}, math.MaxInt64)
	if err == nil && image.HashDigest(sum) != digest {
		err = fmt.Errorf("its file %s has the wrong digest", digest)
	}
	switch {
	case err == nil:
		s.Log.Info("copied from a peer", "digest", digest.String(), "size", size, "peer", peer)
	case r.Context().Err() == nil:
		s.Peers.Avoid(peer, err)
	}
}

// PeerHandler serves nodes that checkRevoked accepts. They may read the same from the image store.
func (s *Sharer) PeerHandler(checkRevoked func(context.Context, *x509.Certificate) error) http.Handler {
	held, downloading := registry.Handler(s.Log, heldSource{s}), registry.Handler(s.Log, heldSource{s}, downloadingSource{s})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		certificate := trust.PeerCertificate(r)
		ctx, cancel := s.withAnswerTimeout(r.Context())
		defer cancel()
		if _, isNode := trust.NodeName(certificate); !isNode {
			http.Error(w, "a node's client certificate is required", http.StatusUnauthorized)
		} else if err := checkRevoked(ctx, certificate); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
		} else if r.Header.Get(peers.DownloadHeader) != "" {
			downloading.ServeHTTP(flushingWriter{w}, r)
		} else {
			held.ServeHTTP(flushingWriter{w}, r)
		}
	})
}

// withAnswerTimeout is for a check that needs the uplink. In an outage, the peer must get a refusal before it takes this
// node for stalled, and avoids it.
func (s *Sharer) withAnswerTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, s.Peers.StallTimeout*2/3)
}

// heldSource has what a node can give a peer without starting a download.
type heldSource struct{ *Sharer }

// Open implements registry.Source.
func (s heldSource) Open(ctx context.Context, ref registry.Ref, _ bool) (registry.Content, error) {
	if ref.Kind != registry.Blob {
		return registry.Content{}, registry.ErrNotFound
	}
	// A blob moves from a transfer to the cache and on to containerd, so this order cannot miss it.
	if t := s.joinTransferFromImageStore(ref.Digest); t != nil {
		return transferContent(ctx, t), nil
	}
	if file, err := s.Cache.Open(ref.Digest); err == nil {
		return fileContent(file, ref.Digest)
	}
	if file, err := s.Installed.openReleaseFile(ref.Digest); err == nil {
		return fileContent(file, ref.Digest)
	}
	file, err := s.Installed.openContainerdBlob(ref.Digest)
	if err != nil {
		return registry.Content{}, registry.ErrNotFound
	}
	// containerd also has images from other registries, which may have needed a pod's credentials.
	ctx, cancel := s.withAnswerTimeout(ctx)
	defer cancel()
	if _, err := s.describeFromStore(ctx, ref.Digest); err != nil {
		_ = file.Close()
		return registry.Content{}, err
	}
	return fileContent(file, ref.Digest)
}

// downloadingSource downloads blobs for peers.
type downloadingSource struct{ *Sharer }

// Open implements registry.Source.
func (s downloadingSource) Open(ctx context.Context, ref registry.Ref, _ bool) (registry.Content, error) {
	if ref.Kind != registry.Blob {
		return registry.Content{}, registry.ErrNotFound
	}
	s.OnDownload()
	blob, err := s.describeFromStore(ctx, ref.Digest)
	if err != nil {
		return registry.Content{}, err
	}
	t, err := s.joinOrStartTransfer(ctx, blob)
	if err != nil {
		return registry.Content{}, err
	}
	return transferContent(ctx, t), nil
}

func transferContent(ctx context.Context, t *transfer) registry.Content {
	return registry.Content{ReadSeekCloser: newSeeker(t.blob.Size, peerReader{ctx, t}), Descriptor: t.blob}
}

// flushingWriter does not buffer, because a client takes a slow response for a stalled one.
type flushingWriter struct{ http.ResponseWriter }

func (w flushingWriter) WriteHeader(status int) {
	w.ResponseWriter.WriteHeader(status)
	_ = http.NewResponseController(w.ResponseWriter).Flush() // The next Write reports a failure.
}

func (w flushingWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p)
	if err == nil {
		err = http.NewResponseController(w.ResponseWriter).Flush()
	}
	return n, err
}
