// Package replica keeps a control plane's image store level with its peers', repairs it from them,
// and frees it of unused blobs.
package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/node/scrub"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	period = 10 * time.Second
	// patience is short, as the next round tries again.
	patience = 10 * time.Second
)

// Replica is one control plane's store.
type Replica struct {
	Dir      string
	Scrubber *scrub.Scrubber
	// Peers returns the other control planes' stores.
	Peers     func() []nodeconfig.Endpoint
	Transport http.RoundTripper
	Log       *slog.Logger

	// unused holds, by file name, since when the index has not reached a blob.
	unused map[string]time.Time
}

// Run calls Sync every few seconds until ctx ends.
func (r *Replica) Run(ctx context.Context) {
	var last string
	for {
		switch err := r.Sync(ctx, time.Now()); {
		case err == nil:
			last = ""
		case ctx.Err() == nil && err.Error() != last:
			last = err.Error()
			r.Log.Warn("the image store is not complete", "cause", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(period):
		}
	}
}

// Sync sets damaged blobs aside, fetches what the newest index among the peers reaches, and only then
// adopts that index. A store that is complete then deletes the blobs that have been unused for long enough.
func (r *Replica) Sync(ctx context.Context, now time.Time) error {
	return errors.Join(r.Scrubber.Round(ctx, now), r.catchUp(ctx, now))
}

func (r *Replica) catchUp(ctx context.Context, now time.Time) error {
	peers, indexes := r.askPeers(ctx)
	own, err := r.ownIndex()
	if err != nil {
		return err
	}
	newest := store.Newest(append([]store.Index{own}, indexes...)...)
	if newest.Generation == 0 {
		// Blobs without an index are an install under way.
		return nil
	}
	reached, failures := r.complete(ctx, newest, peers)
	var incomplete error
	if len(failures) > 0 {
		incomplete = fmt.Errorf("generation %d: %w", newest.Generation, errors.Join(failures...))
	}
	// Waiting does not bring a blob that every peer has lost, and would hold up all other images.
	if slices.ContainsFunc(failures, func(err error) bool { return !errors.Is(err, registry.ErrMissing) }) {
		return incomplete
	}
	// The installer may have written meanwhile. Then the next round starts from its index.
	if current, err := r.ownIndex(); err != nil || !reflect.DeepEqual(current, own) {
		return err
	}
	if !reflect.DeepEqual(newest, own) {
		if err := r.adopt(newest); err != nil {
			return err
		}
	}
	if incomplete != nil {
		return incomplete
	}
	return r.collect(reached, now)
}

// ownIndex counts a damaged index as none, so that a peer's replaces it. One that is merely in a
// newer format is an error.
func (r *Replica) ownIndex() (store.Index, error) {
	if data, err := os.ReadFile(store.IndexPath(r.Dir)); err == nil && store.IndexIsDamaged(data) {
		return store.Index{}, nil
	}
	return registry.Layout(r.Dir).Index()
}

func (r *Replica) remote(stores ...nodeconfig.Endpoint) *registry.Remote {
	return &registry.Remote{Stores: func() []nodeconfig.Endpoint { return stores }, Transport: r.Transport, Stall: patience, Patience: patience}
}

// askPeers returns the peers that answer and their indexes. A peer that is down is no fault here.
func (r *Replica) askPeers(ctx context.Context) (peers []nodeconfig.Endpoint, indexes []store.Index) {
	var mu sync.Mutex
	var all sync.WaitGroup
	for _, peer := range r.Peers() {
		all.Go(func() {
			if index, err := r.remote().Index(ctx, peer); err == nil {
				mu.Lock()
				defer mu.Unlock()
				peers, indexes = append(peers, peer), append(indexes, index)
			}
		})
	}
	all.Wait()
	return peers, indexes
}

// complete fetches the blobs that the index reaches and the folder lacks, and returns all it reaches.
// One image's failure does not stop the others.
func (r *Replica) complete(ctx context.Context, index store.Index, peers []nodeconfig.Endpoint) (reached []v1.Descriptor, failures []error) {
	seen := map[v1.Hash]bool{}
	for _, root := range index.Roots() {
		parts, err := image.Walk(ctx, image.Union{image.Dir(r.Dir), blobs{r.remote(peers...)}}, root)
		if err != nil {
			failures = append(failures, err)
		}
		for _, blob := range parts {
			if seen[blob.Digest] {
				continue
			}
			seen[blob.Digest], reached = true, append(reached, blob)
			if _, err := os.Stat(store.BlobPath(r.Dir, blob.Digest)); err == nil {
				continue
			}
			if err := r.fetch(ctx, blob, peers); err != nil {
				failures = append(failures, err)
			}
		}
	}
	return reached, failures
}

// fetch asks one peer at a time, since one's copy may be damaged. It returns registry.ErrMissing only
// if all of them lack the blob.
func (r *Replica) fetch(ctx context.Context, blob v1.Descriptor, peers []nodeconfig.Endpoint) error {
	if len(peers) == 0 {
		return fmt.Errorf("blob %s is missing, and no other control plane answers: see yurtadm status", blob.Digest)
	}
	file := durable.File{Path: store.BlobPath(r.Dir, blob.Digest), Mode: 0o600, Size: blob.Size, Digest: blob.Digest}
	var failure error
	for _, peer := range peers {
		_, err := file.Ensure(func() (io.ReadCloser, error) { return blobs{r.remote(peer)}.Open(ctx, blob.Digest) })
		if err == nil {
			r.Log.Info("fetched a blob from a peer", "digest", blob.Digest.String(), "peer", peer.String())
			return nil
		}
		if failure == nil || !errors.Is(err, registry.ErrMissing) {
			failure = err
		}
	}
	return failure
}

func (r *Replica) adopt(index store.Index) error {
	data, err := index.Marshal()
	if err != nil {
		return err
	}
	if _, err := durable.Write(store.MarkerPath(r.Dir), 0o644, []byte(store.Marker)); err != nil {
		return err
	}
	if _, err := durable.Write(store.IndexPath(r.Dir), 0o644, data); err != nil {
		return err
	}
	r.Log.Info("the image store caught up", "generation", index.Generation)
	return nil
}

// blobs is the image.Blobs in other stores.
type blobs struct{ remote *registry.Remote }

func (b blobs) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	content, err := b.remote.Open(ctx, registry.Ref{Kind: registry.Blob, Digest: digest}, true)
	return content.ReadSeekCloser, err
}
