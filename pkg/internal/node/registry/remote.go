package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// unreachableTTL is how long an unreachable image store stays a last resort, which is tried only if no other store
// responds. Without this rule, a dead control plane would delay every pull of an image that the stores do not
// have.
const unreachableTTL = 30 * time.Second

// Remote is a Source backed by the control planes' image stores. It tries the next store after an
// error, and also if one does not have the content, since that one may not have replicated it yet.
type Remote struct {
	// Stores returns the image stores in the order to try them.
	Stores    func() []nodeconfig.Endpoint
	Transport http.RoundTripper
	// StallTimeout is how long a download may receive no data before it is resumed on a new connection.
	StallTimeout time.Duration
	// RetryTimeout is how long a started download may receive no data before it fails.
	RetryTimeout time.Duration
	// Log, if set, gets a line for each blob that was fetched.
	Log *slog.Logger
	// Limiter, if set, limits the rate of all downloads together.
	Limiter *Limiter

	mu            sync.Mutex
	unreachableAt map[nodeconfig.Endpoint]time.Time
}

// Open implements Source. fromStart means that the caller will read from the first byte. Open then sends a GET and
// keeps its body for that read. Otherwise it sends a HEAD, which returns only the digest and size.
func (r *Remote) Open(ctx context.Context, ref Ref, fromStart bool) (Content, error) {
	method := http.MethodHead
	if fromStart {
		method = http.MethodGet
	}
	got, err := r.requestFromAny(ctx, method, ref, byteRange{})
	if err != nil {
		return Content{}, err
	}
	digest, err := v1.NewHash(got.Header.Get(digestHeader))
	if err != nil || got.ContentLength < 0 {
		got.close()
		return Content{}, fmt.Errorf("the image store at %s sent %s without its digest and size", got.store, ref)
	}
	// Continue by digest, because a tag may point to other content on the next store.
	d := &download{ctx: ctx, remote: r, ref: Ref{Kind: Blob, Digest: digest}, size: got.ContentLength}
	if ref.Kind == Blob {
		d.log = r.Log
	}
	if fromStart {
		d.current = got
	} else {
		got.close()
	}
	desc := v1.Descriptor{MediaType: types.MediaType(got.Header.Get("Content-Type")), Digest: digest, Size: d.size}
	return Content{ReadSeekCloser: d, Descriptor: desc}, nil
}

// OpenBlob opens a blob whose size is known. It makes no request, so the first Read already waits for an image store.
func (r *Remote) OpenBlob(ctx context.Context, blob v1.Descriptor) io.ReadSeekCloser {
	return &download{ctx: ctx, remote: r, ref: Ref{Kind: Blob, Digest: blob.Digest}, size: blob.Size, log: r.Log}
}

// ReadRange returns length bytes of a blob, which must have them. The image store sends no others.
func (r *Remote) ReadRange(ctx context.Context, digest v1.Hash, offset, length int64) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, r.StallTimeout)
	defer cancel()
	got, err := r.requestFromAny(ctx, http.MethodGet, Ref{Kind: Blob, Digest: digest}, byteRange{offset, length})
	if err != nil {
		return nil, err
	}
	defer got.close()
	data := make([]byte, length)
	_, err = io.ReadFull(got.Body, data)
	return data, err
}

// Index returns the index of one image store.
func (r *Remote) Index(ctx context.Context, addr nodeconfig.Endpoint) (store.Index, error) {
	ctx, cancel := context.WithTimeout(ctx, r.StallTimeout)
	defer cancel()
	got, err := r.request(ctx, addr, http.MethodGet, indexPath, byteRange{})
	if err != nil {
		return store.Index{}, err
	}
	defer got.close()
	data, err := io.ReadAll(io.LimitReader(got.Body, maxManifestSize))
	if err != nil {
		return store.Index{}, err
	}
	return store.ParseIndex(data)
}

// Indexes returns the reachable image stores and their indexes. An unreachable one is not an error here.
func (r *Remote) Indexes(ctx context.Context) (stores []nodeconfig.Endpoint, indexes []store.Index) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	for _, addr := range r.Stores() {
		wg.Go(func() {
			if index, err := r.Index(ctx, addr); err == nil {
				mu.Lock()
				defer mu.Unlock()
				stores, indexes = append(stores, addr), append(indexes, index)
			}
		})
	}
	wg.Wait()
	return stores, indexes
}

// storeResponse is a successful response of an image store.
type storeResponse struct {
	*http.Response
	store  nodeconfig.Endpoint
	cancel context.CancelFunc
}

func (r *storeResponse) close() {
	_ = r.Body.Close()
	r.cancel()
}

// byteRange is a part of a blob. A length of zero means up to the end.
type byteRange struct{ offset, length int64 }

func (b byteRange) header() string {
	if b.length == 0 {
		return fmt.Sprintf("bytes=%d-", b.offset)
	}
	return fmt.Sprintf("bytes=%d-%d", b.offset, b.offset+b.length-1)
}

func (r *Remote) requestFromAny(ctx context.Context, method string, ref Ref, part byteRange) (*storeResponse, error) {
	var errs []error
	for _, stores := range r.storesByReachability() {
		missing := false
		for _, addr := range stores {
			got, err := r.request(ctx, addr, method, ref.Path(), part)
			switch {
			case err == nil:
				return got, nil
			case errors.Is(err, ErrNotFound):
				missing = true
			default:
				errs = append(errs, fmt.Errorf("image store at %s: %w", addr, err))
			}
		}
		// If the download has already started, some store has the content, so the unreachable ones are tried too.
		if missing && part.offset == 0 {
			return nil, ErrNotFound
		}
	}
	if len(errs) == 0 {
		return nil, ErrNotFound
	}
	return nil, errors.Join(errs...)
}

func (r *Remote) request(ctx context.Context, addr nodeconfig.Endpoint, method, path string, part byteRange) (*storeResponse, error) {
	req, err := http.NewRequest(method, "https://"+addr.String()+path, nil)
	if err != nil {
		return nil, err
	}
	want := http.StatusOK
	if part != (byteRange{}) {
		req.Header.Set("Range", part.header())
		want = http.StatusPartialContent
	}
	ctx, cancel := context.WithCancel(ctx)
	resp, err := r.Transport.RoundTrip(req.WithContext(ctx))
	if err == nil && resp.StatusCode == want {
		return &storeResponse{Response: resp, store: addr, cancel: cancel}, nil
	}
	defer cancel()
	if err != nil {
		if isUnreachable(err) {
			r.markUnreachable(addr)
		}
		return nil, err
	}
	if err = ResponseError(resp); resp.StatusCode == http.StatusNotFound {
		return nil, ErrNotFound
	}
	return nil, err
}

// isUnreachable reports whether err is a slow failure. A refused connection is cheap to retry.
func isUnreachable(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout() || errors.Is(err, syscall.EHOSTUNREACH)
}

func (r *Remote) markUnreachable(addr nodeconfig.Endpoint) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unreachableAt == nil {
		r.unreachableAt = map[nodeconfig.Endpoint]time.Time{}
	}
	r.unreachableAt[addr] = time.Now()
}

// storesByReachability returns the reachable stores, then the ones that were recently unreachable.
func (r *Remote) storesByReachability() [2][]nodeconfig.Endpoint {
	stores := r.Stores()
	r.mu.Lock()
	defer r.mu.Unlock()
	var reachable, unreachable []nodeconfig.Endpoint
	for _, addr := range stores {
		if time.Since(r.unreachableAt[addr]) < unreachableTTL {
			unreachable = append(unreachable, addr)
		} else {
			reachable = append(reachable, addr)
		}
	}
	return [2][]nodeconfig.Endpoint{reachable, unreachable}
}
