package pools

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/imagestore"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// UpgradeOptions selects the pools to upgrade, the target versions and the pace of the rollout.
type UpgradeOptions struct {
	// Selection has the pools, which are upgraded one after the other.
	Selection

	Image string
	// ImageKey is the path of a public key for the cluster to trust from now on. If the cluster already trusts
	// another key, ReplaceImageKey must be set.
	ImageKey        string
	ReplaceImageKey bool
	// Unpin makes the pools follow the daemons' base templates again.
	Unpin bool
	// AllowDowngrade allows nodes to downgrade to an older kubelet than they run.
	AllowDowngrade bool
	// Daemon limits the upgrade to one daemon. ContainerImages maps the names of its containers to images.
	Daemon          string
	ContainerImages map[string]string

	Pace           daemons.Pace
	DryRun, NoWait bool
}

// Upgrade updates the daemons of the selected pools. It stops at the first pool that fails.
func Upgrade(ctx context.Context, s *session.Session, opts UpgradeOptions) error {
	selected, err := opts.find(ctx, s)
	if err != nil {
		return err
	}
	pools := poolNames(selected)
	var (
		from *source.ClusterImage
		img  *image.Image
		key  []byte
	)
	if opts.Image != "" {
		if from, key, err = openPoolImage(ctx, s, opts); err != nil {
			return err
		}
		img = from.Image
	}
	snapshot, err := readPoolsAndDaemons(ctx, s)
	if err != nil {
		return err
	}

	// Every pool is planned, and so checked, before the first is changed.
	plans := make([][]*daemonUpdate, len(pools))
	for i, pool := range pools {
		if plans[i], err = snapshot.planPool(ctx, pool, opts, img); err != nil {
			return err
		}
	}
	if img != nil && opts.Daemon == "" {
		for _, warning := range render.HostSettingsWarnings(img, s.StoredRecord.Spec) {
			s.Out.Warn(warning)
		}
		if err := warnClusterWideChanges(ctx, s, img); err != nil {
			return err
		}
	}
	warnIfRecordForbidden(s)
	if opts.DryRun {
		s.Out.Print("Dry run: nothing was changed.")
		return nil
	}
	if from != nil {
		if ctx, err = uploadImage(ctx, s, from, key, opts.ReplaceImageKey); err != nil {
			return err
		}
	}
	for i, pool := range pools {
		if err := upgradePool(ctx, s, pool, opts, img, plans[i]); err != nil {
			if rest := pools[i+1:]; len(rest) > 0 {
				err = fmt.Errorf("%w\nnot started: %s", err, strings.Join(rest, ", "))
			}
			return err
		}
	}
	if img == nil {
		return nil // Such an upgrade needs no permissions for ConfigMaps and Secrets.
	}
	return pruneSettings(ctx, s)
}

// openPoolImage returns an upgrade's verified image, and the public key that the user gave for it.
func openPoolImage(ctx context.Context, s *session.Session, opts UpgradeOptions) (from *source.ClusterImage, key []byte, err error) {
	if err := s.RequireRecord(); err != nil {
		return nil, nil, fmt.Errorf("--image: %w\nwithout the cluster record, use --daemon with --set", err)
	}
	if opts.ImageKey == "" && s.LocalClusterfile != nil {
		opts.ImageKey = s.LocalClusterfile.ImageKey
	}
	if key, err = session.ReadImageKey(opts.ImageKey); err != nil {
		return nil, nil, err
	}
	withKey := s.StoredRecord.Clone()
	if err := withKey.TrustKeyAndVerify(key, opts.ReplaceImageKey); err != nil {
		return nil, nil, err
	}
	// An archive saved with --since omits the blobs that the image store already has.
	if from, err = s.OpenImage(ctx, opts.Image, source.Options{Key: withKey.TrustedKey(), BaseImageBlobs: session.LazyStoreBlobs{Session: s}}); err != nil {
		return nil, nil, err
	}
	if opts.Daemon == "" || slices.Contains([]string{"kube-proxy", nodeconfig.ProgramsDaemon}, path.Base(opts.Daemon)) {
		err = plan.CheckSkew(s.StoredRecord.Image.Kubernetes, from.Image)
	}
	return from, key, err
}

// planPool prints and returns the updates for a pool.
func (snapshot poolsAndDaemons) planPool(ctx context.Context, pool string, opts UpgradeOptions, img *image.Image) ([]*daemonUpdate, error) {
	s := snapshot.session
	updates, err := snapshot.planUpdates(ctx, pool, opts, img)
	if err != nil {
		return nil, err
	}
	if img != nil {
		updatesKubelet := slices.ContainsFunc(updates, func(u *daemonUpdate) bool { return u.replacesPods && u.daemonKey() == render.ProgramsDaemonKey })
		if err := CheckImage(ctx, s, pool, img, opts.AllowDowngrade || !updatesKubelet); err != nil {
			return nil, err
		}
	}
	nodes, err := s.PoolNodes(ctx, pool)
	if err != nil {
		return nil, err
	}
	for _, u := range updates {
		if !u.replacesPods {
			continue
		}
		s.Out.Print(fmt.Sprintf("Pool %s: update %s from %s to %s%s.", pool, u.daemon.Name, u.fromVersion, u.toVersion, formatChanges(u.settingsChanges)))
		for _, node := range nodes {
			subset, err := u.daemon.Spec.SubsetOf(&node, apps.PoolLabels{pool: u.pool.Labels})
			if err == nil && subset != u.daemon.Subset(u.pool).Name {
				s.Out.Warn(fmt.Sprintf("node %s is skipped: it belongs to the subset %s of %s", node.Name, subset, u.daemon.Name))
			}
		}
	}
	for _, line := range describeOverwrittenEdits(updates) {
		s.Out.Warn(line)
	}
	return updates, nil
}

// warnClusterWideChanges warns about the parts of an image that only an upgrade of the whole cluster installs.
func warnClusterWideChanges(ctx context.Context, s *session.Session, img *image.Image) error {
	if s.StoredRecord.Image.HasSameDigest(new(state.NewImageRef(img))) {
		return nil
	}
	cluster, err := loadClusterImage(ctx, s)
	if err != nil {
		return err
	}
	resources, err := render.DecodeDaemonResources(img, s.StoredRecord.Spec)
	if err != nil {
		return err
	}
	names, err := listClusterWideChanges(cluster, img, resources.ReferencedSettings())
	if len(names) > 0 {
		s.Out.Warn(fmt.Sprintf("upgrade --pool does not install these parts of %s, which differ from the cluster's image; upgrade --all does: %s", img.Name, strings.Join(names, ", ")))
	}
	return err
}

func loadClusterImage(ctx context.Context, s *session.Session) (*image.Image, error) {
	img, err := image.Load(ctx, session.LazyStoreBlobs{Session: s}, s.StoredRecord.Image.Root)
	if err != nil {
		return nil, fmt.Errorf("read the image %s from the cluster's image store: %w", s.StoredRecord.Image, err)
	}
	return img, nil
}

// warnIfRecordForbidden warns if this user is allowed to make a change, but not to save it in the cluster record.
func warnIfRecordForbidden(s *session.Session) {
	if s.RecordForbidden() {
		s.Out.Warn("you have no permission to read the Secret kube-system/" + nodeconfig.RecordSecret + ", so this change is not saved in the cluster's spec, and the next apply may revert it")
	}
}

// uploadImage uploads an image to the image store, and creates the missing objects that its daemons need. It
// leaves the cluster locked, so that no other run garbage-collects the image before a subset references it,
// and returns the lock's context.
func uploadImage(ctx context.Context, s *session.Session, from *source.ClusterImage, key []byte, replaceKey bool) (context.Context, error) {
	ctx, controlPlanes, err := s.LockCluster(ctx)
	if err != nil {
		return nil, err
	}
	withKey := s.StoredRecord.Clone()
	if err := withKey.TrustKeyAndVerify(key, replaceKey, from); err != nil {
		return nil, err
	}
	d, err := imagestore.PlanUpdate(ctx, controlPlanes, imagestore.AddClusterImages(from), imagestore.GarbageCollect(s, from.Image.Root.Digest))
	if err != nil {
		return nil, err
	}
	return ctx, steps.Do(ctx, s, steps.StoreRecord(s, withKey), d.Upload(controlPlanes), steps.CreateMissing(s, stepid.CreateNewObjects.Named("create new objects of the image"), steps.WholeCluster(), func() (kube.Objects, error) {
		return render.DecodeManifests(from.Image.Manifests)
	}))
}

func upgradePool(ctx context.Context, s *session.Session, pool string, opts UpgradeOptions, img *image.Image, updates []*daemonUpdate) error {
	if err := s.EditRecord(ctx, func(r *state.Record) { opts.recordUpgrade(r, pool, img, updates) }); err != nil {
		return err
	}
	rolling := lists.Filter(updates, func(u *daemonUpdate) bool { return u.replacesPods || u.hasOutdatedNodes(ctx, s) })
	if err := startUpdates(ctx, s, updates); err != nil {
		return err
	}
	s.Unlock() // A rollout can take days.
	if len(rolling) == 0 {
		s.Out.Print(fmt.Sprintf("Pool %s already runs these versions.", pool))
		return nil
	}
	return waitForRollout(ctx, s, rolling, opts.NoWait)
}

// recordUpgrade writes the upgrade of one pool to the cluster record.
func (opts UpgradeOptions) recordUpgrade(r *state.Record, pool string, img *image.Image, updates []*daemonUpdate) {
	// Unpinning a single daemon is a version override only if the pool is pinned to its own image.
	recordVersionOverrides(r, pool, updates, opts.Daemon != "" && (!opts.Unpin || r.PinnedVersions(pool).Image != nil))
	pins, listed := r.PinnedVersions(pool), r.EnsurePool(pool)
	switch {
	case opts.Daemon != "": // An upgrade of one daemon does not change the pool's image.
	case img != nil:
		pins.Image, listed.Image = new(state.NewImageRef(img)), opts.Image
	case opts.Unpin:
		pins.Image, listed.Image = nil, ""
	}
	r.SetPinnedVersions(pins)
}

// recordVersionOverrides records whether the updated daemons now have a different version than their pool's image.
func recordVersionOverrides(r *state.Record, pool string, updates []*daemonUpdate, overridden bool) {
	pins := r.PinnedVersions(pool)
	names := sets.New(pins.Daemons...)
	for _, u := range updates {
		if names.Delete(u.daemonKey()); overridden {
			names.Insert(u.daemonKey())
		}
	}
	pins.Daemons = sets.List(names)
	r.SetPinnedVersions(pins)
}
