// Package layerdelta unpacks the new layers of a container image from deltas, just before containerd pulls the image.
//
// A delta gives a layer's content, but not its compressed blob, which depends on the tool that built the image. So the
// image mirror cannot serve such a layer. But containerd downloads no layer whose snapshot exists, and it identifies a
// snapshot by the digests of the content. So the image's manifest and digest stay as they are.
package layerdelta

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"sync"

	"github.com/yurtadm/yurtadm/pkg/internal/node/containerd"
)

// Unpacker unpacks layers in one containerd.
type Unpacker struct {
	Containerd containerd.Client
	Mirror     Mirror
	// TempDir is for a delta and its decompressed base. It must not be in memory.
	TempDir string
	Log     *slog.Logger

	// applying is held while a delta is applied, which limits the memory for all pulls together.
	applying sync.Mutex
	mu       sync.Mutex
	// busy has a channel for each image name in progress, which is closed at the end.
	busy map[string]chan struct{}
}

// Prepare unpacks the layers of an image for which the node has an earlier version. It cannot fail, because the pull
// downloads whatever is still missing. Call release after the pull: until then, containerd keeps the layers.
func (u *Unpacker) Prepare(ctx context.Context, name string) (release func()) {
	release = func() {}
	unlock, locked := u.lockName(ctx, name)
	if !locked {
		return release
	}
	defer unlock()
	parsed := parseName(name)
	versions, snapshotter, err := otherVersions(ctx, u.Containerd, parsed.repository)
	if err != nil || len(versions) == 0 {
		return release // The runtime may not be containerd. If it is down, the pull reports that.
	}
	leased, endLease, err := u.Containerd.WithLease(ctx)
	if err == nil {
		release = endLease
		err = (&pull{Unpacker: u, leased: leased, name: name, versions: versions}).run(ctx, parsed, snapshotter)
	}
	// An image that is not in the image store comes from its own registry.
	if err != nil && ctx.Err() == nil && !errors.Is(err, errNotInStore) && !errors.Is(err, errUnsupported) {
		u.Log.Warn("cannot use deltas, so whole layers are downloaded", "image", name, "cause", err)
	}
	return release
}

// errNotInStore is the error for an image whose manifests the image store does not have.
var errNotInStore = errors.New("the image is not in the image store")

func mapNotExistToNotInStore(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return errNotInStore
	}
	return err
}

// lockName makes the second pod of an image wait for the first, so that each delta is downloaded once.
func (u *Unpacker) lockName(ctx context.Context, name string) (unlock func(), locked bool) {
	for {
		u.mu.Lock()
		done, isBusy := u.busy[name]
		if !isBusy {
			if done = make(chan struct{}); u.busy == nil {
				u.busy = map[string]chan struct{}{}
			}
			u.busy[name] = done
			u.mu.Unlock()
			return func() {
				u.mu.Lock()
				defer u.mu.Unlock()
				delete(u.busy, name)
				close(done)
			}, true
		}
		u.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
			return nil, false
		}
	}
}
