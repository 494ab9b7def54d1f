package cluster

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Upgrade says which pools move to what, and how fast.
type Upgrade struct {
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
func (c *Cluster) Upgrade(ctx context.Context, u Upgrade) error {
	pools, err := c.selectPools(ctx, u.Pools, u.PoolSelector)
	if err != nil {
		return err
	}
	var (
		from *source.Cluster
		img  *image.Image
		key  []byte
	)
	if u.Image != "" {
		if from, key, err = c.openPoolImage(ctx, u); err != nil {
			return err
		}
		img = from.Image
	}

	// Every pool is planned, and so checked, before the first is changed.
	plans := make([][]*move, len(pools))
	for i, pool := range pools {
		if plans[i], err = c.planPool(ctx, pool, u, img); err != nil {
			return err
		}
	}
	if u.DryRun {
		c.out.Say("Dry run: nothing was changed.")
		return nil
	}
	if from != nil {
		if err := c.deliver(ctx, from, key, u.ReplaceKey); err != nil {
			return err
		}
	}
	for i, pool := range pools {
		if err := c.upgradePool(ctx, pool, u, img, plans[i]); err != nil {
			if rest := pools[i+1:]; len(rest) > 0 {
				err = fmt.Errorf("%w\nnot started: %s", err, strings.Join(rest, ", "))
			}
			return err
		}
	}
	return nil
}

// openPoolImage returns an upgrade's image, checked, and the key that the user named for it.
func (c *Cluster) openPoolImage(ctx context.Context, u Upgrade) (from *source.Cluster, key []byte, err error) {
	if err := c.needRecord(); err != nil {
		return nil, nil, fmt.Errorf("--image: %w\nelsewhere, use --daemon with --set", err)
	}
	if u.ImageKey == "" && c.local != nil {
		u.ImageKey = c.local.ImageKey
	}
	if key, err = readImageKey(u.ImageKey); err != nil {
		return nil, nil, err
	}
	if err := c.record.trust(key, u.ReplaceKey); err != nil {
		return nil, nil, err
	}
	// An archive made with --since leaves out what the store has.
	if from, err = c.openImage(ctx, u.Image, source.Options{Key: c.record.imageKey(), Base: lazyStore{c}}); err != nil {
		return nil, nil, err
	}
	if u.Daemon == "" || slices.Contains([]string{"kube-proxy", nodeconfig.ProgramsDaemon}, path.Base(u.Daemon)) {
		err = checkSkew(c.record.Image.Kubernetes, from.Image)
	}
	return from, key, err
}

// planPool prints what will move in a pool, and returns that.
func (c *Cluster) planPool(ctx context.Context, pool string, u Upgrade, img *image.Image) ([]*move, error) {
	moves, err := c.planMoves(ctx, pool, u, img)
	if err != nil {
		return nil, err
	}
	if img != nil {
		movesKubelet := slices.ContainsFunc(moves, func(m *move) bool { return m.differs && m.name() == programsKey })
		if err := c.checkPool(ctx, pool, img, u.AllowDowngrade || !movesKubelet); err != nil {
			return nil, err
		}
	}
	nodes, err := c.poolNodes(ctx, pool)
	if err != nil {
		return nil, err
	}
	for _, m := range moves {
		if !m.differs {
			continue
		}
		c.out.Say(fmt.Sprintf("Pool %s: %s moves from %s to %s.", pool, m.daemon.Name, m.from, m.to))
		for _, node := range nodes {
			subset, err := m.daemon.Spec.SubsetOf(&node, apps.PoolLabels{pool: m.pool.Labels})
			if err == nil && subset != m.daemon.Subset(m.pool).Name {
				c.out.Warn(fmt.Sprintf("node %s stays as it is: it belongs to the subset %s of %s", node.Name, subset, m.daemon.Name))
			}
		}
	}
	return moves, nil
}

// deliver puts an image in the store, and creates what its daemons need and the cluster lacks.
// It leaves the cluster locked, so that no other run collects the image before a subset names it.
func (c *Cluster) deliver(ctx context.Context, from *source.Cluster, key []byte, replaceKey bool) error {
	planes, err := c.takeControl(ctx)
	if err != nil {
		return err
	}
	if err := c.record.trust(key, replaceKey, from); err != nil {
		return err
	}
	d, err := planDelivery(ctx, planes, clusterImages(from), c.collect(from.Image.Root.Digest))
	if err != nil {
		return err
	}
	_, err = c.take(ctx, c.storeRecord(), d.fillStore(planes), c.createMissing("create the image's new objects", wholeCluster(), func() (kube.Objects, error) {
		return decodeManifests(from.Image.Manifests)
	}))
	return err
}

func (c *Cluster) upgradePool(ctx context.Context, pool string, u Upgrade, img *image.Image, moves []*move) error {
	if err := c.editRecord(ctx, func(r *record) { u.note(r, pool, img, moves) }); err != nil {
		return err
	}
	rolling := filter(moves, func(m *move) bool { return m.differs || m.unfinished() })
	if err := c.startMoves(ctx, moves); err != nil {
		return err
	}
	c.unlock() // A rollout can take days.
	if len(rolling) == 0 {
		c.out.Say(fmt.Sprintf("Pool %s already runs these versions.", pool))
		return nil
	}
	return c.seeThrough(ctx, rolling, u.NoWait)
}

// note writes an upgrade of one pool in the record.
func (u Upgrade) note(r *record, pool string, img *image.Image, moves []*move) {
	// One daemon that is unpinned departs from its pool only if the pool has an image of its own.
	r.noteDaemons(pool, moves, u.Daemon != "" && (!u.Unpin || r.pins(pool).Image != nil))
	pins, listed := r.pins(pool), r.ensurePool(pool)
	switch {
	case u.Daemon != "":
	case img != nil:
		pins.Image, listed.Image = new(refOf(img)), u.Image
	case u.Unpin:
		pins.Image, listed.Image = nil, ""
	}
	r.setPins(pins)
}

// noteDaemons records whether the daemons of some moves now depart from their pool's image.
func (r *record) noteDaemons(pool string, moves []*move, depart bool) {
	pins := r.pins(pool)
	names := sets.New(pins.Daemons...)
	for _, m := range moves {
		if names.Delete(m.name()); depart {
			names.Insert(m.name())
		}
	}
	pins.Daemons = sets.List(names)
	r.setPins(pins)
}

// seeThrough follows the rollouts of one pool. Asking for a version that failed before tries it again.
func (c *Cluster) seeThrough(ctx context.Context, moves []*move, noWait bool) error {
	pool := moves[0].pool
	var rolling []daemons.Daemon
	for _, m := range moves {
		if _, err := m.daemon.RetryIfFailed(ctx, c.api, pool); err != nil {
			return err
		}
		rolling = append(rolling, m.daemon)
	}
	if noWait {
		c.out.Say(fmt.Sprintf("Pool %s is on its way. Follow it: yurtadm rollout status --pool %[1]s --wait", pool.Name))
		return nil
	}
	return c.follow(ctx, pool, rolling)
}

func (c *Cluster) follow(ctx context.Context, pool daemons.Pool, rolling []daemons.Daemon) error {
	ended, err := daemons.Follow(ctx, c.api, pool, rolling, c.out)
	if err != nil {
		return err
	}
	behind := filter(ended, func(status apps.SubsetStatus) bool { return status.OfflineBehind > 0 })
	if len(behind) == 0 {
		c.out.Say(fmt.Sprintf("Pool %s is up to date.", pool.Name))
		return nil
	}
	var names []string
	most := 0
	for _, status := range behind {
		names, most = append(names, status.OfflineNodes...), max(most, int(status.OfflineBehind))
	}
	slices.Sort(names)
	names = slices.Compact(names)
	list := strings.Join(names, ", ")
	if most > len(names) {
		list += fmt.Sprintf(" and %d more", most-len(names))
	}
	c.out.Say(fmt.Sprintf("Pool %s is up to date, except for %s that will move on return: %s.", pool.Name, ui.Count(max(most, len(names)), "offline node"), list))
	return nil
}
