package pools

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// move is what an upgrade does to one daemon in one pool.
type move struct {
	pool   daemons.Pool
	daemon daemons.Daemon
	isNew  bool
	// edit returns what it drops of the user's own edits.
	edit func(daemons.Daemon) (dropped []string, err error)

	from, to string
	// differs says that the pool's pods will be replaced.
	differs bool
	isUndo  bool
	dropped []string

	// after is the pool's template once it is edited.
	after *corev1.PodTemplateSpec
	// shipped has the content of the copies that come with the move, and changes says what is new in them.
	shipped settings.Set
	changes []string
}

func (m *move) name() string { return m.daemon.Key() }

func (m *move) position() int32 {
	if sequence := m.daemon.Spec.Sequence; sequence != nil {
		return sequence.Position
	}
	return 0
}

// inventory is the cluster's pools and daemons, read once for planning any number of pools.
type inventory struct {
	session *session.Session
	pools   []daemons.Pool
	running []daemons.Daemon
	// spec has the settings that go with an image's daemons. It is nil without a record.
	spec *clusterfile.Cluster
	// applied returns the settings of the cluster's image.
	applied func() (settings.Set, error)
	// These save decoding and reading the same for each pool.
	shipments map[*image.Image]render.Shipment
	contents  map[settings.Ref]*settings.Content
}

func newInventory(s *session.Session) inventory {
	return inventory{session: s, shipments: map[*image.Image]render.Shipment{}, contents: map[settings.Ref]*settings.Content{}}
}

func readInventory(ctx context.Context, s *session.Session) (inv inventory, err error) {
	inv = newInventory(s)
	if stored := s.Stored; stored != nil {
		inv.spec = stored.Spec
		inv.applied = sync.OnceValues(func() (settings.Set, error) {
			img, err := clusterImage(ctx, s)
			if err != nil {
				return nil, err
			}
			return render.ImageSettings(img, stored.Spec)
		})
	}
	if inv.pools, err = s.ListPools(ctx); err == nil {
		inv.running, err = daemons.List(ctx, s.API)
	}
	return inv, err
}

// planMoves returns a move for each daemon that an upgrade is about. It changes nothing.
func (inv inventory) planMoves(ctx context.Context, poolName string, u UpgradeOptions, img *image.Image) ([]*move, error) {
	pool, err := session.PoolNamed(inv.pools, poolName)
	if err != nil {
		return nil, err
	}
	candidates, err := inv.candidates(u.Daemon, img)
	if err != nil {
		return nil, err
	}
	var moves []*move
	for _, candidate := range candidates {
		m := &move{pool: pool, shipped: inv.shipments[img].Settings}
		var want *corev1.PodTemplateSpec
		if img != nil {
			want = candidate.Base
		}
		if m.daemon, err = daemons.Named(inv.running, candidate.Key()); err != nil {
			m.daemon, m.isNew = dormant(candidate), true
		}
		has, _ := m.daemon.Template(pool) // The upgrade may be what mends a broken patch.
		if _, err := m.daemon.Adopt(ctx, inv.session.API, namedBy(m.daemon, has), m.shipped, inv.applied); err != nil {
			return nil, err
		}
		// A patch that its user wrote is no pin. It changes only if they name its daemon, or for a new version.
		sameVersion := want != nil && m.daemon.Base != nil && daemons.SameTemplate(m.daemon.Base, m.daemon.KeepAdopted(want, m.daemon.Base))
		if m.daemon.HasUserPatch(pool) && u.Daemon == "" && (u.Unpin || sameVersion) {
			continue
		}
		inferred, err := m.daemon.InferOrigin(ctx, inv.session.API, pool)
		if err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
		want = m.daemon.KeepAdopted(want, has)
		m.edit = func(d daemons.Daemon) ([]string, error) { return u.edit(d, pool, want, inferred) }
		if err := m.foresee(ctx, inv); err != nil {
			return nil, err
		}
		moves = append(moves, m)
	}
	// A node must learn of a move before it learns of those that are to follow it.
	slices.SortStableFunc(moves, func(a, b *move) int { return cmp.Compare(a.position(), b.position()) })
	return moves, nil
}

// namedBy returns the settings that a daemon's base and one more template name. Either may be missing.
func namedBy(d daemons.Daemon, template *corev1.PodTemplateSpec) []settings.Ref {
	return settings.Named(d.Namespace, lists.Filter([]*corev1.PodTemplateSpec{d.Base, template}, func(t *corev1.PodTemplateSpec) bool { return t != nil })...)
}

// candidates returns the daemons of an image or else of the cluster, or the one of them with that name.
func (inv inventory) candidates(name string, img *image.Image) (all []daemons.Daemon, err error) {
	if all = inv.running; img != nil {
		if _, decoded := inv.shipments[img]; !decoded {
			if inv.shipments[img], err = render.ShipmentOf(img, inv.spec); err != nil {
				return nil, err
			}
		}
		all = inv.shipments[img].Daemons
	}
	if name == "" {
		return all, nil
	}
	one, err := daemons.Named(all, name)
	return []daemons.Daemon{one}, err
}

// edit makes the pool's subset say what the upgrade asks for. want is the image's template, if any.
func (u UpgradeOptions) edit(d daemons.Daemon, pool daemons.Pool, want, inferred *corev1.PodTemplateSpec) (dropped []string, err error) {
	switch {
	case want != nil:
		dropped, err = d.Pin(pool, want, inferred)
	case u.Unpin && u.Daemon != "":
		d.RemovePatch(pool)
	case u.Unpin:
		dropped, err = d.Unpin(pool, inferred)
	}
	if err != nil {
		return nil, err
	}
	for _, container := range slices.Sorted(maps.Keys(u.Set)) {
		if err := d.SetImage(pool, container, u.Set[container]); err != nil {
			return nil, err
		}
	}
	if d.HasOwn(pool) {
		d.SetPace(pool, u.Pace)
	}
	return dropped, nil
}

// foresee tries the edit on a copy.
func (m *move) foresee(ctx context.Context, inv inventory) (err error) {
	edited := m.daemon.Copy()
	if m.dropped, err = m.edit(edited); err != nil {
		return err
	}
	to, err := edited.Template(m.pool)
	if err != nil {
		return err
	}
	m.from, m.to, m.differs, m.after = "none", apps.Version(to), true, to
	// The upgrade may be what mends a broken patch.
	if from, err := m.daemon.Template(m.pool); err == nil && from.Spec.NodeSelector[render.Nowhere] == "" {
		m.from, m.differs = apps.Version(from), !daemons.SameTemplate(from, to)
		m.changes = inv.settingsChanges(ctx, m.daemon.Namespace, from, to, m.shipped)
	}
	if to.Spec.NodeSelector[render.Nowhere] != "" {
		m.to, m.differs = "none", m.from != "none"
	}
	return nil
}

// losses returns a line for each move that overrides something which its user wrote.
func losses(moves []*move) []string {
	return lists.Map(lists.Filter(moves, func(m *move) bool { return m.differs && len(m.dropped) > 0 }), func(m *move) string {
		return fmt.Sprintf("in pool %s the new %s replaces your patch of the subset %s at %s", m.pool.Name, m.daemon.Name, m.daemon.Subset(m.pool).Name, ui.Some(m.dropped))
	})
}

// incomplete reports whether the subset that the pool follows has an online node yet to move.
func (m *move) incomplete() bool {
	status := m.daemon.Progress(m.pool)
	return status != nil && !status.Phase.Complete()
}

// unfinished reports whether an earlier rollout has yet to reach every node of the pool.
func (m *move) unfinished(ctx context.Context, s *session.Session) bool {
	status := m.daemon.Progress(m.pool)
	if m.daemon.HasOwn(m.pool) {
		return !m.daemon.Observed() || status == nil || status.Phase != apps.PhaseDone
	}
	if status == nil || status.Phase == apps.PhaseDone {
		return false
	}
	own, err := m.daemon.PoolProgress(ctx, s.API, m.pool)
	return err != nil || own.Updated < own.Desired
}

// dormant returns a copy of an image's daemon that runs on no node.
func dormant(offered daemons.Daemon) daemons.Daemon {
	daemon := offered.DeepCopy()
	daemon.Spec.Subsets = nil
	daemon.Spec.Strategy.OnExcluded = apps.ExclusionRemove // so that unpinning the pool stops it again
	daemon.Spec.Template.Spec.NodeSelector = map[string]string{render.Nowhere: "true"}
	return daemons.Daemon{UnitedDaemonSet: daemon, Base: daemon.Spec.Template}
}

func startMoves(ctx context.Context, s *session.Session, moves []*move) error {
	defer s.Out.Begin(ui.InCluster, stepid.StartRollouts.Named("start rollouts")).End()
	now := time.Now()
	for _, m := range moves {
		var named []settings.Ref
		if m.differs {
			named = settings.Named(m.daemon.Namespace, m.after)
		}
		if err := withSettings(ctx, s, m.shipped, named, func() error { return m.start(ctx, s, now) }); err != nil {
			return fmt.Errorf("daemon %s: %w", m.name(), err)
		}
	}
	return nil
}

func (m *move) start(ctx context.Context, s *session.Session, now time.Time) error {
	if m.isNew {
		objects, err := s.API.Untyped(m.daemon.UnitedDaemonSet)
		if err == nil {
			objects, err = s.API.Missing(ctx, objects)
		}
		if err == nil {
			err = s.API.ApplyAll(ctx, objects)
		}
		if err != nil {
			return err
		}
	}
	return m.daemon.Edit(ctx, s.API, func(d daemons.Daemon) error {
		_, err := m.edit(d)
		if m.differs {
			d.SetLastMove(m.pool, daemons.Move{At: now, Undo: m.isUndo})
		}
		return err
	})
}
