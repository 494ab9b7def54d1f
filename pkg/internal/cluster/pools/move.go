package pools

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// move is what an upgrade does to one daemon in one pool.
type move struct {
	pool   daemons.Pool
	daemon daemons.Daemon
	isNew  bool
	edit   func(daemons.Daemon) error

	from, to string
	// differs says that the pool's pods will be replaced.
	differs bool
	isUndo  bool
}

func (m *move) name() string { return m.daemon.Key() }

func (m *move) position() int32 {
	if sequence := m.daemon.Spec.Sequence; sequence != nil {
		return sequence.Position
	}
	return 0
}

// planMoves returns a move for each daemon that an upgrade is about. It changes nothing.
func planMoves(ctx context.Context, s *session.Session, poolName string, u UpgradeOptions, img *image.Image) ([]*move, error) {
	pool, err := s.FindPool(ctx, poolName)
	if err != nil {
		return nil, err
	}
	running, err := daemons.List(ctx, s.API)
	if err != nil {
		return nil, err
	}
	var spec *clusterfile.Cluster
	if img != nil {
		spec = s.Stored.Spec
	}
	offered, err := render.ImageDaemons(img, spec)
	if err != nil {
		return nil, err
	}
	candidates := running
	if img != nil {
		candidates = offered
	}
	if u.Daemon != "" {
		one, err := daemons.Named(candidates, u.Daemon)
		if err != nil {
			return nil, err
		}
		candidates = []daemons.Daemon{one}
	}

	var moves []*move
	for _, candidate := range candidates {
		m := &move{pool: pool}
		var want *corev1.PodTemplateSpec
		if img != nil {
			want = candidate.Base
		}
		if m.daemon, err = daemons.Named(running, candidate.Key()); err != nil {
			m.daemon, m.isNew = dormant(candidate), true
		}
		// A patch that its user wrote is no pin. It goes only if they name its daemon, or for a new version.
		if subset := m.daemon.Subset(pool); subset.Patch != nil && !metav1.HasAnnotation(m.daemon.ObjectMeta, m.movedAt()) {
			sameVersion := want != nil && m.daemon.Base != nil && daemons.SameTemplate(m.daemon.Base, want)
			if u.Daemon == "" && (u.Unpin || sameVersion) {
				continue
			}
			if want != nil {
				s.Out.Warn(fmt.Sprintf("in pool %s the image's %s replaces your patch of its subset %s", pool.Name, m.daemon.Name, subset.Name))
			}
		}
		m.edit = func(d daemons.Daemon) error { return u.edit(d, pool, want) }
		if err := m.foresee(); err != nil {
			return nil, err
		}
		moves = append(moves, m)
	}
	// A node must learn of a move before it learns of those that are to follow it.
	slices.SortStableFunc(moves, func(a, b *move) int { return cmp.Compare(a.position(), b.position()) })
	return moves, nil
}

// edit makes the pool's subset say what the upgrade asks for. want is the image's template, if any.
func (u UpgradeOptions) edit(d daemons.Daemon, pool daemons.Pool, want *corev1.PodTemplateSpec) error {
	if u.Unpin && d.Subset(pool).Patch != nil {
		d.Own(pool).Patch = nil
	}
	if want != nil {
		if err := d.SetTemplate(pool, want); err != nil {
			return err
		}
	}
	for _, container := range slices.Sorted(maps.Keys(u.Set)) {
		if err := d.SetImage(pool, container, u.Set[container]); err != nil {
			return err
		}
	}
	if d.HasOwn(pool) {
		d.SetPace(pool, u.Pace)
	}
	return nil
}

// foresee tries the edit on a copy.
func (m *move) foresee() error {
	edited := daemons.Daemon{UnitedDaemonSet: m.daemon.DeepCopy(), Base: m.daemon.Base}
	if err := m.edit(edited); err != nil {
		return err
	}
	to, err := edited.Template(m.pool)
	if err != nil {
		return err
	}
	m.from, m.to, m.differs = "none", apps.Version(to), true
	// The upgrade may be what mends a broken patch.
	if from, err := m.daemon.Template(m.pool); err == nil && from.Spec.NodeSelector[render.Nowhere] == "" {
		m.from, m.differs = apps.Version(from), !daemons.SameTemplate(from, to)
	}
	if to.Spec.NodeSelector[render.Nowhere] != "" {
		m.to, m.differs = "none", m.from != "none"
	}
	return nil
}

// unfinished reports whether an earlier rollout in the pool has yet to end well.
func (m *move) unfinished() bool {
	status := m.daemon.Progress(m.pool)
	return m.daemon.HasOwn(m.pool) && (!m.daemon.Observed() || status == nil || status.Phase != apps.PhaseDone)
}

// dormant returns a copy of an image's daemon that runs on no node.
func dormant(offered daemons.Daemon) daemons.Daemon {
	daemon := offered.DeepCopy()
	daemon.Spec.Subsets = nil
	daemon.Spec.Strategy.OnExcluded = apps.ExclusionRemove // so that unpinning the pool stops it again
	daemon.Spec.Template.Spec.NodeSelector = map[string]string{render.Nowhere: "true"}
	return daemons.Daemon{UnitedDaemonSet: daemon, Base: daemon.Spec.Template}
}

// undoMark ends the value of movedAt if that move was an undo.
const undoMark = " undo"

// movedAt is the annotation that says when yurtadm last moved a daemon in a pool. Daemons that
// moved together have the same value, so they can go back together.
func movedAt(pool string) string { return "moved-at.apps.yurtadm.io/" + pool }

func (m *move) movedAt() string { return movedAt(m.pool.Name) }

func startMoves(ctx context.Context, s *session.Session, moves []*move) error {
	defer s.Out.Begin(ui.InCluster, "start the rollouts").End()
	now := time.Now().UTC().Format(metav1.RFC3339Micro)
	for _, m := range moves {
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
		err := m.daemon.Edit(ctx, s.API, func(d daemons.Daemon) error {
			if m.differs && m.isUndo {
				metav1.SetMetaDataAnnotation(&d.ObjectMeta, m.movedAt(), now+undoMark)
			} else if m.differs {
				metav1.SetMetaDataAnnotation(&d.ObjectMeta, m.movedAt(), now)
			}
			return m.edit(d)
		})
		if err != nil {
			return fmt.Errorf("daemon %s: %w", m.name(), err)
		}
	}
	return nil
}
