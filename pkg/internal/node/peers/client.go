package peers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/netip"
	"sync"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
)

// DownloadHeader in a request asks the peer to download a blob that it does not have.
const DownloadHeader = "Yurtadm-Download"

const (
	// minProgress is what a peer must send within each StallTimeout, so that single bytes cannot hold a download.
	minProgress = 4 << 10
	// avoidFor is how long a faulty peer is not asked again.
	avoidFor = 5 * time.Minute
)

// ErrStalled means that a peer has sent too little for too long.
var ErrStalled = errors.New("the peer has stalled")

// Client reads from peers. It verifies no content.
type Client struct {
	Transport    http.RoundTripper
	StallTimeout time.Duration
	Log          *slog.Logger

	mu       sync.Mutex
	faultyAt map[netip.AddrPort]time.Time
}

// Request is what to read from which peer.
type Request struct {
	Peer   netip.AddrPort
	Digest v1.Hash
	Offset int64
	// Download sets DownloadHeader.
	Download bool
}

// Avoid logs a peer's fault, and makes IsAvoided true for a while.
func (c *Client) Avoid(peer netip.AddrPort, cause error) {
	c.Log.Warn("not downloading from a peer for a while", "peer", peer, "duration", avoidFor, "cause", cause)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.faultyAt == nil {
		c.faultyAt = map[netip.AddrPort]time.Time{}
	}
	maps.DeleteFunc(c.faultyAt, func(_ netip.AddrPort, at time.Time) bool { return time.Since(at) > avoidFor })
	c.faultyAt[peer] = time.Now()
}

// IsAvoided reports whether a peer had a fault recently.
func (c *Client) IsAvoided(peer netip.AddrPort) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.faultyAt[peer]) < avoidFor
}

// FindPeerWithBlob returns the first peer to answer that it has the content, or is downloading it from the image store.
func (c *Client) FindPeerWithBlob(ctx context.Context, candidates []Peer, digest v1.Hash) (holder netip.AddrPort, found bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan netip.AddrPort, len(candidates))
	for _, peer := range candidates {
		go func() {
			if c.has(ctx, peer.Address, digest) {
				answers <- peer.Address
			} else {
				answers <- netip.AddrPort{}
			}
		}()
	}
	for range candidates {
		if holder = <-answers; holder.IsValid() {
			return holder, true
		}
	}
	return holder, false
}

func (c *Client) has(ctx context.Context, peer netip.AddrPort, digest v1.Hash) bool {
	limited, cancel := context.WithTimeout(ctx, c.StallTimeout)
	defer cancel()
	resp, err := c.send(limited, http.MethodHead, Request{Peer: peer, Digest: digest})
	if err != nil {
		// A peer refuses connections while an upgrade restarts it, and that is cheap to try again.
		if ctx.Err() == nil && !errors.Is(err, syscall.ECONNREFUSED) {
			c.Avoid(peer, err)
		}
		return false
	}
	_ = resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

func (c *Client) send(ctx context.Context, method string, r Request) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, "https://"+r.Peer.String()+registry.Ref{Kind: registry.Blob, Digest: r.Digest}.Path(), nil)
	if err != nil {
		return nil, err
	}
	if r.Offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", r.Offset))
	}
	if r.Download {
		req.Header.Set(DownloadHeader, "true")
	}
	return c.Transport.RoundTrip(req)
}

// Copy writes at most limit bytes of the content to w.
func (c *Client) Copy(ctx context.Context, w io.Writer, r Request, limit int64) (written int64, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(c.StallTimeout, func() { cancel(ErrStalled) })
	defer stall.Stop()
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}()
	resp, err := c.send(ctx, http.MethodGet, r)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusPartialContent && (resp.StatusCode != http.StatusOK || r.Offset > 0) {
		return 0, registry.ResponseError(resp)
	}
	return io.Copy(&progressWriter{Writer: w, onProgress: func() { stall.Reset(c.StallTimeout) }}, io.LimitReader(resp.Body, limit))
}

// progressWriter calls onProgress after every minProgress bytes.
type progressWriter struct {
	io.Writer
	onProgress func()
	pending    int
}

func (w *progressWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if w.pending += n; w.pending >= minProgress {
		w.pending = 0
		w.onProgress()
	}
	return n, err
}
