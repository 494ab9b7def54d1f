package pools

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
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
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// UpgradeOptions selects the pools to upgrade, the target versions and the pace of the rollout.
type UpgradeOptions struct {
	// Selection has the pools. They are upgraded one after the other, unless there are waves of pools or NoWait is set.
	Selection
	// PoolWaves overrides the waves of pools in the cluster's spec.rollout.
	PoolWaves rolloutpolicy.PoolWaves

	Image string
	// OpenedImage, if set, is that image with verified blobs. Image is then only its name.
	OpenedImage *source.ClusterImage
	// ImageKey is the path of a public key for the cluster to trust from now on. If the cluster already trusts
	// another key, ReplaceImageKey must be set.
	ImageKey        string
	ReplaceImageKey bool
	// Unpin makes the pools follow the daemons' base templates again.
	Unpin bool
	// AllowDowngrade allows nodes to downgrade to an older kubelet than they run.
	AllowDowngrade bool
	// Scope limits the upgrade to one daemon or per-pool application, unless it is empty.
	Scope
	// ContainerImages maps the names of the containers of the scope's daemon to images.
	ContainerImages map[string]string

	Pace           daemons.Pace
	DryRun, NoWait bool
	// StageOnly makes the nodes download the daemons' new versions, and switch to none.
	StageOnly bool
	// ConfirmNetworkPolicies is called only if the upgrade begins to enforce NetworkPolicies.
	ConfirmNetworkPolicies ConfirmPoliciesFunc
}

// Upgrade updates the daemons and applications of the selected pools.
func Upgrade(ctx context.Context, s *session.Session, opts UpgradeOptions) error {
	snapshot, err := readPoolsAndDaemons(ctx, s, opts.Scope)
	if err != nil {
		return err
	}
	pools, err := opts.FindIn(snapshot.pools)
	if err != nil {
		return err
	}
	history.NotePools(ctx, poolNames(pools)...)
	supportsLists := slices.ContainsFunc(snapshot.clusterDaemons, daemons.Daemon.SupportsPoolLists)
	if len(pools) > 1 && snapshot.spec != nil { // A single pool has no others to protect.
		opts.PoolWaves = withSpecWaves(opts.PoolWaves, snapshot.spec.PoolWaves)
	}
	if opts.Pace, err = resolvePace(opts.Pace, opts.PoolWaves); err != nil {
		return err
	}
	if opts.PoolWaves.Waves != nil && !supportsLists {
		return errNoPoolRollouts
	}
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
		history.NoteImage(ctx, state.NewImageRef(img))
		if err := snapshot.addUpgradeImage(ctx, from, opts.Scope); err != nil {
			return err
		}
	}

	// Every pool is planned, and so checked, before the first is changed.
	plans, err := snapshot.planUpgrade(ctx, pools, opts, img)
	if err != nil {
		return err
	}
	if img != nil && opts.Scope.IsEmpty() {
		for _, warning := range slices.Concat(render.HostSettingsWarnings(img, s.StoredRecord.Spec), snapshot.describeNotInImage(pools, img)) {
			s.Out.Warn(warning)
		}
		if err := warnClusterWideChanges(ctx, s, img); err != nil {
			return err
		}
	}
	if opts.DryRun {
		printDownloads(ctx, s, from, plans)
	}
	if opts.StageOnly {
		return opts.stage(ctx, s, from, key, plans)
	}
	if opts.PoolWaves.Waves != nil && len(updatesToRollOut(plans)) > 0 {
		s.Out.Print("The pools are updated in waves: " + opts.PoolWaves.String() + ".")
	}
	warnIfRecordForbidden(s)
	if err := opts.confirmNetworkPolicies(ctx, s, updatesOf(plans)); err != nil {
		return err
	}
	if opts.DryRun {
		s.Out.Print("Dry run: nothing was changed.")
		return nil
	}
	if from != nil {
		if err := updateInventory(ctx, s, pools, img); err != nil {
			return err
		}
		if ctx, err = uploadImage(ctx, s, from, key, opts.ReplaceImageKey, createNewObjects(s, img)); err != nil {
			return err
		}
	}
	created := componentsCreatedBy(updatesOf(plans))
	run := poolUpdater{
		session: s, waves: opts.PoolWaves.Spec(), atOnce: opts.NoWait, noWait: opts.NoWait, supportsLists: supportsLists,
		recordVersions: func(r *state.Record, p poolPlan) { opts.recordUpgrade(r, p.pool.Name, img, p.updates) },
		afterStart:     s.Unlock, // A rollout can take days.
	}
	if err := run.run(ctx, plans); err != nil {
		return err
	}
	if err := restoreRolloutPolicy(ctx, s, opts, pools, created); err != nil {
		return err
	}
	if current := lists.Filter(plans, func(p poolPlan) bool { return len(p.updatesWithRollout) == 0 }); len(current) == 1 {
		s.Out.Print(fmt.Sprintf("Pool %s already runs these versions.", current[0].pool.Name))
	} else if len(current) > 1 {
		s.Out.Print(describePools(poolsOfPlans(current)) + " already run these versions.")
	}
	if img == nil {
		return nil // Such an upgrade needs no permissions for ConfigMaps and Secrets.
	}
	return cmp.Or(pruneSettings(ctx, s), poolapps.PruneRevisions(ctx, s.API))
}

// printDownloads prints how much each site will download. from is nil for an upgrade without an image.
func printDownloads(ctx context.Context, s *session.Session, from *source.ClusterImage, plans []poolPlan) {
	var blobs image.UnionBlobs
	if from != nil {
		blobs = append(blobs, from.Blobs)
	}
	if s.StoredRecord != nil {
		blobs = append(blobs, session.LazyStoreBlobs{Session: s})
	}
	lines := estimateDownloads(ctx, newContentReader(blobs), plans).describe()
	if hasApplicationUpdate(updatesOf(plans)) {
		lines = append(lines, "The downloads of per-pool applications are not counted.")
	}
	if len(lines) > 0 {
		s.Out.Print(lines...)
	}
}

// stage is the rest of an upgrade with StageOnly. It creates none of the image's objects, which could start pods.
func (opts UpgradeOptions) stage(ctx context.Context, s *session.Session, from *source.ClusterImage, key []byte, plans []poolPlan) (err error) {
	if opts.DryRun {
		s.Out.Print("Dry run: nothing was changed.")
		return nil
	}
	if from != nil && len(downloadingUpdates(updatesOf(plans))) > 0 {
		if ctx, err = uploadImage(ctx, s, from, key, opts.ReplaceImageKey); err != nil {
			return err
		}
	}
	return stage(ctx, s, updatesOf(plans), opts.NoWait)
}

// addUpgradeImage is addImage for a cluster whose controller may be too old for the image's applications.
func (snapshot *poolsAndDaemons) addUpgradeImage(ctx context.Context, from *source.ClusterImage, scope Scope) error {
	s := snapshot.session
	if scope.Daemon != "" {
		return nil
	}
	if err := snapshot.addImage(ctx, s.StoredRecord, from.Image, from.Blobs); err != nil || len(snapshot.revisionsByImage[from.Image]) == 0 {
		return err
	}
	if err := s.API.List(ctx, &apps.PoolApplicationList{}, client.Limit(1)); !kube.IsNotFoundOrNoMatch(err) {
		return err
	}
	return fmt.Errorf("the cluster's daemon controller is too old for the per-pool applications of %s. Nothing was changed.\n"+
		"first run yurtadm upgrade --all with an image from this yurtadm version", from.Image.Name)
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
	if from = opts.OpenedImage; from != nil {
		err = withKey.TrustKeyAndVerify(nil, false, from) // With no new key, this only verifies.
	} else {
		// An archive saved with --since omits the blobs that the image store already has.
		from, err = s.OpenImage(ctx, opts.Image, source.Options{Key: withKey.TrustedKey(), BaseImageBlobs: session.LazyStoreBlobs{Session: s}})
	}
	if err != nil {
		return nil, nil, err
	}
	if opts.Scope.IsEmpty() || slices.Contains([]string{"kube-proxy", nodeconfig.ProgramsDaemon}, path.Base(opts.Daemon)) {
		err = plan.CheckSkew(s.StoredRecord.Image.Kubernetes, from.Image)
	}
	return from, key, err
}

// planUpgrade prints and returns the updates of each pool.
func (snapshot poolsAndDaemons) planUpgrade(ctx context.Context, pools []daemons.Pool, opts UpgradeOptions, img *image.Image) ([]poolPlan, error) {
	s := snapshot.session
	nodesIn, err := s.NodesByPool(ctx, poolNames(pools)...)
	if err != nil {
		return nil, err
	}
	var all []*poolUpdate
	for _, pool := range pools {
		updates, err := snapshot.planUpdates(ctx, pool, opts, img)
		if err == nil && img != nil {
			updatesKubelet := slices.ContainsFunc(updates, func(u *poolUpdate) bool { return u.replacesPods && u.key() == render.ProgramsDaemonKey })
			err = CheckImage(pool.Name, nodesIn[pool.Name], img, opts.AllowDowngrade || !updatesKubelet)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, updates...)
	}
	policyOf(snapshot.spec).addTo(all, opts.Pace)
	if lines := describeReplacements("update", all); len(lines) > 0 {
		s.Out.Print(lines...)
	}
	for _, line := range slices.Concat(describeSkippedNodes(all, nodesIn), describeOverwrittenEdits(all)) {
		s.Out.Warn(line)
	}
	return newPoolPlans(pools, all, selectRolling(ctx, s, all), nodesIn), nil
}

// describeSkippedNodes returns a line for each subset that keeps some of the pools' nodes out of the upgrade.
func describeSkippedNodes(updates []*poolUpdate, nodesIn map[string][]corev1.Node) []string {
	type skippedNode struct{ name, subset string }
	var skipped []skippedNode
	for _, u := range lists.Filter(updates, func(u *poolUpdate) bool { return u.replacesPods && u.isDaemon() }) {
		for _, node := range nodesIn[u.pool.Name] {
			if subset, err := u.daemon.Spec.SubsetOf(&node, apps.PoolLabels{u.pool.Name: u.pool.Labels}); err == nil && subset != u.daemon.SubsetName(u.pool) {
				skipped = append(skipped, skippedNode{node.Name, subset + " of " + u.daemon.Name})
			}
		}
	}
	return lists.Map(lists.Partition(skipped, func(n skippedNode) string { return n.subset }), func(nodes []skippedNode) string {
		if len(nodes) == 1 {
			return fmt.Sprintf("node %s is skipped: it belongs to the subset %s", nodes[0].name, nodes[0].subset)
		}
		return fmt.Sprintf("the nodes %s are skipped: they belong to the subset %s", ui.JoinTruncated(lists.Map(nodes, func(n skippedNode) string { return n.name })), nodes[0].subset)
	})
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
	if s.IsRecordReadForbidden() {
		s.Out.Warn("you have no permission to read the Secret kube-system/" + nodeconfig.RecordSecret + ", so this change is not saved in the cluster's spec, and the next apply may revert it")
	}
}

// uploadImage uploads an image to the image store, and then runs the given steps. It
// leaves the cluster locked, so that no other run garbage-collects the image before a subset references it,
// and returns the lock's context.
func uploadImage(ctx context.Context, s *session.Session, from *source.ClusterImage, key []byte, replaceKey bool, then ...*steps.Step) (context.Context, error) {
	ctx, store, err := imagestore.Lock(ctx, s)
	if err != nil {
		return nil, err
	}
	withKey := s.StoredRecord.Clone()
	if err := withKey.TrustKeyAndVerify(key, replaceKey, from); err != nil {
		return nil, err
	}
	storeUpdate, err := imagestore.PlanUpdate(ctx, store, imagestore.AddClusterImages(from), imagestore.GarbageCollect(s, from.Image.Root.Digest))
	if err != nil {
		return nil, err
	}
	return ctx, steps.Do(ctx, s, append([]*steps.Step{steps.StoreRecord(s, withKey), storeUpdate.Upload()}, then...)...)
}

// createNewObjects creates the missing objects that an image's daemons need.
func createNewObjects(s *session.Session, img *image.Image) *steps.Step {
	return steps.CreateMissing(s, stepid.CreateNewObjects.Named("create new objects of the image"), steps.WholeCluster(), func() (kube.Objects, error) {
		return render.DecodeManifests(img.Manifests)
	})
}

// recordUpgrade writes the upgrade of one pool to the cluster record.
func (opts UpgradeOptions) recordUpgrade(r *state.Record, pool string, img *image.Image, updates []*poolUpdate) {
	// Unpinning a single daemon is a version override only if the pool is pinned to its own image.
	recordVersionOverrides(r, pool, updates, !opts.Scope.IsEmpty() && (!opts.Unpin || r.PinnedVersions(pool).Image != nil))
	pins, specPool := r.PinnedVersions(pool), r.EnsurePool(pool)
	switch {
	case !opts.Scope.IsEmpty(): // An upgrade of one daemon or application does not change the pool's image.
	case img != nil:
		pins.Image, specPool.Image = new(state.NewImageRef(img)), opts.Image
	case opts.Unpin:
		pins.Image, specPool.Image = nil, ""
	}
	r.SetPinnedVersions(pins)
}

// recordVersionOverrides records whether the updated daemons and applications now have a different version than their pool's image.
func recordVersionOverrides(r *state.Record, pool string, updates []*poolUpdate, overridden bool) {
	pins := r.PinnedVersions(pool)
	names := sets.New(pins.Daemons...)
	for _, u := range updates {
		if names.Delete(u.key()); overridden {
			names.Insert(u.key())
		}
	}
	pins.Daemons = sets.List(names)
	r.SetPinnedVersions(pins)
}
