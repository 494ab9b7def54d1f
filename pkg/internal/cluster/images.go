package cluster

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// fileImages are the images that the operator's file names, opened and checked.
type fileImages struct {
	key   []byte
	base  *source.Cluster
	pools map[string]*source.Cluster
}

// openImages is for init, which needs every image at hand.
func openImages(ctx context.Context, s *session.Session) (images *fileImages, err error) {
	images = &fileImages{pools: map[string]*source.Cluster{}}
	if images.key, err = session.ReadImageKey(s.Local.ImageKey); err != nil {
		return nil, err
	}
	if images.base, err = s.OpenImage(ctx, s.Local.Image, source.Options{Key: images.key}); err != nil {
		return nil, err
	}
	if err := render.CheckInstallable(images.base.Image); err != nil {
		return nil, err
	}
	for _, pool := range lists.Filter(s.Local.Pools, func(pool clusterfile.Pool) bool { return pool.Image != "" }) {
		if images.pools[pool.Name], err = s.OpenImage(ctx, pool.Image, source.Options{Key: images.key}); err == nil {
			err = plan.CheckSkew(images.base.Image.Kubernetes, images.pools[pool.Name].Image)
		}
		if err != nil {
			return nil, fmt.Errorf("pool %s: %w", pool.Name, err)
		}
	}
	return images, nil
}

// imageLoader is for apply, which reads the images that the cluster has from its store.
type imageLoader struct {
	session *session.Session
	// planes have the store.
	planes []*session.Host
	// fresh are the images that were read from elsewhere, and that the store may lack.
	fresh []*source.Cluster
}

// resolveFile returns the operator's file with the digests that its image names stand for.
func (l *imageLoader) resolveFile(ctx context.Context, replaceKey bool) (*state.Record, error) {
	stored, spec := l.session.Stored, l.session.Local
	file := &state.Record{Spec: spec, Image: stored.Image, ImageKey: stored.ImageKey}
	key, err := session.ReadImageKey(spec.ImageKey)
	if err == nil {
		err = file.Trust(key, replaceKey)
	}
	if err == nil && spec.Image != "" {
		file.Image, err = l.resolve(ctx, spec.Image, stored.Spec.Image, &stored.Image)
	}
	if err != nil {
		return nil, err
	}
	for _, pool := range spec.Pools {
		pins := stored.Pins(pool.Name)
		var ref *state.ImageRef
		if pool.Image != "" {
			resolved, err := l.resolve(ctx, pool.Image, cmp.Or(stored.Pool(pool.Name), &clusterfile.Pool{}).Image, pins.Image)
			if err != nil {
				return nil, fmt.Errorf("pool %s: %w", pool.Name, err)
			}
			ref = &resolved
		}
		if !ref.Same(pins.Image) {
			pins = state.Pins{Name: pool.Name, Image: ref}
		}
		file.SetPins(pins)
	}
	return file, nil
}

// resolve takes an image that cannot be read to be the recorded one of that name: a second operator
// has the Clusterfile, but need not have the archive.
func (l *imageLoader) resolve(ctx context.Context, name, recordedName string, recorded *state.ImageRef) (state.ImageRef, error) {
	found, err := session.PeekImage(ctx, name, source.Options{Base: session.StoreBlobs(l.planes)})
	if err != nil {
		if recorded != nil && filepath.Base(name) == filepath.Base(recordedName) && (name == recordedName || source.LooksLikePath(name)) && !session.IsFile(name) {
			return *recorded, nil
		}
		return state.ImageRef{}, err
	}
	defer found.Close()
	if ref := state.RefOf(found.Image); !ref.Same(recorded) {
		return ref, nil
	}
	return *recorded, nil
}

// load returns two records with their images. New images are checked whole.
func (l *imageLoader) load(ctx context.Context, from, to *state.Record) (current, desired *state.Desired, err error) {
	if under := from.Upgrading; under != nil && !under.Same(&to.Image) {
		return nil, nil, failure.Refuse("the cluster is half-way to the image "+under.String(),
			"finish that with this image, or go back with yurtadm restore and the backup that the upgrade took")
	}
	base, err := session.LoadImage(ctx, l.planes, from.Image)
	if err != nil {
		return nil, nil, err
	}
	current = &state.Desired{Record: from, Image: base.Image, Blobs: base.Blobs}
	if !to.Image.Same(&from.Image) {
		if base, err = l.open(ctx, to.Spec.Image, to); err != nil {
			return nil, nil, err
		}
	}
	desired = &state.Desired{Record: to, Image: base.Image, Blobs: session.FirstOf(base.Blobs, current.Blobs), Pinned: map[string]*source.Cluster{}}
	for _, pins := range lists.Filter(to.Pools, func(pins state.Pins) bool { return pins.Image != nil }) {
		var img *source.Cluster
		if pins.Image.Same(from.Pins(pins.Name).Image) {
			img, err = session.LoadImage(ctx, l.planes, *pins.Image)
		} else {
			img, err = l.open(ctx, to.Pool(pins.Name).Image, to)
		}
		if err == nil {
			err = plan.CheckSkew(base.Image.Kubernetes, img.Image)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("pool %s: %w", pins.Name, err)
		}
		desired.Pinned[pins.Name] = img
	}
	return current, desired, render.CheckInstallable(base.Image)
}

func (l *imageLoader) open(ctx context.Context, name string, trusting *state.Record) (*source.Cluster, error) {
	img, err := l.session.OpenImage(ctx, name, source.Options{Key: trusting.TrustedKey(), Base: session.StoreBlobs(l.planes)})
	if err == nil {
		l.fresh = append(l.fresh, img)
	}
	return img, err
}
