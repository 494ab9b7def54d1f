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

// UpgradeOptions says which pools move to what, and how fast.
type UpgradeOptions struct {
	// Pools move one after the other. PoolSelector picks them by label instead.
	Pools        []string
	PoolSelector string

	Image string
	// ImageKey is the path of a public key for the cluster to trust from now on. Unless ReplaceKey is
	// set, it must be the one that the cluster already trusts, if any.
	ImageKey   string
	ReplaceKey bool
	// Unpin returns to the daemons' own templates.
	Unpin bool
	// AllowDowngrade lets nodes move to an older kubelet than they run.
	AllowDowngrade bool
	// Daemon limits the upgrade to one daemon. Set gives images to its containers, by name.
	Daemon string
	Set    map[string]string

	Pace           daemons.Pace
	DryRun, NoWait bool
}

// Upgrade moves pools to other versions of their daemons. It stops at the first pool that fails.
func Upgrade(ctx context.Context, s *session.Session, u UpgradeOptions) error {
	pools, err := selectPools(ctx, s, u.Pools, u.PoolSelector)
	if err != nil {
		return err
	}
	var (
		from *source.Cluster
		img  *image.Image
		key  []byte
	)
	if u.Image != "" {
		if from, key, err = openPoolImage(ctx, s, u); err != nil {
			return err
		}
		img = from.Image
	}
	inv, err := readInventory(ctx, s)
	if err != nil {
		return err
	}

	// Every pool is planned, and so checked, before the first is changed.
	plans := make([][]*move, len(pools))
	for i, pool := range pools {
		if plans[i], err = inv.planPool(ctx, pool, u, img); err != nil {
			return err
		}
	}
	if img != nil && u.Daemon == "" {
		if err := warnUnmoved(ctx, s, img); err != nil {
			return err
		}
	}
	warnUnrecorded(s)
	if u.DryRun {
		s.Out.Say("Dry run: nothing was changed.")
		return nil
	}
	if from != nil {
		if ctx, err = deliver(ctx, s, from, key, u.ReplaceKey); err != nil {
			return err
		}
	}
	for i, pool := range pools {
		if err := upgradePool(ctx, s, pool, u, img, plans[i]); err != nil {
			if rest := pools[i+1:]; len(rest) > 0 {
				err = fmt.Errorf("%w\nnot started: %s", err, strings.Join(rest, ", "))
			}
			return err
		}
	}
	if img == nil {
		return nil // Such an upgrade needs no rights to ConfigMaps and Secrets.
	}
	return collectSettings(ctx, s)
}

// openPoolImage returns an upgrade's image, checked, and the key that the user named for it.
func openPoolImage(ctx context.Context, s *session.Session, u UpgradeOptions) (from *source.Cluster, key []byte, err error) {
	if err := s.NeedRecord(); err != nil {
		return nil, nil, fmt.Errorf("--image: %w\nelsewhere, use --daemon with --set", err)
	}
	if u.ImageKey == "" && s.Local != nil {
		u.ImageKey = s.Local.ImageKey
	}
	if key, err = session.ReadImageKey(u.ImageKey); err != nil {
		return nil, nil, err
	}
	trusting := s.Stored.Clone()
	if err := trusting.Trust(key, u.ReplaceKey); err != nil {
		return nil, nil, err
	}
	// An archive made with --since leaves out what the store has.
	if from, err = s.OpenImage(ctx, u.Image, source.Options{Key: trusting.TrustedKey(), Base: session.LazyStore{Session: s}}); err != nil {
		return nil, nil, err
	}
	if u.Daemon == "" || slices.Contains([]string{"kube-proxy", nodeconfig.ProgramsDaemon}, path.Base(u.Daemon)) {
		err = plan.CheckSkew(s.Stored.Image.Kubernetes, from.Image)
	}
	return from, key, err
}

// planPool prints what will move in a pool, and returns that.
func (inv inventory) planPool(ctx context.Context, pool string, u UpgradeOptions, img *image.Image) ([]*move, error) {
	s := inv.session
	moves, err := inv.planMoves(ctx, pool, u, img)
	if err != nil {
		return nil, err
	}
	if img != nil {
		movesKubelet := slices.ContainsFunc(moves, func(m *move) bool { return m.differs && m.name() == render.ProgramsKey })
		if err := CheckImage(ctx, s, pool, img, u.AllowDowngrade || !movesKubelet); err != nil {
			return nil, err
		}
	}
	nodes, err := s.PoolNodes(ctx, pool)
	if err != nil {
		return nil, err
	}
	for _, m := range moves {
		if !m.differs {
			continue
		}
		s.Out.Say(fmt.Sprintf("Pool %s: %s moves from %s to %s%s.", pool, m.daemon.Name, m.from, m.to, withChanges(m.changes)))
		for _, node := range nodes {
			subset, err := m.daemon.Spec.SubsetOf(&node, apps.PoolLabels{pool: m.pool.Labels})
			if err == nil && subset != m.daemon.Subset(m.pool).Name {
				s.Out.Warn(fmt.Sprintf("node %s stays as it is: it belongs to the subset %s of %s", node.Name, subset, m.daemon.Name))
			}
		}
	}
	for _, line := range losses(moves) {
		s.Out.Warn(line)
	}
	return moves, nil
}

// warnUnmoved names what an image holds that only an upgrade of the whole cluster would install.
func warnUnmoved(ctx context.Context, s *session.Session, img *image.Image) error {
	if s.Stored.Image.Same(new(state.RefOf(img))) {
		return nil
	}
	cluster, err := clusterImage(ctx, s)
	if err != nil {
		return err
	}
	shipment, err := render.ShipmentOf(img, s.Stored.Spec)
	if err != nil {
		return err
	}
	names, err := unmoved(cluster, img, shipment.Versioned())
	if len(names) > 0 {
		s.Out.Warn(fmt.Sprintf("upgrade --pool does not move these parts of %s, which differ from the cluster's image; upgrade --all does: %s", img.Name, strings.Join(names, ", ")))
	}
	return err
}

func clusterImage(ctx context.Context, s *session.Session) (*image.Image, error) {
	img, err := image.Load(ctx, session.LazyStore{Session: s}, s.Stored.Image.Root)
	if err != nil {
		return nil, fmt.Errorf("read the image %s from the cluster's store: %w", s.Stored.Image, err)
	}
	return img, nil
}

// warnUnrecorded is for a change that this user may make, but not note in the record.
func warnUnrecorded(s *session.Session) {
	if s.RecordForbidden() {
		s.Out.Warn("you may not read the Secret kube-system/" + nodeconfig.RecordSecret + ", so the cluster's spec does not get this change, and the next apply may undo it")
	}
}

// deliver puts an image in the store, and creates what its daemons need and the cluster lacks. It
// leaves the cluster locked, so that no other run collects the image before a subset names it, and
// returns the lock's context.
func deliver(ctx context.Context, s *session.Session, from *source.Cluster, key []byte, replaceKey bool) (context.Context, error) {
	ctx, planes, err := s.LockCluster(ctx)
	if err != nil {
		return nil, err
	}
	trusting := s.Stored.Clone()
	if err := trusting.Trust(key, replaceKey, from); err != nil {
		return nil, err
	}
	d, err := imagestore.PlanDelivery(ctx, planes, imagestore.ClusterImages(from), imagestore.Collect(s, from.Image.Root.Digest))
	if err != nil {
		return nil, err
	}
	return ctx, steps.Do(ctx, s, steps.StoreRecord(s, trusting), d.FillStore(planes), steps.CreateMissing(s, stepid.CreateNewObjects.Named("create new objects of the image"), steps.WholeCluster(), func() (kube.Objects, error) {
		return render.DecodeManifests(from.Image.Manifests)
	}))
}

func upgradePool(ctx context.Context, s *session.Session, pool string, u UpgradeOptions, img *image.Image, moves []*move) error {
	if err := s.EditRecord(ctx, func(r *state.Record) { u.note(r, pool, img, moves) }); err != nil {
		return err
	}
	rolling := lists.Filter(moves, func(m *move) bool { return m.differs || m.unfinished(ctx, s) })
	if err := startMoves(ctx, s, moves); err != nil {
		return err
	}
	s.Unlock() // A rollout can take days.
	if len(rolling) == 0 {
		s.Out.Say(fmt.Sprintf("Pool %s already runs these versions.", pool))
		return nil
	}
	return waitForRollout(ctx, s, rolling, u.NoWait)
}

// note writes an upgrade of one pool in the record.
func (u UpgradeOptions) note(r *state.Record, pool string, img *image.Image, moves []*move) {
	// One daemon that is unpinned departs from its pool only if the pool has an image of its own.
	noteDaemons(r, pool, moves, u.Daemon != "" && (!u.Unpin || r.Pins(pool).Image != nil))
	pins, listed := r.Pins(pool), r.EnsurePool(pool)
	switch {
	case u.Daemon != "":
	case img != nil:
		pins.Image, listed.Image = new(state.RefOf(img)), u.Image
	case u.Unpin:
		pins.Image, listed.Image = nil, ""
	}
	r.SetPins(pins)
}

// noteDaemons records whether the daemons of some moves now depart from their pool's image.
func noteDaemons(r *state.Record, pool string, moves []*move, depart bool) {
	pins := r.Pins(pool)
	names := sets.New(pins.Daemons...)
	for _, m := range moves {
		if names.Delete(m.name()); depart {
			names.Insert(m.name())
		}
	}
	pins.Daemons = sets.List(names)
	r.SetPins(pins)
}
