package imagestore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Health is what some control planes say of their image stores. As image.Blobs it reads only
// copies that are not known to be damaged.
type Health struct {
	planes []*session.Host
	// reports has nil for a control plane that cannot check its store.
	reports []*store.Report
}

// check returns no report for a host whose yurt-node does not run, as it may be about to get one.
func check(ctx context.Context, h *session.Host) (*store.Report, error) {
	report, err := h.CheckStore(ctx)
	if _, failed := errors.AsType[*host.ExitError](err); failed {
		return nil, nil
	}
	return report, err
}

// CheckHealth has control planes check their stores.
func CheckHealth(ctx context.Context, planes []*session.Host) (*Health, error) {
	health := &Health{planes: planes, reports: make([]*store.Report, len(planes))}
	var group errgroup.Group
	for i, h := range planes {
		group.Go(func() error {
			err := session.ReadWithTimeout(ctx, func(ctx context.Context) (err error) {
				health.reports[i], err = check(ctx, h)
				return err
			})
			if err != nil {
				return fmt.Errorf("%s: check the image store: %w", h.Address, err)
			}
			return nil
		})
	}
	return health, group.Wait()
}

// Damaged reports whether an image is incomplete somewhere, or the index is lost.
func (h *Health) Damaged() bool { return len(h.incomplete()) > 0 || h.IndexLost() }

// IndexLost reports whether no control plane has an index that the others could copy.
func (h *Health) IndexLost() bool {
	return len(h.reports) > 0 && !slices.ContainsFunc(h.reports, func(r *store.Report) bool { return r == nil || r.IndexFault == "" })
}

func (h *Health) incomplete() (all []store.IncompleteImage) {
	for _, report := range lists.Filter(h.reports, func(r *store.Report) bool { return r != nil }) {
		for _, img := range report.Incomplete {
			if !slices.ContainsFunc(all, func(known store.IncompleteImage) bool { return known.Root.Digest == img.Root.Digest }) {
				all = append(all, img)
			}
		}
	}
	return all
}

// holders returns the control planes that have a blob intact, or may have.
func (h *Health) holders(digest v1.Hash) (planes []*session.Host) {
	for i, report := range h.reports {
		if report == nil || report.Has(digest) {
			planes = append(planes, h.planes[i])
		}
	}
	return planes
}

// Open implements image.Blobs.
func (h *Health) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	holders := h.holders(digest)
	if len(holders) == 0 {
		return nil, fmt.Errorf("no control plane has the blob %s intact: %w", digest, fs.ErrNotExist)
	}
	return session.StoreBlobs(holders).Open(ctx, digest)
}

// Repair brings what the incomplete images lack, as far as from has it. It calls unrepaired for
// each image that stays incomplete.
func (h *Health) Repair(from image.Blobs, unrepaired func(store.IncompleteImage)) Edit {
	return func(ctx context.Context, d *Delivery) error {
		for _, img := range h.incomplete() {
			if !slices.ContainsFunc(d.index.Roots(), func(root v1.Descriptor) bool { return root.Digest == img.Root.Digest }) {
				continue // Only a control plane that is catching up still lists it.
			}
			blobs, err := image.Walk(ctx, from, img.Root)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("repair %s in the image store: %w", img.Name, err)
			}
			available := lists.Filter(blobs, func(blob v1.Descriptor) bool { return h.confirms(blob.Digest) || has(ctx, from, blob.Digest) })
			d.add(ctx, from, available)
			if err != nil || len(available) < len(blobs) {
				unrepaired(img)
			}
		}
		return nil
	}
}

func (h *Health) confirms(digest v1.Hash) bool {
	return slices.ContainsFunc(h.reports, func(r *store.Report) bool { return r != nil && r.Has(digest) })
}

func has(ctx context.Context, blobs image.Blobs, digest v1.Hash) bool {
	blob, err := blobs.Open(ctx, digest)
	if err == nil {
		blob.Close()
	}
	return err == nil
}

// Relist adds those of some cluster images that the index lacks, as after it was lost.
func Relist(images ...*source.Cluster) Edit {
	return func(ctx context.Context, d *Delivery) error {
		return ClusterImages(lists.Filter(images, func(img *source.Cluster) bool { return !d.lists(img.Image.Root.Digest) })...)(ctx, d)
	}
}

// refill puts back the blobs of a cluster image that the store lists. It reports false if ref is none.
func refill(ctx context.Context, s *session.Session, ref string, options source.Options) (listed bool, err error) {
	options.Base = session.LazyStore{Session: s}
	img, err := source.Peek(ctx, ref, options)
	if err != nil {
		return false, nil
	}
	defer img.Close()
	changed, err := editStore(ctx, s, func(ctx context.Context, d *Delivery) error {
		if listed = d.lists(img.Image.Root.Digest); !listed {
			return errors.New("the image store does not list it")
		}
		return ClusterImages(img)(ctx, d)
	})
	if err == nil {
		s.Out.Say(outcome(img.Image.Name, img.Image.Root.Digest, changed))
	}
	return listed, err
}
