// Package replica keeps a control plane's image store level with its peers' and free of unused blobs.
package replica

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"reflect"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	period = 10 * time.Second
	// patience is short, as the next round tries again.
	patience = 10 * time.Second
)

// Replica is one control plane's store.
type Replica struct {
	Dir string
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

// Sync fetches what the newest index among the peers reaches, and only then adopts that index.
// A store that is complete then deletes the blobs that have been unused for long enough.
func (r *Replica) Sync(ctx context.Context, now time.Time) error {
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
	reached, err := r.complete(ctx, newest, peers)
	if err != nil {
		return fmt.Errorf("generation %d: %w", newest.Generation, err)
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
	return r.collect(reached, now)
}

// ownIndex counts a garbled index as none, so that a peer's replaces it. One that is merely in a
// newer format is an error.
func (r *Replica) ownIndex() (store.Index, error) {
	if data, err := os.ReadFile(store.IndexPath(r.Dir)); err == nil && !json.Valid(data) {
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
func (r *Replica) complete(ctx context.Context, index store.Index, peers []nodeconfig.Endpoint) ([]v1.Descriptor, error) {
	reached, err := image.Walk(ctx, image.Union{image.Dir(r.Dir), blobs{r.remote(peers...)}}, index.Roots()...)
	if errors.Is(err, image.ErrDamaged) {
		reached, err = r.mendManifests(ctx, index, peers)
	}
	if err != nil {
		return nil, err
	}
	var failures []error
	for _, blob := range reached {
		if info, err := os.Stat(store.BlobPath(r.Dir, blob.Digest)); err != nil || info.Size() != blob.Size {
			failures = append(failures, r.fetch(ctx, blob, peers))
		}
	}
	return reached, errors.Join(failures...)
}

// mendManifests walks the peers' manifests, and replaces the local ones that differ.
func (r *Replica) mendManifests(ctx context.Context, index store.Index, peers []nodeconfig.Endpoint) ([]v1.Descriptor, error) {
	reached, err := image.Walk(ctx, blobs{r.remote(peers...)}, index.Roots()...)
	if err != nil {
		return nil, fmt.Errorf("a manifest is damaged, and no peer mends it: %w", err)
	}
	for _, blob := range reached {
		if blob.MediaType.IsIndex() || blob.MediaType.IsImage() {
			if err := r.fetch(ctx, blob, peers); err != nil {
				return nil, err
			}
		}
	}
	return reached, nil
}

// fetch asks one peer at a time, since one's copy may be damaged.
func (r *Replica) fetch(ctx context.Context, blob v1.Descriptor, peers []nodeconfig.Endpoint) error {
	file := durable.File{Path: store.BlobPath(r.Dir, blob.Digest), Mode: 0o600, Size: blob.Size, Digest: blob.Digest}
	err := fmt.Errorf("blob %s is missing, and no other control plane answers", blob.Digest)
	for _, peer := range peers {
		if _, err = file.Ensure(func() (io.ReadCloser, error) { return blobs{r.remote(peer)}.Open(ctx, blob.Digest) }); err == nil {
			break
		}
	}
	return err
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
