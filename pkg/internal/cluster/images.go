package cluster

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/imagestore"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// clusterfileImages are the images that the Clusterfile refers to, opened and verified.
type clusterfileImages struct {
	imageKey     []byte
	clusterImage *source.ClusterImage
	pools        map[string]*source.ClusterImage
}

// openImages opens every image of the Clusterfile. The command init needs them all.
func openImages(ctx context.Context, s *session.Session) (images *clusterfileImages, err error) {
	images = &clusterfileImages{pools: map[string]*source.ClusterImage{}}
	if images.imageKey, err = session.ReadImageKey(s.LocalClusterfile.ImageKey); err != nil {
		return nil, err
	}
	if images.clusterImage, err = s.OpenImage(ctx, s.LocalClusterfile.Image, source.Options{Key: images.imageKey}); err != nil {
		return nil, err
	}
	if err := render.CheckInstallable(images.clusterImage.Image); err != nil {
		return nil, err
	}
	pinned := lists.Filter(s.LocalClusterfile.Pools, func(pool clusterfile.Pool) bool { return pool.Image != "" })
	for _, pools := range lists.Partition(pinned, func(pool clusterfile.Pool) string { return pool.Image }) {
		img, err := s.OpenImage(ctx, pools[0].Image, source.Options{Key: images.imageKey})
		if err == nil {
			err = plan.CheckSkew(images.clusterImage.Image.Kubernetes, img.Image)
		}
		if err != nil {
			return nil, fmt.Errorf("pool %s: %w", pools[0].Name, err)
		}
		for _, pool := range pools {
			images.pools[pool.Name] = img
		}
	}
	return images, nil
}

// imageLoader loads images for apply. Images that the cluster already has are read from its image store.
type imageLoader struct {
	session *session.Session
	// controlPlanes hold the image store.
	controlPlanes []*session.Host
	// api replaces controlPlanes in a run without SSH, which does not check the store's health.
	api *management.Client
	// keepsPinnedPoolImages is set if the spec comes from the record. A pool's image name is then what another user has typed, and
	// may mean something else on this machine.
	keepsPinnedPoolImages bool
	// external are the images that were read from other sources, and may be missing from the store.
	external []*source.ClusterImage

	health *imagestore.Health
	// blobs are the store's intact blobs. If the store is corrupt, they include the blobs of the Clusterfile's images.
	blobs image.Blobs
	// stored are the images that were read from blobs.
	stored []*source.ClusterImage
	// resolved caches readRef by name, because thousands of pools share a few images.
	resolved map[string]resolvedImage
}

type resolvedImage struct {
	ref state.ImageRef
	err error
}

// checkStore checks the store for missing or corrupt blobs, and finds other sources for them.
func (l *imageLoader) checkStore(ctx context.Context) (err error) {
	if l.health, err = imagestore.CheckHealth(ctx, l.controlPlanes); err != nil {
		return err
	}
	if l.api != nil {
		l.blobs = l.api
		return nil
	}
	if l.blobs = l.health; !l.health.IsCorrupt() {
		return nil
	}
	spec := l.session.LocalClusterfile
	names := sets.New(lists.Map(spec.Pools, func(pool clusterfile.Pool) string { return pool.Image })...).Insert(spec.Image).Delete("")
	sources := image.UnionBlobs{l.health}
	for _, name := range sets.List(names) {
		// No signature check is needed, because blobs are requested by the digests in the store's index.
		if img, err := l.session.OpenImage(ctx, name, source.Options{BaseImageBlobs: l.health}); err == nil {
			sources = append(sources, img.Blobs)
		} else {
			l.session.Out.StartDebugLog(ui.ClusterTarget, "open "+name+" to repair the image store")(err)
		}
	}
	l.blobs = sources
	return nil
}

// resolveClusterfile returns the Clusterfile with its image names resolved to digests.
func (l *imageLoader) resolveClusterfile(ctx context.Context, replaceKey bool) (*state.Record, error) {
	stored, spec := l.session.StoredRecord, l.session.LocalClusterfile
	record := &state.Record{Spec: spec, Image: stored.Image, ImageKey: stored.ImageKey}
	l.resolved = map[string]resolvedImage{}
	if err := l.checkStore(ctx); err != nil {
		return nil, err
	}
	key, err := session.ReadImageKey(spec.ImageKey)
	if err == nil {
		err = record.TrustKeyAndVerify(key, replaceKey)
	}
	if err == nil && spec.Image != "" {
		record.Image, err = l.resolve(ctx, spec.Image, stored.Spec.Image, &stored.Image)
	}
	if err != nil {
		return nil, err
	}
	for _, pool := range spec.Pools {
		pins := stored.PinnedVersions(pool.Name)
		var ref *state.ImageRef
		if l.keepsPinnedPoolImages && pins.Image != nil {
			ref = pins.Image
		} else if pool.Image != "" {
			resolved, err := l.resolve(ctx, pool.Image, cmp.Or(stored.Pool(pool.Name), &clusterfile.Pool{}).Image, pins.Image)
			if err != nil {
				return nil, fmt.Errorf("pool %s: %w", pool.Name, err)
			}
			ref = &resolved
		}
		if !ref.HasSameDigest(pins.Image) {
			pins = state.PinnedVersions{Name: pool.Name, Image: ref}
		}
		record.SetPinnedVersions(pins)
	}
	return record, nil
}

// resolve resolves an image name. If the image cannot be read, it uses the recorded image of the same name:
// another operator may have the Clusterfile but not the image archive.
func (l *imageLoader) resolve(ctx context.Context, name, recordedName string, recorded *state.ImageRef) (state.ImageRef, error) {
	ref, err := l.readRef(ctx, name)
	if err != nil {
		if recorded != nil && filepath.Base(name) == filepath.Base(recordedName) && (name == recordedName || source.LooksLikePath(name)) && !session.IsFile(name) {
			return *recorded, nil
		}
		return state.ImageRef{}, err
	}
	if !ref.HasSameDigest(recorded) {
		return ref, nil
	}
	return *recorded, nil
}

func (l *imageLoader) readRef(ctx context.Context, name string) (state.ImageRef, error) {
	result, known := l.resolved[name]
	if !known {
		var found *source.ClusterImage
		if found, result.err = session.OpenImageMetadata(ctx, name, source.Options{BaseImageBlobs: l.blobs}); result.err == nil {
			defer found.Close()
			result.ref = state.NewImageRef(found.Image)
		}
		l.resolved[name] = result
	}
	return result.ref, result.err
}

// load returns both records with their images. New images are verified completely.
func (l *imageLoader) load(ctx context.Context, from, to *state.Record) (current, desired *state.Desired, err error) {
	if target := from.UpgradeTarget; target != nil && !target.HasSameDigest(&to.Image) {
		return nil, nil, failure.Refuse("the upgrade to image "+target.String()+" has not finished",
			"finish the upgrade with that image, or roll back with yurtadm restore and the pre-upgrade backup")
	}
	clusterImg, err := l.fromStore(ctx, from.Image)
	if err != nil {
		return nil, nil, err
	}
	current = &state.Desired{Record: from, Image: clusterImg.Image, Blobs: clusterImg.Blobs}
	if !to.Image.HasSameDigest(&from.Image) {
		if clusterImg, err = l.open(ctx, to.Spec.Image, to); err != nil {
			return nil, nil, err
		}
	}
	desired = &state.Desired{Record: to, Image: clusterImg.Image, Blobs: session.BlobsWithFallback(clusterImg.Blobs, current.Blobs), PinnedImages: map[string]*source.ClusterImage{}}
	type origin struct {
		digest   v1.Hash
		isStored bool
	}
	originOf := func(pins state.PinnedVersions) origin {
		return origin{pins.Image.Root.Digest, pins.Image.HasSameDigest(from.PinnedVersions(pins.Name).Image)}
	}
	for _, pools := range lists.Partition(lists.Filter(to.PinnedPools, func(pins state.PinnedVersions) bool { return pins.Image != nil }), originOf) {
		var img *source.ClusterImage
		if first := pools[0]; originOf(first).isStored {
			img, err = l.fromStore(ctx, *first.Image)
		} else {
			img, err = l.open(ctx, to.Pool(first.Name).Image, to)
		}
		if err == nil {
			err = plan.CheckSkew(clusterImg.Image.Kubernetes, img.Image)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("pool %s: %w", pools[0].Name, err)
		}
		for _, pins := range pools {
			desired.PinnedImages[pins.Name] = img
		}
	}
	return current, desired, render.CheckInstallable(clusterImg.Image)
}

func (l *imageLoader) open(ctx context.Context, name string, record *state.Record) (*source.ClusterImage, error) {
	img, err := l.session.OpenImage(ctx, name, source.Options{Key: record.TrustedKey(), BaseImageBlobs: l.blobs})
	if err == nil {
		l.external = append(l.external, img)
	}
	return img, err
}

func (l *imageLoader) fromStore(ctx context.Context, ref state.ImageRef) (*source.ClusterImage, error) {
	img, err := image.Load(ctx, l.blobs, ref.Root)
	if err != nil {
		return nil, fmt.Errorf("read image %s from the image store: %w\nif the store is corrupt, run yurtadm image add with that image", ref, err)
	}
	l.stored = append(l.stored, &source.ClusterImage{Image: img, Blobs: l.blobs})
	return l.stored[len(l.stored)-1], nil
}

// planStore uploads new images to the control planes, and repairs missing or corrupt blobs.
func (l *imageLoader) planStore(ctx context.Context, p *steps.Plan, controlPlanes []*session.Host) error {
	if len(l.external) == 0 && !l.health.IsCorrupt() {
		return nil
	}
	if l.api != nil {
		update, err := imagestore.PlanUpdate(ctx, imagestore.OverAPI(l.session, l.api), imagestore.AddClusterImages(l.external...))
		if err == nil {
			p.AddSteps(ctx, l.session, update.Upload())
		}
		return err
	}
	if l.health.IsIndexLost() {
		p.Summary.Notes = append(p.Summary.Notes, "The image store's index is missing or corrupt, and the new one lists only the images of the spec. Add the others again with yurtadm image add.")
	}
	repair := l.health.Repair(l.blobs, func(img store.IncompleteImage) {
		p.Summary.Changes = append(p.Summary.Changes, plan.Change{ID: stepid.RepairImage, Action: "repair " + img.Name + " in the image store", Needs: "yurtadm image add"})
	})
	update, err := imagestore.PlanUpdate(ctx, imagestore.OverSSH(controlPlanes), repair, imagestore.AddMissingClusterImages(l.stored...), imagestore.AddClusterImages(l.external...))
	if err != nil {
		return err
	}
	upload := update.Upload()
	pending := steps.FindPending(ctx, []*steps.Step{upload})
	for _, h := range controlPlanes {
		p.Summary.Add(h.Address, pending[h]...)
	}
	p.AddStage(upload.Name, func(ctx context.Context) error { return steps.Do(ctx, l.session, upload) })
	return nil
}
