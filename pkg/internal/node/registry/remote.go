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

// shunFor is how long a store that did not answer is asked only if no other one answers. Without
// that, a dead control plane would delay every pull of an image that the stores do not hold.
const shunFor = 30 * time.Second

// Remote is the Source in the control planes' stores. It goes from one to the next on an error, and
// also when one lacks the content, since that one may be catching up.
type Remote struct {
	// Stores returns the stores in the order to try them.
	Stores    func() []nodeconfig.Endpoint
	Transport http.RoundTripper
	// Stall is how long a download may get no byte before it is resumed on a new connection.
	Stall time.Duration
	// Patience is how long a download that has begun may get no byte before it fails.
	Patience time.Duration
	// Log, if set, gets a line for each blob that was fetched.
	Log *slog.Logger

	mu      sync.Mutex
	shunned map[nodeconfig.Endpoint]time.Time
}

// Open implements Source.
func (r *Remote) Open(ctx context.Context, ref Ref, whole bool) (Content, error) {
	method := http.MethodHead
	if whole {
		method = http.MethodGet
	}
	got, err := r.ask(ctx, method, ref, 0)
	if err != nil {
		return Content{}, err
	}
	digest, err := v1.NewHash(got.Header.Get(digestHeader))
	if err != nil || got.ContentLength < 0 {
		got.close()
		return Content{}, fmt.Errorf("the image store at %s sent %s without its digest and size", got.store, ref)
	}
	// By digest from here on, as a tag may mean something else on the next store.
	d := &download{ctx: ctx, remote: r, ref: Ref{Kind: Blob, Digest: digest}, size: got.ContentLength}
	if ref.Kind == Blob {
		d.log = r.Log
	}
	if whole {
		d.current = got
	} else {
		got.close()
	}
	desc := v1.Descriptor{MediaType: types.MediaType(got.Header.Get("Content-Type")), Digest: digest, Size: d.size}
	return Content{ReadSeekCloser: d, Descriptor: desc}, nil
}

// Index returns the index of one store.
func (r *Remote) Index(ctx context.Context, addr nodeconfig.Endpoint) (store.Index, error) {
	ctx, cancel := context.WithTimeout(ctx, r.Stall)
	defer cancel()
	got, err := r.request(ctx, addr, http.MethodGet, indexPath, 0)
	if err != nil {
		return store.Index{}, err
	}
	defer got.close()
	data, err := io.ReadAll(io.LimitReader(got.Body, maxManifest))
	if err != nil {
		return store.Index{}, err
	}
	return store.ParseIndex(data)
}

// answer is a store's successful response.
type answer struct {
	*http.Response
	store  nodeconfig.Endpoint
	cancel context.CancelFunc
}

func (a *answer) close() {
	_ = a.Body.Close()
	a.cancel()
}

func (r *Remote) ask(ctx context.Context, method string, ref Ref, offset int64) (*answer, error) {
	var failures []error
	for _, stores := range r.byStanding() {
		missing := false
		for _, addr := range stores {
			got, err := r.request(ctx, addr, method, ref.Path(), offset)
			switch {
			case err == nil:
				return got, nil
			case errors.Is(err, ErrMissing):
				missing = true
			default:
				failures = append(failures, fmt.Errorf("image store at %s: %w", addr, err))
			}
		}
		// A download that has begun knows that some store has the content.
		if missing && offset == 0 {
			return nil, ErrMissing
		}
	}
	if len(failures) == 0 {
		return nil, ErrMissing
	}
	return nil, errors.Join(failures...)
}

func (r *Remote) request(ctx context.Context, addr nodeconfig.Endpoint, method, path string, offset int64) (*answer, error) {
	req, err := http.NewRequest(method, "https://"+addr.String()+path, nil)
	if err != nil {
		return nil, err
	}
	want := http.StatusOK
	if offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
		want = http.StatusPartialContent
	}
	ctx, cancel := context.WithCancel(ctx)
	resp, err := r.Transport.RoundTrip(req.WithContext(ctx))
	if err == nil && resp.StatusCode == want {
		return &answer{Response: resp, store: addr, cancel: cancel}, nil
	}
	defer cancel()
	if err != nil {
		if unanswered(err) {
			r.shun(addr)
		}
		return nil, err
	}
	if err = Refusal(resp); resp.StatusCode == http.StatusNotFound {
		return nil, ErrMissing
	}
	return nil, err
}

// unanswered tells the failures that cost time from a refusal, which is cheap to meet again.
func unanswered(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout() || errors.Is(err, syscall.EHOSTUNREACH)
}

func (r *Remote) shun(addr nodeconfig.Endpoint) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.shunned == nil {
		r.shunned = map[nodeconfig.Endpoint]time.Time{}
	}
	r.shunned[addr] = time.Now()
}

// byStanding returns the stores in good standing, then the shunned ones.
func (r *Remote) byStanding() [2][]nodeconfig.Endpoint {
	stores := r.Stores()
	r.mu.Lock()
	defer r.mu.Unlock()
	var good, shunned []nodeconfig.Endpoint
	for _, addr := range stores {
		if time.Since(r.shunned[addr]) < shunFor {
			shunned = append(shunned, addr)
		} else {
			good = append(good, addr)
		}
	}
	return [2][]nodeconfig.Endpoint{good, shunned}
}
