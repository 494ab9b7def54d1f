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

// Health is the state of the control planes' image stores. As image.Blobs it reads only copies that are not
// known to be corrupt.
type Health struct {
	controlPlanes []*session.Host
	// reports has nil for a control plane that cannot check its store.
	reports []*store.Report
}

// checkStore returns no report for a host where yurt-node fails to run, because a later step may install it.
func checkStore(ctx context.Context, h *session.Host) (*store.Report, error) {
	report, err := h.CheckImageStore(ctx)
	if _, failed := errors.AsType[*host.ExitError](err); failed {
		return nil, nil
	}
	return report, err
}

// CheckHealth verifies the image store on each control plane.
func CheckHealth(ctx context.Context, controlPlanes []*session.Host) (*Health, error) {
	health := &Health{controlPlanes: controlPlanes, reports: make([]*store.Report, len(controlPlanes))}
	var group errgroup.Group
	for i, h := range controlPlanes {
		group.Go(func() error {
			err := session.ReadWithTimeout(ctx, func(ctx context.Context) (err error) {
				health.reports[i], err = checkStore(ctx, h)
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

// IsCorrupt reports whether an image is incomplete on any control plane, or the index is lost.
func (h *Health) IsCorrupt() bool { return len(h.incompleteImages()) > 0 || h.IsIndexLost() }

// IsIndexLost reports whether no control plane has an index that the others could copy.
func (h *Health) IsIndexLost() bool {
	return len(h.reports) > 0 && !slices.ContainsFunc(h.reports, func(r *store.Report) bool { return r == nil || r.IndexFault == "" })
}

func (h *Health) incompleteImages() (all []store.IncompleteImage) {
	for _, report := range lists.Filter(h.reports, func(r *store.Report) bool { return r != nil }) {
		for _, img := range report.Incomplete {
			if !slices.ContainsFunc(all, func(known store.IncompleteImage) bool { return known.Root.Digest == img.Root.Digest }) {
				all = append(all, img)
			}
		}
	}
	return all
}

// hostsWithBlob returns the control planes that have, or may have, an intact copy of a blob.
func (h *Health) hostsWithBlob(digest v1.Hash) (controlPlanes []*session.Host) {
	for i, report := range h.reports {
		if report == nil || report.Has(digest) {
			controlPlanes = append(controlPlanes, h.controlPlanes[i])
		}
	}
	return controlPlanes
}

// Open implements image.Blobs.
func (h *Health) Open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	hostsWithBlob := h.hostsWithBlob(digest)
	if len(hostsWithBlob) == 0 {
		return nil, fmt.Errorf("no control plane has an intact copy of blob %s: %w", digest, fs.ErrNotExist)
	}
	return session.StoreBlobs(hostsWithBlob).Open(ctx, digest)
}

// Repair adds the missing blobs of incomplete images, if they are available in from. It calls onUnrepaired for
// each image that stays incomplete.
func (h *Health) Repair(from image.Blobs, onUnrepaired func(store.IncompleteImage)) IndexEdit {
	return func(ctx context.Context, u *Update) error {
		for _, img := range h.incompleteImages() {
			if !slices.ContainsFunc(u.index.Roots(), func(root v1.Descriptor) bool { return root.Digest == img.Root.Digest }) {
				continue // The image was removed. Only a control plane with an outdated index still lists it.
			}
			blobs, err := image.Walk(ctx, from, img.Root)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("repair %s in the image store: %w", img.Name, err)
			}
			available := lists.Filter(blobs, func(blob v1.Descriptor) bool { return h.isVerified(blob.Digest) || canOpen(ctx, from, blob.Digest) })
			u.addBlobs(ctx, from, available)
			if err != nil || len(available) < len(blobs) {
				onUnrepaired(img)
			}
		}
		return nil
	}
}

func (h *Health) isVerified(digest v1.Hash) bool {
	return slices.ContainsFunc(h.reports, func(r *store.Report) bool { return r != nil && r.Has(digest) })
}

func canOpen(ctx context.Context, blobs image.Blobs, digest v1.Hash) bool {
	blob, err := blobs.Open(ctx, digest)
	if err == nil {
		blob.Close()
	}
	return err == nil
}

// AddMissingClusterImages adds the cluster images that are missing from the index, for example after the index was lost.
func AddMissingClusterImages(images ...*source.ClusterImage) IndexEdit {
	return func(ctx context.Context, u *Update) error {
		return AddClusterImages(lists.Filter(images, func(img *source.ClusterImage) bool { return !u.index.HasClusterImage(img.Image.Root.Digest) })...)(ctx, u)
	}
}

// reuploadClusterImage restores the blobs of a cluster image that the store lists. It reports false if ref is not such an image.
func reuploadClusterImage(ctx context.Context, s *session.Session, ref string, options source.Options) (listed bool, err error) {
	options.BaseImageBlobs = session.LazyStoreBlobs{Session: s}
	img, err := source.OpenMetadata(ctx, ref, options)
	if err != nil {
		return false, nil
	}
	defer img.Close()
	changed, err := editStore(ctx, s, func(ctx context.Context, u *Update) error {
		if listed = u.index.HasClusterImage(img.Image.Root.Digest); !listed {
			return errors.New("the image store does not list it")
		}
		return AddClusterImages(img)(ctx, u)
	})
	if err == nil {
		s.Out.Print(addedMessage(img.Image.Name, img.Image.Root.Digest, changed))
	}
	return listed, err
}
