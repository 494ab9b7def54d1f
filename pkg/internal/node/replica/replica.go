// Package replica syncs a control plane's image store with those of its peers, repairs it from them,
// and deletes unused blobs.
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
	syncInterval = 10 * time.Second
	// downloadTimeout is short, because the next sync retries.
	downloadTimeout = 10 * time.Second
)

// Replica is one control plane's image store.
type Replica struct {
	Dir      string
	Scrubber *scrub.Scrubber
	// Peers returns the other control planes' image stores.
	Peers     func() []nodeconfig.Endpoint
	Transport http.RoundTripper
	Log       *slog.Logger

	// unusedSince maps a blob's file name to the time since which the index has not referenced it.
	unusedSince map[string]time.Time
}

// Run calls Sync every few seconds until ctx is done.
func (r *Replica) Run(ctx context.Context) {
	var lastLogged string
	for {
		switch err := r.Sync(ctx, time.Now()); {
		case err == nil:
			lastLogged = ""
		case ctx.Err() == nil && err.Error() != lastLogged:
			lastLogged = err.Error()
			r.Log.Warn("the image store is incomplete", "cause", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(syncInterval):
		}
	}
}

// Sync quarantines corrupt blobs, fetches the blobs that the newest index among the peers references,
// and only then writes that index. If the store is complete, it then deletes the blobs that have been
// unused for the grace period.
func (r *Replica) Sync(ctx context.Context, now time.Time) error {
	return errors.Join(r.Scrubber.RunOnce(ctx, now), r.replicate(ctx, now))
}

func (r *Replica) replicate(ctx context.Context, now time.Time) error {
	peers, indexes := r.newRemote(r.Peers()...).Indexes(ctx)
	local, err := ReadIndex(r.Dir)
	if err != nil {
		return err
	}
	newest := store.Newest(append([]store.Index{local}, indexes...)...)
	if newest.Generation == 0 { // Generation counts the writes of an index.
		// Blobs without an index mean that an installation is in progress.
		return nil
	}
	referenced, errs := r.fetchMissingBlobs(ctx, newest, peers)
	var incomplete error
	if len(errs) > 0 {
		incomplete = fmt.Errorf("generation %d: %w", newest.Generation, errors.Join(errs...))
	}
	// Waiting does not bring back a blob that every peer has lost, and would block all other images. So only other
	// errors delay the new index.
	if slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, registry.ErrNotFound) }) {
		return incomplete
	}
	// yurtadm may have written an index meanwhile. Then the next sync starts from that one.
	if current, err := ReadIndex(r.Dir); err != nil || !reflect.DeepEqual(current, local) {
		return err
	}
	if !reflect.DeepEqual(newest, local) {
		if err := WriteIndex(r.Dir, newest); err != nil {
			return err
		}
		r.Log.Info("synced the image store", "generation", newest.Generation)
	}
	if incomplete != nil {
		return incomplete
	}
	return r.collectGarbage(referenced, now)
}

// ReadIndex returns the index of the store in dir. It treats a corrupt index as empty, so that a peer's index replaces
// it. An index in a newer format is an error.
func ReadIndex(dir string) (store.Index, error) {
	if data, err := os.ReadFile(store.IndexPath(dir)); err == nil && store.IsIndexCorrupt(data) {
		return store.Index{}, nil
	}
	return registry.OCILayout(dir).Index()
}

func (r *Replica) newRemote(stores ...nodeconfig.Endpoint) *registry.Remote {
	return &registry.Remote{Stores: func() []nodeconfig.Endpoint { return stores }, Transport: r.Transport, StallTimeout: downloadTimeout, RetryTimeout: downloadTimeout}
}

// fetchMissingBlobs fetches the blobs that the index references and the directory does not have, and
// returns all referenced blobs. If one image fails, the others continue.
func (r *Replica) fetchMissingBlobs(ctx context.Context, index store.Index, peers []nodeconfig.Endpoint) (referenced []v1.Descriptor, errs []error) {
	seen := map[v1.Hash]bool{}
	for _, root := range index.Roots() {
		parts, err := image.Walk(ctx, image.UnionBlobs{image.DirBlobs(r.Dir), remoteBlobs{r.newRemote(peers...)}}, root)
		if err != nil {
			errs = append(errs, err)
		}
		for _, blob := range parts {
			if seen[blob.Digest] {
				continue
			}
			seen[blob.Digest], referenced = true, append(referenced, blob)
			if _, err := os.Stat(store.BlobPath(r.Dir, blob.Digest)); err == nil {
				continue
			}
			if err := r.fetch(ctx, blob, peers); err != nil {
				errs = append(errs, err)
			}
		}
	}
	return referenced, errs
}

// fetch tries one peer at a time, since a peer's copy may be corrupt. It returns registry.ErrNotFound
// only if no peer has the blob.
func (r *Replica) fetch(ctx context.Context, blob v1.Descriptor, peers []nodeconfig.Endpoint) error {
	if len(peers) == 0 {
		return fmt.Errorf("blob %s is missing, and no other control plane is reachable: see yurtadm status", blob.Digest)
	}
	file := durable.File{Path: store.BlobPath(r.Dir, blob.Digest), Mode: 0o600, Size: blob.Size, Digest: blob.Digest}
	var lastErr error
	for _, peer := range peers {
		_, err := file.Ensure(func() (io.ReadCloser, error) { return remoteBlobs{r.newRemote(peer)}.Open(ctx, blob.Digest) })
		if err == nil {
			r.Log.Info("fetched a blob from a peer", "digest", blob.Digest.String(), "peer", peer.String())
			return nil
		}
		if lastErr == nil || !errors.Is(err, registry.ErrNotFound) {
			lastErr = err
		}
	}
	return lastErr
}

// WriteIndex replaces the index of the store in dir.
func WriteIndex(dir string, index store.Index) error {
	data, err := index.Marshal()
	if err != nil {
		return err
	}
	if _, err := durable.Write(store.OCILayoutFilePath(dir), 0o644, []byte(store.OCILayoutFileContent)); err != nil {
		return err
	}
	_, err = durable.Write(store.IndexPath(dir), 0o644, data)
	return err
}

// remoteBlobs implements image.Blobs with the image stores of other control planes.
type remoteBlobs struct{ remote *registry.Remote }

func (b remoteBlobs) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	const readsFromStart = true
	content, err := b.remote.Open(ctx, registry.Ref{Kind: registry.Blob, Digest: digest}, readsFromStart)
	return content.ReadSeekCloser, err
}
