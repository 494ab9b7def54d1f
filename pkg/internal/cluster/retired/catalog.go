package retired

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

// Sources are the images to compare.
type Sources struct {
	// Desired has the images in use.
	Desired *state.Desired
	// Current, if set, is the state that an apply starts from.
	Current *state.Desired
	// Stored are the OCI descriptors of the cluster images in the image store, if they are known.
	Stored []v1.Descriptor
}

// Catalog is what the images in use have, and what earlier images had.
type Catalog struct {
	record    *state.Record
	inventory inventory
	// inUse and inStore have digests.
	inUse, inStore sets.Set[string]
	objectsInUse   idSet
	// daemonsAndPoolAppsInUse has the keys of the daemons and per-pool applications in use.
	daemonsAndPoolAppsInUse sets.Set[string]
	// launched names the cluster-wide applications in use. appsWithUnknownObjects names those that are scripts, that only a
	// pool's image has, or that an unfinished upgrade may have changed.
	launched, appsWithUnknownObjects sets.Set[string]
}

// Load reads the inventory, the cluster's list of what each image has installed, and renders the images.
func Load(ctx context.Context, api client.Reader, from Sources) (*Catalog, error) {
	desired := from.Desired
	c := newCatalog(desired.Record)
	var err error
	if c.inventory, _, err = readInventory(ctx, api); err != nil {
		return nil, err
	}
	if err := c.addEarlierImages(ctx, from); err != nil {
		return nil, err
	}
	steps, err := render.LaunchSteps(ctx, desired.Record, desired.Image, desired.Blobs)
	if err != nil {
		return nil, err
	}
	if err := c.use(desired.Image, steps); err != nil {
		return nil, err
	}
	for _, pinned := range desired.DistinctPinnedImages() {
		if err := c.use(pinned.Image, nil); err != nil {
			return nil, err
		}
	}
	if target := desired.Record.UpgradeTarget; target != nil && target.Root.Digest != desired.Image.Root.Digest {
		img, err := image.Load(ctx, desired.Blobs, target.Root)
		if err != nil {
			return nil, fmt.Errorf("read image %s: %w", target, err)
		}
		// The upgrade may have added objects to an application that both images have.
		c.appsWithUnknownObjects.Insert(render.ClusterApplicationNames(desired.Record, img)...)
		return c, c.use(img, nil)
	}
	return c, nil
}

func newCatalog(record *state.Record) *Catalog {
	return &Catalog{
		record: record, objectsInUse: newIDSet(), inUse: sets.New[string](), inStore: sets.New[string](),
		daemonsAndPoolAppsInUse: sets.New[string](), launched: sets.New[string](), appsWithUnknownObjects: sets.New[string](),
	}
}

// use adds an image in use. The cluster's image must be first, and only that has steps.
func (c *Catalog) use(img *image.Image, steps []launch.Step) error {
	contents, err := describe(c.record, img, steps)
	if err != nil {
		return err
	}
	c.inventory.add(contents)
	c.inUse.Insert(contents.Digest)
	c.objectsInUse.add(lists.Map(contents.Objects, func(e entry) ID { return e.ID })...)
	c.daemonsAndPoolAppsInUse.Insert(lists.Map(contents.Components, func(shipped component) string { return shipped.Key })...)
	for _, step := range steps {
		if c.launched.Insert(step.Name); step.Script != "" {
			c.appsWithUnknownObjects.Insert(step.Name)
		}
	}
	for _, name := range render.ClusterApplicationNames(c.record, img) {
		if !c.launched.Has(name) {
			c.launched.Insert(name)
			c.appsWithUnknownObjects.Insert(name)
		}
	}
	return nil
}

// addEarlierImages adds what the inventory may lack, because init and earlier yurtadm versions do not write it. An image
// that cannot be read or rendered is left out, and so nothing of it is removed: it must not block its own replacement.
func (c *Catalog) addEarlierImages(ctx context.Context, from Sources) error {
	current := cmp.Or(from.Current, from.Desired)
	roots, unpinned := slices.Clone(from.Stored), sets.New[v1.Hash]()
	for _, pins := range current.Record.PinnedPools {
		if pins.Image != nil && !pins.Image.HasSameDigest(from.Desired.Record.PinnedVersions(pins.Name).Image) {
			roots = append(roots, pins.Image.Root)
			unpinned.Insert(pins.Image.Root.Digest)
		}
	}
	seen := sets.New(current.Image.Root.Digest, from.Desired.Image.Root.Digest)
	seen.Insert(lists.Map(from.Desired.DistinctPinnedImages(), func(img *source.ClusterImage) v1.Hash { return img.Image.Root.Digest })...)
	for _, root := range roots {
		if c.inStore.Insert(root.Digest.String()); seen.Has(root.Digest) || c.inventory.find(root.Digest.String()) != nil && !unpinned.Has(root.Digest) {
			continue
		}
		seen.Insert(root.Digest)
		if img, err := image.Load(ctx, current.Blobs, root); err == nil {
			c.addEarlierImage(ctx, current, img, !unpinned.Has(root.Digest))
		}
	}
	launched := render.ClusterApplicationNames(from.Desired.Record, from.Desired.Image)
	isDropped := func(app image.Application) bool {
		return current.Record.FindLaunched(app.Name) != nil && !slices.Contains(launched, app.Name)
	}
	// Otherwise it has the same objects as the desired image.
	if current.Image != from.Desired.Image || !reflect.DeepEqual(current.Record.Spec, from.Desired.Record.Spec) || slices.ContainsFunc(current.Image.Applications, isDropped) {
		c.addEarlierImage(ctx, current, current.Image, false)
	}
	return ctx.Err()
}

func (c *Catalog) addEarlierImage(ctx context.Context, current *state.Desired, img *image.Image, maybeNeverInstalled bool) {
	steps, _ := render.LaunchedSteps(ctx, current.Record, img, current.Blobs)
	if contents, err := describe(current.Record, img, steps); err == nil {
		for i := range contents.Objects {
			contents.Objects[i].MaybeNeverInstalled = maybeNeverInstalled
		}
		c.inventory.add(contents)
	}
}

// describe lists an image's objects in the order of their creation.
func describe(record *state.Record, img *image.Image, steps []launch.Step) (imageContents, error) {
	contents := imageContents{Digest: img.Root.Digest.String()}
	manifests, err := render.DecodeManifests(img.Manifests)
	if err != nil {
		return contents, err
	}
	contents.Objects = entriesOf(manifests, entry{})
	shipped, err := render.ImageDaemons(img, record.Spec)
	if err != nil {
		return contents, err
	}
	for _, d := range shipped {
		contents.Components = append(contents.Components, component{d.Key(), apps.Version(d.BaseTemplate)})
		contents.Objects = append(contents.Objects, entry{ID: newID(daemonKind, d.Namespace, d.Name)})
	}
	for _, name := range render.PoolApplicationNames(record, img) {
		contents.Components = append(contents.Components, component{Key: poolapps.New(name).Key()})
	}
	for _, step := range steps {
		common, text := entry{Application: step.Name, PodNetwork: step.IsPodNetwork}, step.Manifest
		if step.Chart != nil {
			common.ReleaseNamespace, text = step.Chart.Namespace, step.Chart.CRDs+"\n---\n"+text
			namespace := common
			namespace.ID = newID(namespaceKind, common.ReleaseNamespace, common.ReleaseNamespace)
			contents.Objects = append(contents.Objects, namespace)
		}
		objects, err := kube.Decode(text)
		if err != nil {
			return contents, fmt.Errorf("%s: %w", step, err)
		}
		contents.Objects = append(contents.Objects, entriesOf(objects, common)...)
	}
	return contents, nil
}

// entriesOf returns a copy of common for each named object, with that object's ID.
func entriesOf(objects kube.Objects, common entry) (entries []entry) {
	for _, object := range objects {
		if common.ID = idOf(object); common.Name != "" {
			common.Namespace = cmp.Or(common.Namespace, common.ReleaseNamespace, metav1.NamespaceDefault)
			entries = append(entries, common)
		}
	}
	return entries
}

// HasComponent reports whether an image in use has the daemon or per-pool application with that key.
func (c *Catalog) HasComponent(key string) bool { return c.daemonsAndPoolAppsInUse.Has(key) }

func (c *Catalog) mayBeInImageInUse(e entry) bool {
	return c.objectsInUse.has(e.ID) || c.appsWithUnknownObjects.Has(e.Application)
}

// Save adds the images to the inventory. It must come before their objects are created, and before the cluster record
// forgets an image.
func (c *Catalog) Save(ctx context.Context, api client.Client) error {
	return editInventory(ctx, api, func(stored *inventory) { stored.add(c.inventory.Images...) })
}

// Compact removes from the inventory the objects that the search for retired objects has found to be gone, or to
// belong to no image any more.
func (c *Catalog) Compact(ctx context.Context, api client.Client, found *Result) error {
	inUse := c.inUse.Union(found.versionOverrideImages)
	return editInventory(ctx, api, func(stored *inventory) {
		for _, img := range stored.Images {
			if c.inventory.find(img.Digest) == nil { // Another command has added it since.
				inUse.Insert(img.Digest)
			}
		}
		stored.compact(inUse, c.inStore, found.staleEntries.Has, func(e entry) bool { return c.objectsInUse.has(e.ID) })
	})
}

// AddPoolImages adds to the inventory the images whose manifests and daemons an upgrade of pools installs or replaces.
func AddPoolImages(ctx context.Context, api client.Client, record *state.Record, images ...*image.Image) error {
	var all []imageContents
	for _, img := range images {
		contents, err := describe(record, img, nil)
		if err != nil {
			return err
		}
		all = append(all, contents)
	}
	return editInventory(ctx, api, func(stored *inventory) { stored.add(all...) })
}
